/*
 * Device memory between two processes of one host, over shm or lnx. Every case checks the data. On
 * the double it also counts handles and copies, which tells the path that the data took.
 */
#include <sys/socket.h>

#include "../suite/fixture.h"
#include "gpu.h"

#define LONG (MIB + 13)
/* An allocation's short messages go directly from this one on. */
#define FIRST_DIRECT 16
#define CACHE_LIMIT 256

#define COUNTED(member, wanted) (gpu_is_double() ? EQUAL(gpu_counts().member, wanted) : (void)0)

static struct process other;
static struct node *node;
static bool sender; /* or initiator; it is the child */

/* Two round trips, after which both sides have the other's shared memory. */
static void connect_with(uint64_t caps)
{
	node = TOWARD(&other, .caps = caps | FI_TAGGED | FI_RMA);
	for (int i = 0; i < 2; i++) {
		struct operation *receive = RECV(node, .len = 8);

		DONE(SEND(node, .len = 8, .flags = FI_DELIVERY_COMPLETE));
		DONE(receive);
	}
	synchronize(&other);
}

static void start(void)
{
	sender = in_child(&other);
	gpu_is_double();
	connect_with(FI_HMEM);
}

static void finish(void)
{
	synchronize(&other);
	COUNTED(copies_pending, 0);
	sender ? leave() : reap(&other);
}

static char *store(char *device, size_t len, uint64_t seed)
{
	void *host = malloc(len);

	CHECK(host);
	fill(host, len, seed);
	gpu_write(device, host, len);
	free(host);
	return device;
}

static char *new_buffer(enum gpu_kind kind, size_t len, uint64_t seed)
{
	return store(gpu_alloc(kind, len), len, seed);
}

static bool has(const char *device, size_t len, uint64_t seed)
{
	void *host = malloc(len);
	bool same;

	CHECK(host);
	gpu_read(host, device, len);
	same = holds(host, len, seed);
	free(host);
	return same;
}

/* One message between the two sides' buffers, to a receive that is posted first. */
static void pass(char *buf, size_t len, uint64_t seed)
{
	struct operation *receive = sender ? NULL : RECV(node, .buf = buf, .len = len);

	synchronize(&other);
	if (sender) {
		DONE(SEND(node, .buf = store(buf, len, seed), .len = len));
	} else {
		OK(outcome(receive));
		EQUAL(receive->entry.len, len);
		CHECK(has(buf, len, seed));
	}
}

static void make_direct(char *buf)
{
	for (int i = 0; i < FIRST_DIRECT; i++)
		pass(buf, 8, i);
}

/* Registers the receiver's buffer, and gives both sides its address and key. */
static struct region *share(char *buf, size_t len)
{
	struct region *region = allocate(sizeof(*region));

	if (sender) {
		hear(&other, region, sizeof(*region));
		return region;
	}
	OK(fi_mr_reg(node->domain, buf, len, REMOTE_ACCESS, 0, 1, 0, &region->mr, NULL));
	own(node, &region->mr->fid);
	region->key = fi_mr_key(region->mr);
	if (node->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR)
		region->addr = (uintptr_t)buf;
	tell(&other, region, sizeof(*region));
	return region;
}

/* Only the sender runs between these two. The receiver does not poll. */
static void pause_receiver(void)
{
	node->paused = !sender;
	synchronize(&other);
}

static void resume_receiver(void)
{
	synchronize(&other);
	node->paused = false;
}

TEST(ipc_copies_a_long_message_once, RDM)
{
	char *buf;

	start();
	buf = gpu_alloc(GPU_DEVICE, 2 * LONG);
	for (size_t i = 0; i < 3; i++)
		pass(buf + (sender ? 1001 : 77) * i, LONG, i);
	COUNTED(handle_exports, sender);
	COUNTED(handle_opens, !sender);
	COUNTED(copies, sender ? 0 : 3);
	COUNTED(device_copies, sender ? 0 : 3);
	COUNTED(pinned_bytes, 0);
	finish();
}

TEST(ipc_takes_a_huge_message_in_rounds, RDM)
{
	start();
	pass(gpu_alloc(GPU_DEVICE, 65 * MIB), 65 * MIB, 1);
	COUNTED(copies, sender ? 0 : 2);
	finish();
}

TEST(ipc_copies_short_messages_once_they_repeat, RDM)
{
	char *buf;

	start();
	buf = gpu_alloc(GPU_DEVICE, 8);
	for (int i = 1; i < FIRST_DIRECT; i++)
		pass(buf, 8, i);
	COUNTED(handle_opens, 0);
	for (int i = 0; i < 10; i++)
		pass(buf, 8, 100 + i);
	COUNTED(handle_opens, !sender);
	COUNTED(copies, FIRST_DIRECT - 1 + (sender ? 0 : 10));
	finish();
}

static void send_before_the_receive(bool refused)
{
	char *buf;

	start();
	buf = gpu_alloc(GPU_DEVICE, 1000);
	if (refused)
		gpu_fail("cuIpcOpenMemHandle", 0, -1, CUDA_ERROR_MAP_FAILED);
	make_direct(buf);
	for (uint64_t tag = 1; tag <= 3 && sender; tag++)
		DONE(SEND(node, .buf = store(buf, 1000, tag), .len = 1000, .tag = tag));
	synchronize(&other);
	if (sender && !refused)
		COUNTED(copies, FIRST_DIRECT - 1);
	for (uint64_t tag = 3; tag && !sender; tag--) {
		OK(outcome(RECV(node, .buf = buf, .len = 1000, .tag = tag)));
		CHECK(has(buf, 1000, tag));
	}
	finish();
}

TEST(ipc_short_sends_end_before_their_receives_are_posted, RDM)
{
	send_before_the_receive(false);
}

TEST(ipc_short_sends_do_so_after_a_refusal_too, RDM)
{
	send_before_the_receive(true);
}

MANUAL_TEST(ipc_overlaps_the_copies_of_a_window, RDM)
{
	struct operation *operations[40];
	size_t len = 4 * KIB;
	char *buf;

	start();
	buf = gpu_alloc(GPU_DEVICE, COUNT(operations) * len);
	make_direct(buf);
	for (size_t i = 0; i < COUNT(operations) && !sender; i++)
		operations[i] = RECV(node, .buf = buf + i * len, .len = len);
	pause_receiver();
	for (size_t i = 0; i < COUNT(operations) && sender; i++)
		operations[i] = SEND(node, .buf = store(buf + i * len, len, i), .len = len);
	resume_receiver();
	for (size_t i = 0; i < COUNT(operations); i++) {
		OK(outcome(operations[i]));
		CHECK(has(buf + i * len, len, i));
	}
	CHECK(sender || !gpu_is_double() || gpu_counts().most_pending > 8);
	finish();
}

TEST(ipc_fills_a_late_and_short_vector_of_mixed_kinds, RDM)
{
	struct operation *receive;
	struct iovec iov[3];
	char *device, *whole = allocate(LONG);

	start();
	device = new_buffer(GPU_DEVICE, LONG, sender);
	if (sender) {
		struct operation *send = SEND(node, .buf = device, .len = LONG);

		DONE(SEND(node, .len = 8, .tag = 1));
		DONE(send);
		finish();
	}
	DONE(RECV(node, .len = 8, .tag = 1));
	iov[0] = (struct iovec){ device, 100 };
	iov[1] = (struct iovec){ whole + 100, 5000 };
	iov[2] = (struct iovec){ device + 5100, 9000 };
	receive = new_operation(node);
	POST(fi_recvv(node->ep, iov, NULL, COUNT(iov), FI_ADDR_UNSPEC, receive));
	FAILS(receive, FI_ETRUNC);
	gpu_read(whole, device, 100);
	gpu_read(whole + 5100, device + 5100, 9000);
	CHECK(holds(whole, 14100, 1));
	COUNTED(copies, 3);
	COUNTED(bytes, 14100);
	finish();
}

/* The side whose memory has no handle maps the other's, and makes the one copy. */
static void pass_with_one_handle(enum gpu_kind kind, bool pageable)
{
	start();
	for (int sender_copies = 0; sender_copies < 2; sender_copies++) {
		char *buf = gpu_alloc(sender == sender_copies ? kind : GPU_DEVICE, LONG);

		pass(sender == sender_copies && pageable ? allocate(LONG) : buf, LONG, 1);
		COUNTED(copies, sender_copies || !sender);
	}
	COUNTED(handle_opens, 1);
	finish();
}

TEST(ipc_reaches_pinned_memory, RDM)
{
	pass_with_one_handle(GPU_PINNED, false);
}

TEST(ipc_reaches_plain_host_memory, RDM)
{
	pass_with_one_handle(GPU_DEVICE, true);
}

TEST(ipc_reaches_virtual_memory, RDM)
{
	pass_with_one_handle(GPU_VIRTUAL, false);
}

TEST(ipc_reaches_managed_memory, RDM)
{
	pass_with_one_handle(GPU_MANAGED, false);
}

TEST(ipc_reaches_another_device, RDM)
{
	start();
	pass(gpu_alloc_on(sender, GPU_DEVICE, LONG), LONG, 1);
	COUNTED(copies, !sender);
	finish();
}

TEST(ipc_gives_way_if_neither_side_has_a_handle, RDM)
{
	start();
	pass(gpu_alloc(GPU_VIRTUAL, LONG), LONG, 1);
	COUNTED(handle_opens, 0);
	COUNTED(bytes, LONG);
	finish();
}

TEST(ipc_gives_way_within_one_process, RDM)
{
	char *from = new_buffer(GPU_DEVICE, LONG, 1), *to = gpu_alloc(GPU_DEVICE, LONG);
	struct pair p = PAIR(.caps = FI_HMEM);

	for (int i = 0; i < 3; i++) {
		struct operation *receive = RECV(p.b, .buf = to, .len = LONG);

		DONE(SEND(p.a, .buf = from, .len = LONG));
		OK(outcome(receive));
		CHECK(has(to, LONG, 1));
	}
	COUNTED(handle_exports, 0);
}

TEST(ipc_gives_way_to_a_peer_without_fi_hmem, RDM)
{
	char *buf;

	sender = in_child(&other);
	buf = gpu_alloc(GPU_DEVICE, LONG);
	connect_with(sender ? FI_HMEM : 0);
	pass(sender ? buf : allocate(LONG), LONG, 1);
	if (!sender)
		COUNTED(lookups + gpu_counts().copies, 0);
	finish();
}

TEST(ipc_gives_way_if_one_side_turns_it_off, RDM)
{
	sender = in_child(&other);
	set_number("FI_HMEM_DISABLE_P2P", !sender);
	connect_with(FI_HMEM);
	pass(gpu_alloc(GPU_DEVICE, LONG), LONG, 1);
	COUNTED(handle_opens, 0);
	finish();
}

static void pass_despite(const char *call, int times)
{
	char *buf;

	start();
	buf = gpu_alloc(GPU_DEVICE, LONG);
	gpu_fail(call, 0, times, CUDA_ERROR_MAP_FAILED);
	for (int i = 0; i < 3; i++)
		pass(buf, LONG, i);
	CHECK(gpu_counts().pinned_bytes > 0);
	finish();
}

TEST(ipc_gives_way_if_no_handle_is_given, RDM)
{
	pass_despite("cuIpcGetMemHandle", -1);
}

TEST(ipc_gives_way_if_no_handle_opens, RDM)
{
	pass_despite("cuIpcOpenMemHandle", -1);
}

TEST(ipc_gives_way_if_its_copy_fails, RDM)
{
	pass_despite("late copy", 1);
}

TEST(ipc_passes_a_blocked_default_stream, RDM)
{
	char *buf;

	start();
	buf = gpu_alloc(GPU_DEVICE, LONG);
	pass(buf, LONG, 1);
	gpu_block_default_stream();
	pass(buf, LONG, 2);
	pass(buf, 8, 3);
	synchronize(&other);
	gpu_unblock_default_stream();
	finish();
}

TEST(ipc_writes_and_reads_with_one_copy_each, RDM)
{
	struct region *region;
	char *buf;

	start();
	buf = new_buffer(GPU_DEVICE, LONG + 100, sender);
	region = share(buf, LONG + 100);
	if (sender) {
		DONE(WRITE(node, .buf = buf, .len = LONG, .region = region, .offset = 100,
			   .data = 7));
		OK(outcome(READ(node, .buf = store(buf, LONG, 2), .len = LONG, .region = region,
				.offset = 100)));
		CHECK(has(buf, LONG, 1));
		DONE(WRITE(node, .len = LONG, .seed = 3, .region = region, .data = 8));
	} else {
		EQUAL(next_loose(node)->entry.data, 7);
		EQUAL(next_loose(node)->entry.data, 8);
		CHECK(has(buf, LONG, 3));
	}
	COUNTED(copies, sender ? 1 : 2);
	COUNTED(handle_opens, 1);
	finish();
}

TEST(ipc_notices_a_reused_address, RDM)
{
	char *buf;

	start();
	buf = gpu_alloc(GPU_DEVICE, LONG);
	for (int i = 0; i < 3; i++) {
		pass(buf, LONG, i);
		if (sender) {
			gpu_free(buf);
			buf = gpu_alloc(GPU_DEVICE, LONG);
		} else {
			COUNTED(handle_opens, i + 1);
			COUNTED(handle_closes, i);
			COUNTED(copies, i + 1);
		}
		synchronize(&other);
	}
	finish();
}

TEST(ipc_lets_go_of_freed_memory_by_itself, RDM)
{
	char *buf;

	start();
	gpu_counts();
	buf = gpu_alloc(GPU_DEVICE, LONG);
	pass(buf, LONG, 1);
	if (sender)
		gpu_free(buf);
	while (!sender && !gpu_counts().handle_closes) {
		progress();
		sleep_ms(10);
	}
	if (!sender)
		tell(&other, "", 1);
	while (sender && recv(other.stream, &buf, 1, MSG_DONTWAIT) < 1) {
		progress();
		sleep_ms(10);
	}
	finish();
}

TEST(ipc_keeps_a_bounded_number_of_handles, RDM)
{
	char *buf;

	start();
	buf = gpu_alloc(GPU_DEVICE, LONG);
	for (int i = 0; i < CACHE_LIMIT + 10; i++) {
		/* A receive of one byte spares the time of copying the rest. */
		if (sender)
			DONE(SEND(node, .buf = gpu_alloc(GPU_DEVICE, MIB), .len = MIB));
		else
			FAILS(RECV(node, .buf = buf, .len = 1), FI_ETRUNC);
	}
	COUNTED(handle_opens, sender ? 0 : CACHE_LIMIT + 10);
	COUNTED(handle_closes, sender ? 0 : 10);
	pass(buf, LONG, 1);
	synchronize(&other);
	close_node(node);
	COUNTED(handle_closes, gpu_counts().handle_opens);
	finish();
}

TEST(ipc_outlives_a_reset_of_the_device, RDM)
{
	start();
	pass(gpu_alloc(GPU_DEVICE, LONG), LONG, 1);
	synchronize(&other);
	gpu_reset();
	pass(gpu_alloc(GPU_DEVICE, LONG), LONG, 2);
	COUNTED(copies, sender ? 0 : 2);
	finish();
}

static void take_back(struct operation *operation, bool closes)
{
	if (closes) {
		close_node(node);
		return;
	}
	OK(fi_cancel(&node->ep->fid, operation));
	FAILS(operation, FI_ECANCELED);
}

/* The sender takes its buffer back while the receiver, who has it mapped, has yet to poll. */
static void withdraw(uint64_t kind, bool closes)
{
	struct operation *receive = NULL;
	struct region *region;
	char *buf;

	start();
	buf = gpu_alloc(GPU_DEVICE, LONG);
	region = share(buf, LONG);
	pass(buf, LONG, 1);
	if (!sender && kind == FI_SEND)
		receive = RECV(node, .buf = buf, .len = LONG);
	pause_receiver();
	if (sender) {
		take_back(post(node, kind,
			       (struct transfer){ .buf = buf, .len = LONG, .region = region }),
			  closes);
		store(buf, LONG, 2);
	}
	resume_receiver();
	if (receive)
		CHECK(outcome(receive) != 0);
	/* A cancel leaves the connection as it was. */
	if (!closes && sender)
		DONE(SEND(node, .len = 8, .tag = 1));
	if (!closes && !sender)
		DONE(RECV(node, .len = 8, .tag = 1));
	/* This reply comes after the frames of a cancelled one. */
	if (!closes && sender)
		DONE(READ(node, .len = 8 * KIB, .region = region));
	idle(20);
	synchronize(&other);
	CHECK(has(buf, LONG, sender ? 2 : 1));
	COUNTED(device_copies, !sender);
	finish();
}

MANUAL_TEST(ipc_reads_no_cancelled_send, RDM)
{
	withdraw(FI_SEND, false);
}

MANUAL_TEST(ipc_reads_no_cancelled_write, RDM)
{
	withdraw(FI_WRITE, false);
}

MANUAL_TEST(ipc_writes_no_cancelled_read, RDM)
{
	withdraw(FI_READ, false);
}

MANUAL_TEST(ipc_reads_nothing_of_a_closed_endpoint, RDM)
{
	withdraw(FI_SEND, true);
}

MANUAL_TEST(ipc_writes_nothing_to_a_closed_endpoint, RDM)
{
	withdraw(FI_READ, true);
}

/* The target's copy is under way, or soon will be, when the initiator cancels its read. */
TEST(ipc_cancel_waits_for_a_copy_under_way, RDM)
{
	struct region *region;
	char *buf;

	start();
	buf = gpu_alloc(GPU_DEVICE, LONG);
	region = share(buf, LONG);
	pass(buf, LONG, 1);
	gpu_fail("slow copy", 0, !sender, 150);
	synchronize(&other);
	if (sender) {
		struct operation *read = READ(node, .buf = buf, .len = LONG, .region = region);

		sleep_ms(50);
		fi_cancel(&node->ep->fid, read);
		AMONG(outcome(read), FI_ECANCELED, 0);
		store(buf, LONG, 2);
	}
	/* The target enters the first of these before it copies. */
	synchronize(&other);
	synchronize(&other);
	CHECK(has(buf, LONG, sender ? 2 : 1));
	/* The target then sends the data as frames, which the initiator drops. */
	if (sender)
		DONE(READ(node, .len = 8 * KIB, .region = region));
	finish();
}

MANUAL_TEST(ipc_survives_the_death_of_the_owner, RDM)
{
	struct operation *receive;
	char *buf;

	start();
	buf = gpu_alloc(GPU_DEVICE, LONG);
	pass(buf, LONG, 1);
	receive = sender ? NULL : RECV(node, .buf = buf, .len = LONG);
	pause_receiver();
	if (sender)
		SEND(node, .buf = store(buf, LONG, 2), .len = LONG);
	synchronize(&other);
	if (sender)
		pause();
	kill_child(&other);
	node->paused = false;
	CHECK(outcome(receive) != 0 || has(buf, LONG, 2));
	AWAIT(!gpu_is_double() || gpu_counts().handle_closes == 1);
}
