/*
 * Makes the calls that an MPI makes over lnx for 8 bytes, for `check` to count. The calls, their
 * flags and the endpoints' settings are those that a debugger shows under Open MPI 5.0.11, MPICH
 * 5.0.2 and Intel MPI 2021.17. Run it with FI_WEFT_PROGRESS_THREAD=1, which weft-run sets.
 *
 * A one-sided operation has three counts: its call, the poll in which the target serves it, and the
 * origin's flush. MPICH and Intel MPI make a fetch-and-add out of two messages.
 *
 * usage: mpi openmpi|mpich|intelmpi
 */
#include <string.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "side.h"

#define KEY 7
#define MESSAGES (FI_MSG | FI_TAGGED | FI_DIRECTED_RECV)
#define WINDOWS (FI_RMA | FI_ATOMIC)

enum {
	ORIGIN,
	TARGET,
	/* The sizes of the two messages of a fetch-and-add. */
	REQUEST_SIZE = 104,
	REPLY_SIZE = 40,
	HEADER_SIZE = 24
};

static enum {
	OPEN_MPI,
	MPICH,
	INTEL_MPI
} mpi;

/* Open MPI has further endpoints for its windows. For the others, `windows` is `sides`. */
static struct side sides[2], window_sides[2], *windows = sides;
static struct fi_cq_tagged_entry entries[100];
static struct fi_context2 context;
static uint64_t sent, received, exposed, one = 1, started;
static size_t poll_size;

static void count_mpi_send(void)
{
	require((mpi == INTEL_MPI ? fi_tinject(sides[ORIGIN].ep, &sent, sizeof(sent), TARGET, TAG)
				  : fi_tinjectdata(sides[ORIGIN].ep, &sent, sizeof(sent), 1, TARGET,
						   TAG)) == 0);
}

static inline void post_receive(void)
{
	require(fi_trecv(sides[TARGET].ep, &received, sizeof(received), NULL, ORIGIN, TAG, IGNORE,
			 &context) == 0);
}

static void count_mpi_post_receive(void)
{
	post_receive();
}

static void count_mpi_poll_empty(void)
{
	require(fi_cq_read(sides[TARGET].cq, entries, poll_size) == -FI_EAGAIN);
}

static void count_mpi_poll_received(void)
{
	require(fi_cq_read(sides[TARGET].cq, entries, poll_size) == 1);
}

/* All of the receiver's work for a message that arrives before its receive. */
static void count_mpi_unexpected(void)
{
	require(fi_cq_read(sides[TARGET].cq, entries, poll_size) == -FI_EAGAIN);
	post_receive();
	require(fi_cq_read(sides[TARGET].cq, entries, poll_size) == 1);
}

static void count_messages(void)
{
	for (sent = 0; sent < ROUNDS; sent++) {
		run(count_mpi_post_receive);
		run(count_mpi_poll_empty);
		run(count_mpi_send);
		run(count_mpi_poll_received);
		require(received == sent);
	}
	for (sent = 0; sent < ROUNDS; sent++) {
		run(count_mpi_send);
		run(count_mpi_unexpected);
		require(received == sent);
	}
}

static inline void serve(void)
{
	require(fi_cq_read(windows[TARGET].cq, entries, 8) == -FI_EAGAIN);
}

static inline void flush(void)
{
	if (mpi == OPEN_MPI)
		require(fi_cq_read(windows[ORIGIN].cq, entries, 8) == 1);
	else
		require(fi_cntr_read(windows[ORIGIN].counter) == ++started);
}

static void count_mpi_put(void)
{
	struct fid_ep *ep = windows[ORIGIN].ep;

	require((mpi == OPEN_MPI ? fi_write(ep, &sent, sizeof(sent), NULL, TARGET, 0, KEY, &context)
				 : fi_inject_write(ep, &sent, sizeof(sent), TARGET, 0, KEY)) == 0);
}

static void count_mpi_put_target(void)
{
	serve();
}

static void count_mpi_put_flush(void)
{
	flush();
}

static void count_mpi_get(void)
{
	struct fid_ep *ep = windows[ORIGIN].ep;
	struct iovec local = { &received, sizeof(received) };
	struct fi_rma_iov remote = { 0, sizeof(received), KEY };
	struct fi_msg_rma message = { &local, NULL, 1, TARGET, &remote, 1, NULL, 0 };

	require((mpi == OPEN_MPI
			 ? fi_read(ep, &received, sizeof(received), NULL, TARGET, 0, KEY, &context)
			 : fi_readmsg(ep, &message, 0)) == 0);
}

static void count_mpi_get_target(void)
{
	serve();
}

static void count_mpi_get_flush(void)
{
	flush();
}

static void count_puts_and_gets(void)
{
	for (sent = 0; sent < ROUNDS; sent++) {
		run(count_mpi_put);
		run(count_mpi_put_target);
		run(count_mpi_put_flush);
		run(count_mpi_get);
		run(count_mpi_get_target);
		run(count_mpi_get_flush);
		require(exposed == sent && received == sent);
	}
}

/* An active message: two headers and a value. Intel MPI sends it as a list, and MPICH packs it. */
static inline void send_active(int from, size_t size, const uint64_t *value)
{
	static uint64_t packed[REQUEST_SIZE / sizeof(*value)];
	size_t headers = size - sizeof(*value);
	struct iovec list[] = { { packed, HEADER_SIZE },
				{ (char *)packed + HEADER_SIZE, headers - HEADER_SIZE },
				{ (void *)value, sizeof(*value) } };

	packed[headers / sizeof(*value)] = *value;
	require((mpi == INTEL_MPI
			 ? fi_sendv(sides[from].ep, list, NULL, 3, !from, &context)
			 : fi_send(sides[from].ep, packed, size, NULL, !from, &context)) == 0);
}

static inline uint64_t value_in(const struct fi_cq_tagged_entry *entry)
{
	return ((const uint64_t *)entry->buf)[entry->len / sizeof(uint64_t) - 1];
}

/* Polls until a message has come and our own last one is complete, and returns its value. */
static inline uint64_t await_active(int side, int completions)
{
	uint64_t value = UINT64_MAX;

	while (completions) {
		ssize_t count = fi_cq_read(sides[side].cq, entries, 8);

		require(count > 0);
		for (; count--; completions--) {
			if (entries[count].flags & FI_RECV)
				value = value_in(&entries[count]);
		}
	}
	return value;
}

static void count_mpi_add(void)
{
	if (mpi == OPEN_MPI)
		require(fi_fetch_atomic(windows[ORIGIN].ep, &one, 1, NULL, &received, NULL, TARGET,
					0, KEY, FI_UINT64, FI_SUM, &context) == 0);
	else
		send_active(ORIGIN, REQUEST_SIZE, &one);
}

static void count_mpi_add_target(void)
{
	uint64_t old = exposed;

	if (mpi == OPEN_MPI) {
		serve();
		return;
	}
	exposed += await_active(TARGET, sent ? 2 : 1);
	send_active(TARGET, REPLY_SIZE, &old);
}

static void count_mpi_add_flush(void)
{
	if (mpi == OPEN_MPI)
		flush();
	else
		received = await_active(ORIGIN, 2);
}

static void count_additions(void)
{
	static uint64_t buffers[2][ROUNDS * REQUEST_SIZE];

	for (int side = 0; side < 2 && mpi != OPEN_MPI; side++) {
		struct iovec buffer = { buffers[side], sizeof(buffers[side]) };

		require(!fi_recvmsg(
			sides[side].ep,
			&(struct fi_msg){ &buffer, NULL, 1, FI_ADDR_UNSPEC, &context, 0 },
			FI_MULTI_RECV | FI_COMPLETION));
	}
	for (sent = exposed = 0; sent < ROUNDS; sent++) {
		run(count_mpi_add);
		run(count_mpi_add_target);
		run(count_mpi_add_flush);
		require(received == sent && exposed == sent + 1);
	}
}

static void open_as_open_mpi(struct settings settings)
{
	open_sides(sides, 2, &settings);
	settings.caps |= WINDOWS;
	settings.tx_flags = FI_DELIVERY_COMPLETE;
	settings.bind_flags = 0;
	settings.format = FI_CQ_FORMAT_CONTEXT;
	open_sides(windows = window_sides, 2, &settings);
	warm_up(windows);
	poll_size = 100;
}

static void open_as_mpich(struct settings settings)
{
	settings.caps |= WINDOWS | FI_MULTI_RECV | FI_SOURCE | FI_RMA_EVENT;
	settings.tx_flags = FI_DELIVERY_COMPLETE;
	settings.progress = FI_PROGRESS_MANUAL;
	settings.has_counter = 1;
	open_sides(sides, 2, &settings);
	poll_size = mpi == INTEL_MPI ? 1 : 8;
}

int main(int argc, char **argv)
{
	struct settings settings = { .provider = "lnx",
				     .caps = MESSAGES,
				     .bind_flags = FI_SELECTIVE_COMPLETION,
				     .threading = FI_THREAD_DOMAIN,
				     .format = FI_CQ_FORMAT_TAGGED };
	struct fid_mr *region;

	require(argc == 2);
	mpi = !strcmp(argv[1], "openmpi") ? OPEN_MPI
	      : !strcmp(argv[1], "mpich") ? MPICH
					  : INTEL_MPI;
	(mpi == OPEN_MPI ? open_as_open_mpi : open_as_mpich)(settings);
	warm_up(sides);
	require(!fi_mr_reg(windows[TARGET].domain, &exposed, sizeof(exposed),
			   FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &region, NULL));
	count_messages();
	count_puts_and_gets();
	count_additions();
	return 0;
}
