/* A fabric's roster, which exists while it has transports, and the answers to its bell. */
#include "protocol/inspect/roster.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "protocol/inspect/survey.h"
#include "protocol/session/transport.h"

static struct fabric *fabric_of(const struct transport *transport)
{
	return transport->config.domain->fabric;
}

static void roster_free(struct roster *roster)
{
	descriptor_close(roster->answers);
	descriptor_close(roster->bell[0]);
	descriptor_close(roster->bell[1]);
	roster->self = NULL;
	free(roster);
}

static int open_descriptors(struct roster *roster)
{
	struct stat status;
	char name[128];
	int ends[2];

	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK))
		return -errno;
	roster->bell[0] = descriptor_adopt(ends[0]);
	roster->bell[1] = descriptor_adopt(ends[1]);
	if (roster->bell[0] < 0 || roster->bell[1] < 0 || fstat(ends[0], &status))
		return -FI_ENOMEM;
	/* The smallest there is, since a user's pipes share one budget. */
	fcntl(ends[0], F_SETPIPE_SZ, 1);
	snprintf(name, sizeof(name), ROSTER_PREFIX "%x:%" PRIx64 ":%" PRIxPTR ":%x:%jx",
		 SURVEY_VERSION, survey_layout(), (uintptr_t)roster, ends[0],
		 (uintmax_t)status.st_ino);
	roster->answers = descriptor_adopt(memfd_create(name, MFD_CLOEXEC));
	if (roster->answers < 0)
		return roster->answers;
	return fcntl(roster->answers, F_SETFL, O_APPEND) ? -errno : 0;
}

static int roster_create(struct roster **result)
{
	struct roster *roster = malloc(sizeof(*roster));
	int error;

	if (!roster)
		return -FI_ENOMEM;
	*roster = (struct roster){ .self = roster, .answers = -1, .bell = { -1, -1 } };
	list_init(&roster->seats);
	error = open_descriptors(roster);
	if (error)
		roster_free(roster);
	else
		*result = roster;
	return error;
}

/* Writing past `ulimit -f` would raise SIGXFSZ. */
static bool may_grow(int fd, size_t size)
{
	struct rlimit limit;
	struct stat status;

	return !getrlimit(RLIMIT_FSIZE, &limit) && !fstat(fd, &status) &&
	       (rlim_t)status.st_size + size <= limit.rlim_cur;
}

static void answer(const struct roster *roster, const struct transport *transport)
{
	struct survey survey;

	if (survey_take(NULL, transport, &survey)) {
		struct survey_endpoint *head = &survey.endpoint;
		struct iovec parts[] = {
			{ head, sizeof(*head) },
			{ survey.peers, head->peer_count * sizeof(*survey.peers) },
			{ survey.operations, head->operation_count * sizeof(*survey.operations) },
		};

		head->roster_count = (uint32_t)roster->count;
		if (may_grow(roster->answers, iov_length(parts, ARRAY_SIZE(parts))))
			(void)!writev(roster->answers, parts, ARRAY_SIZE(parts));
	}
	survey_free(&survey);
}

static void bell_rang(struct watch *watch, uint32_t events)
{
	struct transport *listener = container_of(watch, struct transport, seat.bell);
	struct fabric *fabric = fabric_of(listener);

	lock_take(&fabric->roster_lock);
	list_for_each(&fabric->roster->seats, struct transport, transport, seat.entry) {
		if (transport->worker == listener->worker)
			answer(fabric->roster, transport);
	}
	lock_release(&fabric->roster_lock);
}

/* Fails, harmlessly, if another transport of the worker is listening. */
static void listen_for_bell(struct transport *transport)
{
	transport->seat.bell =
		(struct watch){ .fd = transport->seat.roster->bell[0], .ready = bell_rang };
	worker_watch(transport->worker, &transport->seat.bell, EPOLLIN | EPOLLET);
}

void roster_join(struct transport *transport)
{
	struct fabric *fabric = fabric_of(transport);
	int error;

	lock_take(&fabric->roster_lock);
	error = fabric->roster ? 0 : roster_create(&fabric->roster);
	if (!error) {
		transport->seat.roster = fabric->roster;
		list_append(&fabric->roster->seats, &transport->seat.entry);
		fabric->roster->count++;
		listen_for_bell(transport);
	}
	lock_release(&fabric->roster_lock);
	if (error)
		log_info(transport->provider, FI_LOG_EP_CTRL,
			 "fi_top will not see this endpoint: %s\n", fi_strerror(-error));
}

static void pass_bell_on(struct roster *roster, struct transport *transport)
{
	worker_watch(transport->worker, &transport->seat.bell, 0);
	list_for_each(&roster->seats, struct transport, heir, seat.entry) {
		if (heir->worker == transport->worker) {
			listen_for_bell(heir);
			return;
		}
	}
}

void roster_leave(struct transport *transport)
{
	struct roster *roster = transport->seat.roster;
	struct fabric *fabric;

	if (!roster)
		return;
	fabric = fabric_of(transport);
	lock_take(&fabric->roster_lock);
	list_remove(&transport->seat.entry);
	transport->seat.roster = NULL;
	if (transport->seat.bell.events)
		pass_bell_on(roster, transport);
	if (--roster->count == 0) {
		roster_free(roster);
		fabric->roster = NULL;
	}
	lock_release(&fabric->roster_lock);
}
