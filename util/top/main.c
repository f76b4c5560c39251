/* fi_top's command line, and its loop: take a sample, wait for answers, report, pause. */
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>
#include <uv.h>

#include "top.h"

#define LISTEN_PAUSE_MS 2
#define FIRST_INTERVAL 0.2
#define STATUS_INCOMPLETE 2

static const char usage[] =
	"Usage: fi_top [OPTIONS] [PID...]\n"
	"Shows the endpoints of your running processes, or of those named: peers, paths, rates,\n"
	"queues, errors, and the oldest pending operations with their tags. A stuck process\n"
	"needs no restart or setting.\n"
	"\n"
	"  -1, --once              report once; exit with 2 if something could not be shown\n"
	"      --json              JSON, with all peers and more operations\n"
	"  -d, --interval SECONDS  between reports, and for rates (default: 1; 0.2 with --once)\n"
	"  -n, --limit COUNT       rows of each kind for an endpoint (default: 8)\n"
	"      --ask               have each process describe itself; do not read its memory\n"
	"      --wait SECONDS      how long an answer may take (default: 1)\n"
	"  -h, --help              show this text\n";

struct top {
	bool once, json, ask;
	double interval, wait;
	size_t limit;
	pid_t *pids;
	size_t pid_count;

	uv_timer_t timer;
	uv_signal_t signals[2];
	struct sample sample, before;
	bool has_before;
	bool stopping;
	double deadline;
	int status;
};

static void parse(struct top *top, int argc, char **argv)
{
	static const struct option options[] = {
		{ "once", no_argument, NULL, '1' },
		{ "json", no_argument, NULL, 'j' },
		{ "interval", required_argument, NULL, 'd' },
		{ "limit", required_argument, NULL, 'n' },
		{ "ask", no_argument, NULL, 'a' },
		{ "wait", required_argument, NULL, 'w' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};

	for (int option; (option = getopt_long(argc, argv, "1d:n:h", options, NULL)) != -1;) {
		top->once |= option == '1';
		top->json |= option == 'j';
		top->ask |= option == 'a';
		if (option == 'd')
			top->interval = parse_seconds("--interval", optarg, 86400);
		if (option == 'w')
			top->wait = parse_seconds("--wait", optarg, 3600);
		if (option == 'n')
			top->limit = parse_count("--limit", optarg, 0, SNAPSHOT_PEER_LIMIT);
		if (option == '?')
			fail(1, "--help lists the options");
		if (option == 'h') {
			fputs(usage, stdout);
			exit(finish_output(0));
		}
	}
	top->pids = allocate((size_t)argc, sizeof(*top->pids));
	while (optind < argc)
		top->pids[top->pid_count++] = (pid_t)parse_count("PID", argv[optind++], 1, INT_MAX);
}

/* Replaces the terminal's contents with as much of the report as fits. */
static void fill_screen(const struct top *top, size_t rows, size_t columns)
{
	char *text = NULL, *line;
	size_t size;
	FILE *file = open_memstream(&text, &size);

	if (!file)
		fail(1, "no memory for the report");
	report_text(file, &top->sample, top->limit);
	fclose(file);
	fputs("\033[H\033[J", stdout);
	for (line = text; *line; line = strchr(line, '\n') + 1) {
		size_t length = strcspn(line, "\n"), height = length / (columns + 1) + 1;

		if (rows < height + 2)
			break;
		rows -= height;
		fwrite(line, 1, length + 1, stdout);
	}
	if (*line)
		puts("There is more: name PIDs, lower --limit, or use --once.");
	free(text);
}

static void report(const struct top *top)
{
	struct winsize window;

	if (top->json) {
		report_json(&top->sample);
	} else if (!top->once && !ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) && window.ws_row) {
		fill_screen(top, window.ws_row, window.ws_col);
	} else {
		report_text(stdout, &top->sample, top->limit);
		fputs(top->once ? "" : "\n", stdout);
	}
	finish_output(0);
}

/* Whether this report is the last: the only one, or one in which all that were named have ended. */
static bool is_last(struct top *top)
{
	bool all_ended = top->pid_count;

	for (size_t i = 0; i < top->sample.count; i++) {
		const struct process *process = &top->sample.processes[i];

		all_ended = all_ended && !strcmp(process->state, "ended");
		if (top->once && process->problem[0])
			top->status = STATUS_INCOMPLETE;
	}
	return top->once || all_ended;
}

static void stop(struct top *top)
{
	uv_close((uv_handle_t *)&top->timer, NULL);
	for (size_t i = 0; i < COUNT_OF(top->signals); i++)
		uv_close((uv_handle_t *)&top->signals[i], NULL);
}

static void begin_sample(uv_timer_t *timer);

/* The first sample is not reported: it is only what the first rates are measured from. */
static void end_sample(struct top *top)
{
	double pause = top->interval ? top->interval : top->has_before ? 1 : FIRST_INTERVAL;

	sample_rate(&top->sample, &top->before);
	if (top->has_before && !top->stopping) {
		report(top);
		top->stopping = is_last(top);
	}
	sample_free(&top->before);
	top->before = top->sample;
	top->has_before = true;
	top->deadline = 0;
	uv_update_time(top->timer.loop);
	if (top->stopping)
		stop(top);
	else
		uv_timer_start(&top->timer, begin_sample, (uint64_t)(pause * 1000) + 1, 0);
}

static void listen_for_answers(uv_timer_t *timer)
{
	struct top *top = timer->data;
	bool late = top->stopping || seconds_now() > top->deadline, done = true;

	for (size_t i = 0; i < top->sample.count; i++) {
		struct process *process = &top->sample.processes[i];

		for (size_t j = 0; j < process->source_count; j++) {
			done = source_listen(process, &process->sources[j]) && done;
			if (late)
				source_give_up(process, &process->sources[j]);
		}
	}
	if (done || late)
		end_sample(top);
}

static void begin_sample(uv_timer_t *timer)
{
	struct top *top = timer->data;

	sample_find(&top->sample, top->pids, top->pid_count);
	for (size_t i = 0; i < top->sample.count; i++) {
		struct process *process = &top->sample.processes[i];

		for (size_t j = 0; j < process->source_count; j++)
			source_read(process, &process->sources[j], top->ask);
	}
	top->deadline = seconds_now() + top->wait;
	uv_timer_start(timer, listen_for_answers, 0, LISTEN_PAUSE_MS);
}

/* If a query is outstanding, the next timer tick withdraws it and then stops. */
static void interrupted(uv_signal_t *handle, int number)
{
	struct top *top = handle->data;

	top->stopping = true;
	if (top->once)
		top->status = 128 + number;
	if (!top->deadline)
		stop(top);
}

/* Asking holds two descriptors for each process. */
static void allow_all_descriptors(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

int main(int argc, char **argv)
{
	static const int numbers[] = { SIGINT, SIGTERM };
	struct top top = { .wait = 1, .limit = 8 };
	uv_loop_t loop;

	parse(&top, argc, argv);
	allow_all_descriptors();
	must(uv_loop_init(&loop), "uv_loop_init");
	for (size_t i = 0; i < COUNT_OF(numbers); i++) {
		must(uv_signal_init(&loop, &top.signals[i]), "uv_signal_init");
		top.signals[i].data = &top;
		uv_signal_start(&top.signals[i], interrupted, numbers[i]);
	}
	uv_timer_init(&loop, &top.timer);
	top.timer.data = &top;
	uv_timer_start(&top.timer, begin_sample, 0, 0);
	uv_run(&loop, UV_RUN_DEFAULT);
	uv_loop_close(&loop);
	sample_free(&top.before);
	free(top.pids);
	return top.status;
}
