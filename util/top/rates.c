/* What follows from comparing two samples: rates, and what each process is doing. */
#include <math.h>
#include <string.h>
#include <time.h>

#include "top.h"

/* A process that has run for this long without a poll is not merely short of a processor. */
#define LEAST_RUN 1e-3
/* If its first thread sleeps, the others must have run for this share of the time. */
#define LEAST_SHARE 0.1

void process_read_clock(struct process *process)
{
	struct timespec used;
	clockid_t clock;

	process->time = seconds_now();
	process->processor_time = NAN;
	if (!clock_getcpuclockid(process->pid, &clock) && !clock_gettime(clock, &used))
		process->processor_time = (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

static bool same_address(const struct snapshot_address *a, const struct snapshot_address *b)
{
	return !strcmp(address_name(a), address_name(b));
}

/* A peer's totals fall when one of its connections closes; the rate is then unknown. */
static void rate(double *rates, const uint64_t *now, const uint64_t *then, size_t count,
		 double seconds)
{
	for (size_t i = 0; i < count; i++)
		rates[i] = then && now[i] >= then[i] ? (double)(now[i] - then[i]) / seconds : NAN;
}

/* Peers keep their order, so each search goes on from where the last one ended. */
static const uint64_t *traffic_of(const struct view *view, const struct snapshot_address *address,
				  size_t *next)
{
	for (size_t i = *next; view && i < view->snapshot.endpoint.peer_count; i++) {
		if (same_address(&view->snapshot.peers[i].address, address)) {
			*next = i + 1;
			return view->snapshot.peers[i].traffic;
		}
	}
	return NULL;
}

/*
 * Only the program's own calls count, and not those of the library's thread. A query wakes a
 * sleeping process, so of one that was asked we know only whether it is in the library.
 */
static enum activity activity_of(const struct view *view, const struct view *before)
{
	const struct snapshot_endpoint *endpoint = &view->snapshot.endpoint;

	if (!before)
		return ACTIVITY_UNKNOWN;
	if (!endpoint->sleepers && endpoint->attendance == before->snapshot.endpoint.attendance)
		return ACTIVITY_NONE;
	if (view->asked)
		return ACTIVITY_PRESENT;
	return endpoint->sleepers ? ACTIVITY_ASLEEP : ACTIVITY_POLLING;
}

static void rate_view(struct view *view, const struct view *before)
{
	const struct snapshot *snapshot = &view->snapshot;
	double seconds = before ? view->time - before->time : 0;
	size_t next = 0;

	rate(view->rates, snapshot->endpoint.counters,
	     before ? before->snapshot.endpoint.counters : NULL, SNAPSHOT_TOTALS, seconds);
	view->activity = activity_of(view, before);
	view->peer_rates = allocate(snapshot->endpoint.peer_count, sizeof(*view->peer_rates));
	for (size_t i = 0; i < snapshot->endpoint.peer_count; i++)
		rate(view->peer_rates[i].of, snapshot->peers[i].traffic,
		     traffic_of(before, &snapshot->peers[i].address, &next), SNAPSHOT_TRAFFIC,
		     seconds);
}

static const struct process *find_process(const struct sample *sample, pid_t pid)
{
	for (size_t i = 0; i < sample->count; i++) {
		if (sample->processes[i].pid == pid)
			return &sample->processes[i];
	}
	return NULL;
}

static const struct view *find_view(const struct process *process, const struct view *wanted)
{
	for (size_t i = 0; process && i < process->view_count; i++) {
		if (process->views[i].snapshot.endpoint.address.identity ==
		    wanted->snapshot.endpoint.address.identity)
			return &process->views[i];
	}
	return NULL;
}

static enum condition condition_outside(const struct process *process, const struct process *before)
{
	double used = process->processor_time - before->processor_time;

	if (!strcmp(process->state, "running"))
		return used >= LEAST_RUN ? CONDITION_COMPUTING : CONDITION_UNKNOWN;
	return used >= LEAST_SHARE * (process->time - before->time) ? CONDITION_COMPUTING
								    : CONDITION_BLOCKED;
}

static enum condition condition_of(const struct process *process, const struct process *before)
{
	bool inside = false, outside = process->silent;

	if (!strcmp(process->state, "stopped"))
		return CONDITION_STOPPED;
	for (size_t i = 0; i < process->view_count; i++) {
		const struct view *view = &process->views[i];
		bool attended = view->activity > ACTIVITY_NONE;

		/* The library's thread receives also for a program that computes. */
		if (view->rates[SNAPSHOT_SENT] > 0 ||
		    (attended && view->rates[SNAPSHOT_RECEIVED] > 0))
			return CONDITION_EXCHANGING;
		inside |= attended;
		outside |= view->activity == ACTIVITY_NONE;
	}
	if (inside)
		return CONDITION_WAITING;
	return outside && before ? condition_outside(process, before) : CONDITION_UNKNOWN;
}

void sample_rate(struct sample *sample, const struct sample *before)
{
	for (size_t i = 0; i < sample->count; i++) {
		struct process *process = &sample->processes[i];
		const struct process *earlier = find_process(before, process->pid);

		for (size_t j = 0; j < process->view_count; j++)
			rate_view(&process->views[j], find_view(earlier, &process->views[j]));
		process->condition = condition_of(process, earlier);
	}
}
