/*
 * Reads and writes at a target that makes no call, and closing a region under them. A paused node
 * stands for such a target where the case has to look at its memory.
 */
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "system.h"

#define MANUAL .progress = FI_PROGRESS_MANUAL
#define AREA (8 * MIB)

/* Each has a protocol of its own when the target polls. */
static const size_t sizes[] = { 8, 0, 600, 4000, 20000, 100000, 3 * MIB };

/* What happens to this process in its next cross-memory write. */
static enum {
	WRITE_AS_USUAL,
	STOP_BEFORE_WRITE,
	DIE_BEFORE_WRITE,
} next_write;
static size_t cross_writes;

static void note_cross_write(void)
{
	if (next_write)
		raise(next_write == STOP_BEFORE_WRITE ? SIGSTOP : SIGKILL);
	next_write = WRITE_AS_USUAL;
	cross_writes++;
}

static void need_direct_access(void)
{
	struct process child;
	char byte = 0;
	struct iovec iov = { &byte, 1 };

	if (!provider_is("shm") && !provider_is("lnx"))
		skip("needs the shm link");
	set_number("FI_SHM_CMA", 1);
	before_cross_write = note_cross_write;
	if (in_child(&child)) {
		byte = process_vm_readv(getppid(), &iov, 1, &iov, 1, 0) == 1;
		tell(&child, &byte, 1);
		leave();
	}
	hear(&child, &byte, 1);
	reap(&child);
	if (!byte)
		skip("the kernel does not let a child read its parent");
}

/* The target has polled until now, so the next operation goes to it as a frame. */
static void pause_target(struct pair p)
{
	p.b->paused = false;
	let_arrive(p.a, p.b);
	let_arrive(p.b, p.a);
	p.b->paused = true;
}

static struct pair paused_pair(struct options options)
{
	struct pair p;

	need_direct_access();
	options.caps |= FI_RMA;
	options.progress = FI_PROGRESS_MANUAL;
	p = open_pair(options, options);
	pause_target(p);
	return p;
}

MANUAL_TEST(direct_access_needs_no_call_from_the_target, RDM)
{
	struct pair p = paused_pair((struct options){ 0 });
	struct region *region = expose(p.b, 3 * MIB + 1, REMOTE_ACCESS);

	for (size_t i = 0; i < COUNT(sizes) * INJECT; i++) {
		struct transfer transfer = {
			.len = sizes[i / INJECT], .form = i % INJECT, .region = region, .offset = 1
		};
		uint64_t seed;

		trying("%zu bytes in form %d", transfer.len, transfer.form);
		pause_target(p);
		seed = DONE(post(p.a, FI_WRITE, transfer))->transfer.seed;
		CHECK(holds(region->buf + 1, transfer.len, seed));
		BROUGHT(post(p.a, FI_READ, transfer), transfer.len, seed);
		/* The frame that was recalled must not write again. */
		fill(region->buf + 1, transfer.len, seed + 1);
		pause_target(p);
		BROUGHT(post(p.a, FI_READ, transfer), transfer.len, seed + 1);
	}
	CHECK(untouched(region->buf, 1) && untouched(region->buf + region->len, GUARD));
}

MANUAL_TEST(direct_access_of_an_inject_has_the_bytes_of_its_call, RDM)
{
	struct pair p = paused_pair((struct options){ 0 });
	struct region *region = expose(p.b, 4 * KIB, REMOTE_ACCESS);

	for (size_t len = 1; len <= region->len; len *= 8) {
		pause_target(p);
		memset(WRITE(p.a, .len = len, .seed = len, .region = region, .form = INJECT)->buf,
		       0, len);
		BROUGHT(READ(p.a, .len = len, .region = region), len, len);
	}
}

MANUAL_TEST(direct_access_takes_more_than_a_ring_holds, RDM)
{
	struct pair p = paused_pair((struct options){ 0 });
	struct region *region = expose(p.b, 20000, REMOTE_ACCESS);

	for (size_t len = 8; len <= region->len; len *= 50) {
		size_t count = len == 8 ? 3000 : 200;
		struct operation *last = NULL;

		trying("%zu bytes", len);
		pause_target(p);
		for (size_t i = 1; i <= count; i++)
			WRITE(p.a, .len = len, .seed = i, .region = region,
			      .form = len == 8 ? INJECT : PLAIN);
		AWAIT(holds(region->buf, len, count));
		pause_target(p);
		for (size_t i = 0; i < 200; i++)
			last = READ(p.a, .len = len, .region = region);
		BROUGHT(last, len, count);
	}
}

/* The target polls once, at any point of a run of operations. None may be left half done. */
MANUAL_TEST(direct_access_goes_on_where_the_target_left_off, RDM)
{
	struct pair p = paused_pair((struct options){ 0 });
	struct region *region = expose(p.b, 3 * MIB, REMOTE_ACCESS);

	for (size_t first = 0; first < COUNT(sizes); first++) {
		struct operation *writes[COUNT(sizes)], *reads[COUNT(sizes)];

		pause_target(p);
		for (size_t i = 0; i < COUNT(sizes); i++) {
			size_t len = sizes[(first + i) % COUNT(sizes)];

			writes[i] = WRITE(p.a, .len = len, .region = region);
			reads[i] = READ(p.a, .len = len, .region = region);
		}
		drain_cq(p.b, p.b->rx_cq);
		for (size_t i = 0; i < COUNT(sizes); i++) {
			trying("operation %zu, starting with size %zu", i, first);
			BROUGHT(reads[i], reads[i]->transfer.len, DONE(writes[i])->transfer.seed);
		}
	}
}

/* The reply outgrows shared memory, and a short one is stuck behind it. */
MANUAL_TEST(direct_access_repeats_reads_whose_replies_dry_up, RDM)
{
	struct operation *reads[3];
	struct region *region;
	struct pair p;

	set_number("FI_WEFT_LINGER_MS", scaled(PATIENCE_MS));
	p = paused_pair((struct options){ 0 });
	region = expose(p.b, 3 * MIB, FI_REMOTE_READ);
	fill(region->buf, region->len, 1);
	for (size_t i = 0; i < COUNT(reads); i++)
		reads[i] = READ(p.a, .len = i == 1 ? 8 : region->len, .region = region);
	for (int pass = 0; pass < 10; pass++)
		drain_cq(p.b, p.b->rx_cq);
	for (size_t i = 0; i < COUNT(reads); i++)
		BROUGHT(reads[i], reads[i]->transfer.len, 1);
	for (size_t i = 0; i < COUNT(reads); i++)
		memset(reads[i]->buf, UNTOUCHED, reads[i]->transfer.len);
	/* The replies must not keep the region open, nor arrive late in the buffers. */
	p.a->paused = true;
	close_owned(p.b, &region->mr->fid);
	p.a->paused = false;
	pause_target(p);
	for (size_t i = 0; i < COUNT(reads); i++)
		CHECK(untouched(reads[i]->buf, reads[i]->transfer.len));
}

MANUAL_TEST(direct_access_reaches_a_target_that_has_never_polled, RDM)
{
	struct process target;
	struct region region;
	struct node *node;
	struct name name;

	need_direct_access();
	if (in_child(&target)) {
		struct region *own;

		node = NODE(.caps = FI_RMA, .auth_key = "ours", MANUAL);
		node->paused = true;
		own = expose(node, MIB, REMOTE_ACCESS);
		tell(&target, &node->name, sizeof(name));
		tell(&target, own, sizeof(*own));
		synchronize(&target);
		CHECK(holds(own->buf, MIB, MIB));
		node->paused = false;
		synchronize(&target);
		leave();
	}
	hear(&target, &name, sizeof(name));
	hear(&target, &region, sizeof(region));
	node = NODE(.caps = FI_RMA, .auth_key = "ours", MANUAL);
	EQUAL(insert(node, &name), 0);
	for (size_t len = 16; len <= MIB; len *= 256) {
		DONE(WRITE(node, .len = len, .seed = len, .region = &region));
		BROUGHT(READ(node, .len = len, .region = &region), len, len);
	}
	for (int keyed = 0; keyed < 2; keyed++) {
		struct node *stranger = NODE(.caps = FI_RMA, .auth_key = keyed ? "other" : NULL);
		struct operation *write;

		EQUAL(insert(stranger, &name), 0);
		write = WRITE(stranger, .len = 8, .region = &region);
		idle(5);
		CHECK(!write->done);
	}
	synchronize(&target);
	synchronize(&target);
	reap(&target);
}

MANUAL_TEST(direct_access_is_checked, RDM)
{
	struct pair p = paused_pair((struct options){ .caps = FI_RMA_EVENT, .counters = true });

	for (size_t len = 8; len <= MIB; len *= 64) {
		struct region *readable = expose(p.b, len, FI_REMOTE_READ);
		struct region *writable = expose(p.b, len, FI_REMOTE_WRITE);
		struct region *closed = expose(p.b, len, REMOTE_ACCESS), unknown = *writable;

		trying("%zu bytes", len);
		unknown.key++;
		pause_target(p);
		FAILS(WRITE(p.a, .len = len, .region = &unknown, .data = 1), FI_EACCES);
		FAILS(WRITE(p.a, .len = len, .region = readable), FI_EACCES);
		FAILS(READ(p.a, .len = len, .region = writable), FI_EACCES);
		FAILS(WRITE(p.a, .len = len, .region = writable, .offset = 1), FI_EACCES);
		FAILS(WRITE(p.a, .len = len, .region = writable, .offset = SIZE_MAX), FI_EACCES);
		DONE(READ(p.a, .len = len, .region = closed));
		close_owned(p.b, &closed->mr->fid);
		FAILS(WRITE(p.a, .len = len, .region = closed), FI_EACCES);
		pause_target(p);
		CHECK(untouched(readable->buf, len) && untouched(closed->buf, len));
		CHECK(untouched(writable->buf, len + GUARD));
	}
	EQUAL(fi_cntr_read(p.b->counters[REMOTE_WRITES]), 0);
	EQUAL(fi_cntr_read(p.b->counters[REMOTE_READS]), 3);
	CHECK(!p.b->loose);
}

MANUAL_TEST(direct_access_changes_nothing_if_it_meets_a_hole, RDM)
{
	struct pair p = paused_pair((struct options){ 0 });
	uint8_t *area =
		mmap(NULL, 2 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	uintptr_t read_only = (uintptr_t)area + MIB;
	struct region all = { 0 };

	CHECK(area != MAP_FAILED);
	memset(area, UNTOUCHED, 2 * MIB);
	OK(mprotect(area + MIB, MIB, PROT_READ));
	OK(fi_mr_reg(p.b->domain, NULL, SIZE_MAX, REMOTE_ACCESS, 0, 1, 0, &all.mr, NULL));
	own(p.b, &all.mr->fid);
	all.key = fi_mr_key(all.mr);
	for (size_t len = 8; len <= MIB; len *= 64) {
		trying("%zu bytes", len);
		FAILS(WRITE(p.a, .len = len, .region = &all, .offset = read_only - len + 1),
		      FI_EACCES);
		FAILS(WRITE(p.a, .len = len, .region = &all, .offset = read_only), FI_EACCES);
		FAILS(READ(p.a, .len = len, .region = &all), FI_EACCES);
		CHECK(untouched(area, 2 * MIB));
	}
	DONE(WRITE(p.a, .len = MIB, .seed = 1, .region = &all, .offset = (uintptr_t)area));
	CHECK(holds(area, MIB, 1));
}

MANUAL_TEST(direct_access_is_counted_and_brings_its_data, RDM)
{
	struct pair p = paused_pair((struct options){ .caps = FI_RMA_EVENT, .counters = true });
	struct region *region = expose(p.b, 3 * MIB, REMOTE_ACCESS);

	for (size_t i = 0; i < COUNT(sizes); i++) {
		DONE(WRITE(p.a, .len = sizes[i], .region = region, .data = i + 1));
		DONE(WRITE(p.a, .len = sizes[i], .region = region));
		DONE(READ(p.a, .len = sizes[i], .region = region));
	}
	pause_target(p);
	EQUAL(fi_cntr_read(p.b->counters[REMOTE_WRITES]), 2 * COUNT(sizes));
	EQUAL(fi_cntr_read(p.b->counters[REMOTE_READS]), COUNT(sizes));
	for (size_t i = 0; i < COUNT(sizes); i++) {
		const struct fi_cq_err_entry *entry = &next_loose(p.b)->entry;

		EQUAL(entry->data, i + 1);
		EQUAL(entry->len, sizes[i]);
		EQUAL(entry->flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	}
	CHECK(!p.b->loose);
}

MANUAL_TEST(direct_access_sees_a_counter_that_is_bound_late, RDM)
{
	struct pair p = paused_pair((struct options){ .caps = FI_RMA_EVENT });
	struct fid_cntr *counter = open_counter(p.b);
	struct region *region = expose(p.b, 8, REMOTE_ACCESS);

	DONE(WRITE(p.a, .len = 8, .region = region));
	pause_target(p);
	DONE(READ(p.a, .len = 8, .region = region));
	OK(fi_mr_bind(region->mr, &counter->fid, FI_REMOTE_WRITE));
	/* More than the ring holds, so that some have to wait for the target. */
	for (int i = 0; i < 1010; i++)
		WRITE(p.a, .len = 8, .region = region);
	idle(1);
	pause_target(p);
	EQUAL(fi_cntr_read(counter), 1010);
}

/* A message and an atomic need the target, and what follows them must not pass. */
MANUAL_TEST(direct_access_keeps_its_place_in_the_order, RDM)
{
	struct pair p = paused_pair(
		(struct options){ .caps = FI_ATOMIC, .order = FI_ORDER_RAS | FI_ORDER_RAW });
	struct region *region = expose(p.b, MIB, REMOTE_ACCESS | FI_RECV);

	for (size_t len = 8; len <= MIB; len *= 128) {
		struct operation *receive = RECV(p.b, .len = 8, .buf = region->buf), *read;
		struct operation *add = new_operation(p.a);
		uint64_t one = 1, sum;

		trying("%zu bytes", len);
		pause_target(p);
		DONE(READ(p.a, .len = 8, .region = region));
		SEND(p.a, .len = 8, .seed = len, .form = INJECT);
		read = READ(p.a, .len = len, .region = region);
		idle(1);
		/* It takes the message, and perhaps no more. */
		while (!receive->done)
			drain_cq(p.b, p.b->rx_cq);
		CHECK(holds(DONE(read)->buf, 8, len));

		memcpy(&sum, region->buf, 8);
		POST(fi_atomic(p.a->ep, &one, 1, NULL, 0, region->addr, region->key, FI_UINT64,
			       FI_SUM, add));
		read = READ(p.a, .len = len, .region = region);
		idle(1);
		p.b->paused = false;
		DONE(add);
		EQUAL(*(uint64_t *)DONE(read)->buf, sum + 1);
	}
}

MANUAL_TEST(direct_access_is_not_held_up_by_a_later_message, RDM)
{
	struct pair p = paused_pair((struct options){ 0 });
	struct region *region = expose(p.b, 8, REMOTE_ACCESS);
	struct operation *write = WRITE(p.a, .len = 8, .region = region);

	SEND(p.a, .form = INJECT);
	CHECK(holds(region->buf, 8, DONE(write)->transfer.seed));
	p.b->paused = false;
	DONE(RECV(p.b, 0));
}

MANUAL_TEST(direct_access_wakes_an_initiator_that_sleeps, RDM)
{
	struct pair p = paused_pair((struct options){ .wait = FI_WAIT_FD });
	struct operation *write = WRITE(p.a, .len = 8, .region = expose(p.b, 8, REMOTE_ACCESS));
	struct fid *fid = &p.a->tx_cq->fid;
	struct pollfd ready = { .events = POLLIN };

	OK(fi_control(fid, FI_GETWAIT, &ready.fd));
	for (int wakes = 0; !write->done; wakes++) {
		CHECK(wakes < 100);
		if (!fi_trywait(p.a->fabric, &fid, 1))
			EQUAL(poll(&ready, 1, scaled(PATIENCE_MS)), 1);
		drain_cq(p.a, p.a->tx_cq);
	}
}

MANUAL_TEST(direct_access_is_not_used_on_a_target_that_polls, RDM)
{
	struct pair p = paused_pair((struct options){ 0 });
	struct region *region = expose(p.b, 8, REMOTE_ACCESS);

	DONE(WRITE(p.a, .len = 8, .region = region));
	EQUAL(cross_writes, 1);
	pause_target(p);
	for (int i = 0; i < 100; i++) {
		struct operation *write = WRITE(p.a, .len = 8, .region = region);

		while (!holds(region->buf, 8, write->transfer.seed))
			drain_cq(p.b, p.b->rx_cq);
		DONE(write);
	}
	EQUAL(cross_writes, 1);
}

/* Closing. The target is this process, which polls no more once it has a connection. */

static void *map_area(void *address)
{
	void *area = mmap(address, AREA, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);

	CHECK(area != MAP_FAILED);
	return area;
}

static bool is_clear(const uint8_t *area)
{
	return !area[0] && !memcmp(area, area + 1, AREA - 1);
}

/* For each region that it hears of, writes until that fails. */
static void be_the_writer(struct process *target)
{
	struct node *node = TOWARD(target, .caps = FI_RMA, MANUAL);
	struct transfer transfer = { .buf = memset(allocate(AREA), 1, AREA) };

	DONE(SEND(node, .flags = FI_DELIVERY_COMPLETE));
	for (;;) {
		struct region region;
		int error;

		hear(target, &region, sizeof(region));
		hear(target, &next_write, sizeof(next_write));
		transfer.region = &region;
		transfer.len = region.len;
		while (!(error = outcome(transfer.reuse = post(node, FI_WRITE, transfer))))
			continue;
		tell(target, &error, sizeof(error));
	}
}

static struct node *start_writer(struct process *writer)
{
	struct node *node;

	need_direct_access();
	if (in_child(writer))
		be_the_writer(writer);
	node = TOWARD(writer, .caps = FI_RMA | FI_DIRECTED_RECV, MANUAL);
	DONE(RECV(node, 0));
	node->paused = true;
	return node;
}

static struct region hand_out(struct node *node, struct process *writer, size_t len, int fate)
{
	struct region region = { .buf = map_area(NULL), .len = len };

	OK(fi_mr_reg(node->domain, region.buf, len, REMOTE_ACCESS, 0, 1, 0, &region.mr, NULL));
	region.key = fi_mr_key(region.mr);
	if (node->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR)
		region.addr = (uintptr_t)region.buf;
	tell(writer, &region, sizeof(region));
	next_write = fate;
	tell(writer, &next_write, sizeof(next_write));
	next_write = WRITE_AS_USUAL;
	return region;
}

/* Closes the region, and puts new memory in its place, which the writer must leave alone. */
static void take_back(struct process *writer, const struct region *region)
{
	int error;

	OK(fi_close(&region->mr->fid));
	map_area(region->buf);
	OK(kill(writer->pid, SIGCONT));
	hear(writer, &error, sizeof(error));
	EQUAL(error, FI_EACCES);
	CHECK(is_clear(region->buf));
	OK(munmap(region->buf, AREA));
}

static void await_first_byte(const struct region *region)
{
	AWAIT(*(volatile uint8_t *)region->buf);
}

MANUAL_TEST(direct_access_ends_when_its_region_closes, RDM)
{
	struct process writer;
	struct node *node = start_writer(&writer);

	for (int round = 0; round < 12; round++) {
		struct region region = hand_out(node, &writer, round % 3 ? AREA : 8, 0);

		trying("round %d", round);
		await_first_byte(&region);
		if (round % 2)
			OK(kill(writer.pid, SIGSTOP));
		take_back(&writer, &region);
	}
	kill_child(&writer);
}

/* It has passed every check, and only the system call is left. */
MANUAL_TEST(direct_access_of_a_stopped_initiator_writes_nothing_after_the_close, RDM)
{
	struct process writer;
	struct node *node = start_writer(&writer);

	for (size_t len = 8; len <= AREA; len *= 1024) {
		struct region region = hand_out(node, &writer, len, STOP_BEFORE_WRITE);

		EQUAL(waitpid(writer.pid, &(int){ 0 }, WUNTRACED), writer.pid);
		take_back(&writer, &region);
	}
	kill_child(&writer);
}

MANUAL_TEST(direct_access_of_a_stopped_initiator_does_not_outlast_the_endpoint, RDM)
{
	struct process writer;
	struct node *node = start_writer(&writer);
	struct region region = hand_out(node, &writer, AREA, STOP_BEFORE_WRITE);
	int error;

	EQUAL(waitpid(writer.pid, &(int){ 0 }, WUNTRACED), writer.pid);
	close_owned(node, &node->ep->fid);
	OK(kill(writer.pid, SIGCONT));
	hear(&writer, &error, sizeof(error));
	PEER_ERROR(error);
	CHECK(is_clear(region.buf));
	OK(fi_close(&region.mr->fid));
	kill_child(&writer);
}

/* It dies with a claim on the region, and in the middle of a recall. */
MANUAL_TEST(direct_access_of_a_killed_initiator_holds_nothing_up, RDM)
{
	struct process writer;
	struct node *node = start_writer(&writer);
	struct region region = hand_out(node, &writer, 8, DIE_BEFORE_WRITE);
	struct operation *receive = RECV(node, .directed = true);

	OK(waitid(P_PID, writer.pid, &(siginfo_t){ 0 }, WEXITED | WNOWAIT));
	OK(fi_close(&region.mr->fid));
	node->paused = false;
	expect_peer_gone(receive);
	CHECK(is_clear(region.buf));
	kill_child(&writer);
}
