/* fi_cancel of operations that have started: the memory is the program's again at once. */
#include "system.h"

#include <signal.h>
#include <sys/mman.h>

#define LARGEST (8 * MIB)
#define SEED 1
/* What the program writes to a buffer that it has got back. */
#define REUSED 0xee

/* Eager, streamed through a full link, and offered; with rails, the last two are striped. */
static const size_t sizes[] = { 1000, 100 * KIB, 3 * MIB, LARGEST };

struct initiator {
	struct node *node;
	struct process target;
	struct region region;
	bool needs_target; /* no operation can end while the target is stopped */
};

static bool is_reused(const uint8_t *bytes, size_t len)
{
	return bytes[0] == REUSED && !memcmp(bytes, bytes + 1, len - 1);
}

static bool has_reused_bytes(const uint8_t *bytes, size_t len)
{
	uint8_t word[8];

	return memmem(bytes, len, memset(word, REUSED, sizeof(word)), sizeof(word));
}

/* Each round has a receive for a message that may be cancelled, and ends with one that is not. */
static void be_the_target(struct process *initiator)
{
	struct node *node = TOWARD(initiator, .caps = FI_TAGGED | FI_RMA | FI_ATOMIC);
	struct region *region = expose(node, LARGEST, REMOTE_ACCESS);
	uint8_t *buf = allocate(LARGEST), *later = allocate(MIB);
	size_t len;

	tell(initiator, region, sizeof(*region));
	for (hear(initiator, &len, sizeof(len)); len; hear(initiator, &len, sizeof(len))) {
		struct operation *receive = RECV(node, .len = len, .tag = 1, .buf = buf);

		trying("%zu bytes, at the target", len);
		memset(buf, 0, len);
		tell(initiator, "", 1);
		BROUGHT(RECV(node, .len = MIB, .tag = 2, .buf = later), MIB, len);
		fi_cancel(&node->ep->fid, receive);
		if (!outcome(receive))
			BROUGHT(receive, len, SEED);
		CHECK(!has_reused_bytes(region->buf, len));
	}
	leave();
}

static void begin_round(struct initiator *self, size_t len)
{
	tell(&self->target, &len, sizeof(len));
	hear(&self->target, &(char){ 0 }, 1);
}

static void end_round(struct initiator *self, size_t len)
{
	static uint8_t later[MIB];

	fill(later, sizeof(later), len);
	DONE(SEND(self->node, .len = MIB, .tag = 2, .buf = later, .flags = FI_DELIVERY_COMPLETE));
}

static void start(struct initiator *self)
{
	if (!runs_over_ip() && !provider_is("shm"))
		skip("a device gives memory back only when its connection closes");
	self->needs_target = true;
	if (in_child(&self->target))
		be_the_target(&self->target);
	self->node = TOWARD(&self->target, .caps = FI_TAGGED | FI_RMA | FI_ATOMIC);
	hear(&self->target, &self->region, sizeof(self->region));
	/* The first large transfers set up shared memory and rails. */
	for (int round = 0; round < 3; round++) {
		begin_round(self, 8);
		end_round(self, 8);
	}
}

static void finish(struct initiator *self)
{
	tell(&self->target, &(size_t){ 0 }, sizeof(size_t));
	reap(&self->target);
}

static struct operation *post_kind(struct initiator *self, uint64_t kind, uint8_t *buf, size_t len)
{
	struct operation *operation;

	fill(buf, len, SEED);
	if (kind != FI_ATOMIC)
		return post(
			self->node, kind,
			(struct transfer){ .len = len,
					   .buf = buf,
					   .tag = kind == FI_SEND,
					   .region = &self->region,
					   .flags = kind == FI_READ ? 0 : FI_DELIVERY_COMPLETE });
	operation = new_operation(self->node);
	POST(fi_fetch_atomic(self->node->ep, buf, len / 2, NULL, buf + len / 2, NULL, 0,
			     self->region.addr, self->region.key, FI_UINT8, FI_ATOMIC_WRITE,
			     operation));
	return operation;
}

enum moment {
	TARGET_IS_STOPPED,
	TARGET_HAS_BEGUN, /* and is stopped then */
	TARGET_RUNS,
};

static void cancel_one(struct initiator *self, uint64_t kind, size_t len, enum moment moment,
		       bool unmaps)
{
	uint8_t *buf = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct operation *operation;

	CHECK(buf != MAP_FAILED);
	trying("%zu bytes, moment %d, %s", len, moment, unmaps ? "unmapped" : "overwritten");
	begin_round(self, len);
	if (moment == TARGET_IS_STOPPED)
		stop_child(&self->target);
	operation = post_kind(self, kind, buf, len);
	if (moment != TARGET_IS_STOPPED)
		usleep(next_random(&config.seed) % 1000);
	if (moment == TARGET_HAS_BEGUN)
		stop_child(&self->target);
	for (int pass = 0; pass < 4 && moment != TARGET_RUNS; pass++)
		progress();
	fi_cancel(&self->node->ep->fid, operation);
	if (outcome(operation) || (moment == TARGET_IS_STOPPED && self->needs_target))
		FAILS(operation, FI_ECANCELED);
	/* Unlike munmap(), this keeps the address from being used again. */
	if (unmaps)
		OK(mprotect(buf, len, PROT_NONE));
	else
		memset(buf, REUSED, len);
	OK(kill(self->target.pid, SIGCONT));
	end_round(self, len);
	CHECK(unmaps || is_reused(buf, len));
	OK(munmap(buf, len));
}

static bool may_access_directly(void)
{
	const char *cma = getenv("FI_SHM_CMA");

	return (provider_is("shm") || provider_is("lnx")) && !(cma && !strcmp(cma, "0"));
}

static void cancel_at_every_size(uint64_t kind)
{
	struct initiator self;

	start(&self);
	if (kind == FI_READ || kind == FI_WRITE)
		self.needs_target = !may_access_directly();
	for (size_t i = 0; i < (kind == FI_ATOMIC ? 1 : COUNT(sizes)); i++) {
		cancel_one(&self, kind, sizes[i], TARGET_IS_STOPPED, true);
		for (enum moment moment = 0; moment <= TARGET_RUNS; moment++)
			cancel_one(&self, kind, sizes[i], moment, false);
	}
	finish(&self);
}

MANUAL_TEST(cancel_a_send, RDM)
{
	cancel_at_every_size(FI_SEND);
}

MANUAL_TEST(cancel_a_write, RDM)
{
	cancel_at_every_size(FI_WRITE);
}

MANUAL_TEST(cancel_a_read, RDM)
{
	cancel_at_every_size(FI_READ);
}

MANUAL_TEST(cancel_a_read_or_write_without_direct_access, RDM)
{
	if (!may_access_directly())
		skip("the other cases have no direct access either");
	set_number("FI_SHM_CMA", 0);
	cancel_at_every_size(FI_READ);
	cancel_at_every_size(FI_WRITE);
}

MANUAL_TEST(cancel_an_atomic, RDM)
{
	cancel_at_every_size(FI_ATOMIC);
}

MANUAL_TEST(cancel_over_rails, RDM)
{
	need_two_rails();
	set_number("FI_SHM_CMA", 0);
	cancel_at_every_size(FI_SEND);
	cancel_at_every_size(FI_WRITE);
	cancel_at_every_size(FI_READ);
}

/* The target copies straight from our buffer, and may be in the middle of that. */
MANUAL_TEST(cancel_a_write_that_is_being_copied, RDM)
{
	struct initiator self;

	if (!provider_is("shm"))
		skip("only shm's target reads the initiator's memory");
	start(&self);
	for (int round = 0; round < 100; round++)
		cancel_one(&self, FI_WRITE, 2 * MIB, TARGET_RUNS, false);
	finish(&self);
}

MANUAL_TEST(close_keeps_the_target_from_reading_a_write, RDM)
{
	struct region *region;
	struct operation *write;
	struct pair p;

	if (!provider_is("shm"))
		skip("only shm's target reads the initiator's memory");
	set_number("FI_WEFT_LINGER_MS", 0);
	p = PAIR(.caps = FI_RMA);
	region = expose(p.b, LARGEST, FI_REMOTE_WRITE);
	DONE(WRITE(p.a, .len = LARGEST, .region = region, .flags = FI_DELIVERY_COMPLETE));
	p.b->paused = true;
	write = WRITE(p.a, .len = LARGEST, .region = region);
	close_node(p.a);
	memset(write->buf, REUSED, LARGEST);
	p.b->paused = false;
	idle(20);
	CHECK(!has_reused_bytes(region->buf, LARGEST));
}

MANUAL_TEST(closing_a_context_spares_the_others, RDM)
{
	struct node *node = DOMAIN(.caps = FI_TAGGED | FI_RMA), *peer;
	struct operation *sends[2][COUNT(sizes)], *reads[2];
	struct fid_ep *contexts[2];
	struct region *region;

	if (!runs_over_ip() && !provider_is("shm"))
		skip("a device gives memory back only when its connection closes");
	create_scalable(node, COUNT(contexts));
	for (int i = 0; i < 2; i++) {
		OK(fi_tx_context(node->ep, i, NULL, &contexts[i], NULL));
		own(node, &contexts[i]->fid);
		OK(fi_ep_bind(contexts[i], &node->tx_cq->fid, FI_TRANSMIT));
		OK(fi_enable(contexts[i]));
	}
	enable(node);
	peer = NODE(.caps = FI_TAGGED | FI_RMA);
	region = expose(peer, LARGEST, FI_REMOTE_READ);
	fill(region->buf, LARGEST, SEED);
	insert(node, &peer->name);
	DELIVERED(SEND(node, .len = 8, .ep = contexts[0]), RECV(peer, .len = 8));
	peer->paused = true;
	for (size_t size = 0; size < COUNT(sizes); size++) {
		for (int i = 0; i < 2; i++)
			sends[i][size] = SEND(node, .len = sizes[size], .tag = i + 1,
					      .ep = contexts[i], .flags = FI_MATCH_COMPLETE);
	}
	for (int i = 0; i < 2; i++)
		reads[i] = READ(node, .len = LARGEST, .region = region, .ep = contexts[i]);
	progress();
	close_owned(node, &contexts[0]->fid);
	memset(reads[0]->buf, REUSED, LARGEST);
	peer->paused = false;
	for (size_t size = 0; size < COUNT(sizes); size++)
		DELIVERED(sends[1][size], RECV(peer, .len = sizes[size], .tag = 2));
	BROUGHT(reads[1], LARGEST, SEED);
	CHECK(is_reused(reads[0]->buf, LARGEST));
}
