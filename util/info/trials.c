/* What only real adapters between real hosts can show. The remote side is always the target. */
#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "../common/exchange.h"
#include "../common/tool.h"
#include "trial.h"

enum {
	LARGE = 1 << 20,
	ROUNDS = 3,
	BURST = 16,
	CROWD_MESSAGE = 1000,
	/* A generous figure for what one endpoint pins. */
	ENDPOINT_PINS = 4 << 20,
	BUSY_MS = 500,
	STALL_SECONDS = 120
};

void trial_note(const char *format, ...)
{
	char host[HOST_NAME_MAX + 1] = "", text[1024];
	va_list arguments;

	gethostname(host, sizeof(host) - 1);
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "    %s: %s\n", host, text);
}

static struct fi_info *find_entry(const struct side *side, enum fi_ep_type type, uint64_t caps)
{
	struct fi_info *hints =
		tool_ep_hints(side->provider, side->domain, type, caps | FI_REMOTE_COMM);
	struct fi_info *info;

	/* A progress thread would hide what the adapter does alone, and leave no peer busy. */
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	if (type == FI_EP_DGRAM)
		hints->mode |= FI_MSG_PREFIX;
	info = tool_ep_find(hints, NULL, NULL);
	fi_freeinfo(hints);
	return info;
}

static rlim_t memlock_limit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_MEMLOCK, &limit) ? RLIM_INFINITY : limit.rlim_cur;
}

static long pinned_kib(void)
{
	FILE *status = fopen("/proc/self/status", "re");
	char line[256];
	long kib = 0;

	while (status && fgets(line, sizeof(line), status))
		if (!strncmp(line, "VmPin:", strlen("VmPin:")))
			kib = strtol(line + strlen("VmPin:"), NULL, 10);
	if (status)
		fclose(status);
	return kib;
}

static const char *known(const char *text)
{
	return text ? text : "unknown";
}

static void describe_host(struct side *side)
{
	struct utsname system;
	struct fi_info *info;
	const struct fid_nic *nic;

	if (!uname(&system))
		trial_note("%s %s %s, with %s", system.sysname, system.release, system.machine,
			   library_path());
	if (memlock_limit() == RLIM_INFINITY)
		trial_note("no memlock limit");
	else
		trial_note("a memlock limit of %llu KiB",
			   (unsigned long long)memlock_limit() / 1024);
	info = find_entry(side, FI_EP_RDM, FI_MSG);
	nic = info->nic;
	trial_note("%s on %s, in %s", info->fabric_attr->prov_name, info->domain_attr->name,
		   info->fabric_attr->name);
	if (nic && nic->device_attr && nic->link_attr)
		trial_note("driver %s, device %s:%s, firmware %s, %s at %zu Gb/s, MTU %zu",
			   known(nic->device_attr->driver), known(nic->device_attr->vendor_id),
			   known(nic->device_attr->device_id), known(nic->device_attr->firmware),
			   known(nic->link_attr->network_type), nic->link_attr->speed / 1000000000,
			   nic->link_attr->mtu);
	fi_freeinfo(info);
}

static void describe_hosts(struct side *side)
{
	if (side->remote)
		control_receive(&side->control);
	describe_host(side);
	if (!side->remote)
		control_send(&side->control, 0);
}

/* The sizes pass through every protocol: inline, copied, in two fragments, and zero-copy. */
static void bounce(struct side *side, enum fi_ep_type type)
{
	struct exchange exchange = { .control = side->control,
				     .server = side->remote,
				     .check = true };

	exchange_open(&exchange, find_entry(side, type, FI_MSG), LARGE);
	for (size_t size = 1; size <= exchange.capacity; size *= 2)
		exchange_run(&exchange, size, ROUNDS);
	exchange_close(&exchange);
}

static void bounce_reliable(struct side *side)
{
	bounce(side, FI_EP_RDM);
}

static void bounce_connected(struct side *side)
{
	bounce(side, FI_EP_MSG);
}

static void bounce_datagrams(struct side *side)
{
	bounce(side, FI_EP_DGRAM);
}

/* Reliable endpoints that are polled together, and count their operations. */
struct group {
	struct tool_ep *eps;
	size_t count;
	size_t pending;
	struct fi_context2 *contexts; /* taken in turn */
	size_t context_count, next_context;
};

static int poll_group(void *argument)
{
	struct group *group = argument;

	for (size_t i = 0; i < group->count; i++)
		group->pending -= tool_ep_poll(&group->eps[i], TOOL_EP_BATCH, false);
	sched_yield();
	return 0;
}

static void await_group(struct group *group)
{
	while (group->pending)
		poll_group(group);
}

static void *next_context(struct group *group)
{
	return &group->contexts[group->next_context % group->context_count];
}

/* Returns true if the call that gave this result must be made again. */
static bool is_refused(struct group *group, ssize_t result)
{
	if (result == -FI_EAGAIN)
		return !poll_group(group);
	must(result, "posting a transfer");
	group->pending++;
	group->next_context++;
	return false;
}

static void open_group(struct group *group, struct side *side, size_t count, uint64_t caps)
{
	*group = (struct group){ .eps = allocate(count, sizeof(*group->eps)),
				 .count = count,
				 .context_count = 2 * side->peers + BURST };
	group->contexts = allocate(group->context_count, sizeof(*group->contexts));
	for (size_t i = 0; i < count; i++)
		tool_ep_open(&group->eps[i], find_entry(side, FI_EP_RDM, caps), false);
	side->control.idle = poll_group;
	side->control.idle_argument = group;
	time_limit(STALL_SECONDS, "a transfer did not complete");
}

static void close_group(struct group *group, struct side *side)
{
	control_swap(&side->control, 0);
	side->control.idle = NULL;
	for (size_t i = 0; i < group->count; i++)
		tool_ep_close(&group->eps[i]);
	free(group->eps);
	free(group->contexts);
}

static void send_tagged(struct group *group, struct tool_ep *ep, fi_addr_t to, struct iovec data,
			uint64_t tag, uint64_t flags)
{
	struct fi_msg_tagged message = { &data, NULL, 1, to, tag, 0, next_context(group), 0 };

	while (is_refused(group, fi_tsendmsg(ep->endpoint, &message, flags | FI_COMPLETION)))
		continue;
}

static void receive_tagged(struct group *group, struct tool_ep *ep, struct iovec data, uint64_t tag)
{
	while (is_refused(group, fi_trecv(ep->endpoint, data.iov_base, data.iov_len, NULL,
					  FI_ADDR_UNSPEC, tag, 0, next_context(group))))
		continue;
}

/* The same address gets new pages each round, so a stale registration would move the old ones. */
static void send_from_fresh_pages(struct side *side)
{
	char *memory = NULL;
	struct group group;

	open_group(&group, side, 1, FI_TAGGED);
	group.eps->peer = tool_ep_swap_names(group.eps, group.eps, &side->control);
	for (uint64_t round = 0; round < ROUNDS; round++) {
		struct iovec pieces[BURST];

		memory = mmap(memory, 2 * (size_t)LARGE, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | (memory ? MAP_FIXED : 0), -1, 0);
		if (memory == MAP_FAILED)
			fail(errno, "cannot map memory: %s", strerror(errno));
		for (size_t i = 0; i < BURST; i++) {
			pieces[i] = (struct iovec){ memory + ((size_t)32 << i), (size_t)32 << i };
			if (side->remote) {
				receive_tagged(&group, group.eps, pieces[i], i);
				continue;
			}
			payload_fill(pieces[i].iov_base, pieces[i].iov_len, round * BURST + i);
			send_tagged(&group, group.eps, group.eps->peer, pieces[i], i,
				    i + 1 < BURST ? FI_MORE : 0);
		}
		await_group(&group);
		for (size_t i = 0; i < BURST; i++)
			payload_check(pieces[i].iov_base, pieces[i].iov_len, round * BURST + i);
	}
	close_group(&group, side);
}

struct window {
	uint64_t address, key;
};

static void access_window(struct group *group, struct window window, bool writes, char *local,
			  size_t size)
{
	struct tool_ep *ep = group->eps;

	while (is_refused(group,
			  writes ? fi_write(ep->endpoint, local, size, ep->descriptor, ep->peer,
					    window.address, window.key, next_context(group))
				 : fi_read(ep->endpoint, local, size, ep->descriptor, ep->peer,
					   window.address, window.key, next_context(group))))
		continue;
}

static void write_and_read(struct group *group, struct window window, char *memory, size_t size)
{
	payload_fill(memory, size, size);
	access_window(group, window, true, memory, size);
	await_group(group);
	memset(memory, 0, size);
	access_window(group, window, false, memory, size);
	await_group(group);
	payload_check(memory, size, size);
}

static void read_with_wrong_key(struct group *group, struct window window, char *memory)
{
	struct fi_cq_err_entry failure = { 0 };
	struct fi_cq_tagged_entry entry;
	ssize_t result;

	window.key ^= 0x5a5a;
	access_window(group, window, false, memory, 8);
	while ((result = fi_cq_read(group->eps->completions, &entry, 1)) == -FI_EAGAIN)
		sched_yield();
	if (result != -FI_EAVAIL || fi_cq_readerr(group->eps->completions, &failure, 0) != 1)
		fail(EIO, "a read with a wrong key did not fail");
	group->pending--;
	trial_note("a wrong key gave \"%s\", as it should", fi_strerror(failure.err));
}

static void time_busy_target(struct side *side, struct group *group, struct window window,
			     char *memory)
{
	double start, taken;

	if (side->remote) {
		control_receive(&side->control);
		control_send(&side->control, 0);
		usleep(BUSY_MS * 1000);
		return;
	}
	write_and_read(group, window, memory, 1);
	control_swap(&side->control, 0);
	start = seconds_now();
	write_and_read(group, window, memory, 8);
	write_and_read(group, window, memory, LARGE);
	taken = (seconds_now() - start) * 1000;
	trial_note("writing and reading 8 bytes and 1 MiB took %.3f ms: %s", taken,
		   taken < BUSY_MS / 2.0 ? "the target made no call"
					 : "they seem to have waited for the target");
}

static void access_busy_target(struct side *side)
{
	char *memory = allocate(1, LARGE);
	struct window window;
	struct group group;
	struct tool_ep *ep;

	open_group(&group, side, 1, FI_MSG | FI_RMA);
	ep = group.eps;
	ep->peer = tool_ep_swap_names(ep, ep, &side->control);
	tool_ep_register(ep, memory, LARGE, FI_REMOTE_READ | FI_REMOTE_WRITE);
	window.address = control_swap(
		&side->control,
		ep->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)memory : 0);
	window.key = control_swap(&side->control, fi_mr_key(ep->region));
	time_busy_target(side, &group, window, memory);
	if (!side->remote) {
		read_with_wrong_key(&group, window, memory);
		write_and_read(&group, window, memory, 64);
	}
	close_group(&group, side);
	free(memory);
}

/* Each peer sends a message under its own tag, and gets one. They are 0 and 1 of its buffers. */
static void exchange_with_crowd(struct side *side, struct group *group, size_t peers,
				uint64_t round)
{
	char *memory = allocate(2 * peers, CROWD_MESSAGE);

	for (size_t i = 0; i < peers; i++) {
		struct tool_ep *ep = &group->eps[side->remote ? 0 : i];
		char *out = memory + 2 * i * CROWD_MESSAGE;

		payload_fill(out, CROWD_MESSAGE, 2 * (round * peers + i) + side->remote);
		receive_tagged(group, ep, (struct iovec){ out + CROWD_MESSAGE, CROWD_MESSAGE }, i);
		if (!side->remote)
			send_tagged(group, ep, 0, (struct iovec){ out, CROWD_MESSAGE }, i, 0);
	}
	await_group(group);
	for (size_t i = 0; i < peers; i++) {
		char *out = memory + 2 * i * CROWD_MESSAGE;

		payload_check(out + CROWD_MESSAGE, CROWD_MESSAGE,
			      2 * (round * peers + i) + !side->remote);
		if (side->remote)
			send_tagged(group, group->eps, i, (struct iovec){ out, CROWD_MESSAGE }, i,
				    0);
	}
	await_group(group);
	free(memory);
}

/* All of the peers are in the local process, so its limits bound their number. */
static size_t agree_on_peers(struct side *side)
{
	size_t room = memlock_limit() / ENDPOINT_PINS, peers = side->peers;
	struct rlimit files;

	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	if (side->remote)
		return control_receive(&side->control);
	if (peers > room && !strcmp(side->provider, "verbs")) {
		peers = room ? room : 1;
		trial_note("the memlock limit has room for only %zu endpoints", peers);
	}
	control_send(&side->control, peers);
	return peers;
}

static void connect_crowd(struct side *side)
{
	size_t peers = agree_on_peers(side);
	struct group group;
	double start;
	long before;

	open_group(&group, side, side->remote ? 1 : peers, FI_TAGGED);
	for (size_t i = 0; i < peers; i++) {
		struct tool_ep *ep = &group.eps[side->remote ? 0 : i];

		tool_ep_swap_names(ep, ep, &side->control);
	}
	before = pinned_kib();
	if (side->remote)
		usleep(BUSY_MS * 1000);
	start = seconds_now();
	for (uint64_t round = 0; round < ROUNDS; round++)
		exchange_with_crowd(side, &group, peers, round);
	if (side->remote)
		trial_note("%zu peers took %.3f s; pinned memory went from %ld to %ld KiB", peers,
			   seconds_now() - start, before, pinned_kib());
	close_group(&group, side);
}

static void connect_crowd_in_turns(struct side *side)
{
	if (side->remote)
		setenv("FI_VERBS_MAX_CONNECTIONS", "4", 1);
	connect_crowd(side);
}

const struct trial trials[] = {
	{ "the hosts", describe_hosts, FI_EP_RDM, NULL },
	{ "messages on FI_EP_RDM", bounce_reliable, FI_EP_RDM, NULL },
	{ "messages on FI_EP_MSG", bounce_connected, FI_EP_MSG, NULL },
	{ "messages on FI_EP_DGRAM", bounce_datagrams, FI_EP_DGRAM, NULL },
	{ "bursts with FI_MORE, from remapped memory", send_from_fresh_pages, FI_EP_RDM, NULL },
	{ "RMA to a target that computes", access_busy_target, FI_EP_RDM, NULL },
	{ "many peers connect to a busy one", connect_crowd, FI_EP_RDM, NULL },
	{ "they take turns at four connections", connect_crowd_in_turns, FI_EP_RDM, "verbs" },
	{ 0 },
};
