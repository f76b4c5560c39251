/* Posts the fixture's transfers in every call form, and checks their completions and data. */
#include "device_memory.h"

#define COMPLETION_KINDS                                                                           \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE)

static uint64_t unique_number(void)
{
	static _Atomic uint64_t last = 1 << 20;

	return atomic_fetch_add_explicit(&last, 1, memory_order_relaxed);
}

static uint64_t pattern_word(uint64_t seed, size_t offset)
{
	return (seed + 1) * 0x9e3779b97f4a7c15ULL + offset * 0x0123456789abcdefULL;
}

void fill(void *buf, size_t len, uint64_t seed)
{
	size_t whole = len & ~(size_t)7;
	uint64_t word;

	for (size_t at = 0; at < whole; at += 8) {
		word = pattern_word(seed, at);
		memcpy((char *)buf + at, &word, 8);
	}
	word = pattern_word(seed, whole);
	memcpy((char *)buf + whole, &word, len - whole);
}

bool holds(const void *buf, size_t len, uint64_t seed)
{
	size_t whole = len & ~(size_t)7;
	uint64_t word;

	for (size_t at = 0; at < whole; at += 8) {
		memcpy(&word, (const char *)buf + at, 8);
		if (word != pattern_word(seed, at))
			return false;
	}
	word = pattern_word(seed, whole);
	return !memcmp((const char *)buf + whole, &word, len - whole);
}

uint8_t *guarded(size_t len)
{
	return memset(allocate_buffer(len + GUARD), UNTOUCHED, len + GUARD);
}

bool untouched(const void *buf, size_t len)
{
	const uint8_t *bytes = buf;

	return !len || (bytes[0] == UNTOUCHED && !memcmp(bytes, bytes + 1, len - 1));
}

size_t next_size(size_t size)
{
	static const size_t sizes[] = { 1,    8,    40,	   41,	  255,	 1000,	 4095,	 4096,
					4097, 8193, 16385, 65536, 65537, 262145, 1048579 };

	for (size_t i = 0; i < COUNT(sizes); i++)
		if (sizes[i] > size)
			return sizes[i];
	return SIZE_MAX;
}

size_t largest_message(const struct node *node)
{
	size_t limit = node->info->ep_attr->max_msg_size;

	return limit < 64 * MIB ? limit : 64 * MIB;
}

uint64_t last_tag(const struct node *node)
{
	return node->info->caps & FI_TAGGED ? 1 : 0;
}

static struct fid_mr *register_buffer(struct node *node, const void *buf, size_t len,
				      uint64_t access)
{
	struct fi_mr_attr attr = { .mr_iov = &(struct iovec){ (void *)buf, len },
				   .iov_count = 1,
				   .access = access,
				   .requested_key = unique_number(),
				   .iface = OVERRIDE_KIND,
				   .device.ze = OVERRIDE_DEVICE };
	struct fid_mr *mr;

	if (device_descriptor(node, buf))
		OK(fi_mr_regattr(node->domain, &attr, 0, &mr));
	else
		OK(fi_mr_reg(node->domain, buf, len, access, 0, attr.requested_key, 0, &mr, NULL));
	own(node, &mr->fid);
	if (node->info->domain_attr->mr_mode & FI_MR_ENDPOINT) {
		OK(fi_mr_bind(mr, &node->ep->fid, 0));
		OK(fi_mr_enable(mr));
	}
	return mr;
}

struct region *expose(struct node *node, size_t len, uint64_t access)
{
	struct region *region = allocate(sizeof(*region));

	region->len = len;
	region->buf = guarded(len);
	region->mr = register_buffer(node, on_device(node, region->buf), len, access);
	region->key = fi_mr_key(region->mr);
	/* Bit 0 is the basic mode of API 1.4 and before. */
	if (node->info->domain_attr->mr_mode & (FI_MR_VIRT_ADDR | 1))
		region->addr = (uintptr_t)on_device(node, region->buf);
	return region;
}

void *descriptor(struct node *node, const void *buf, size_t len)
{
	if (!len || !(node->info->domain_attr->mr_mode & FI_MR_LOCAL))
		return device_descriptor(node, buf);
	return fi_mr_desc(register_buffer(node, buf, len, FI_SEND | FI_RECV | FI_READ | FI_WRITE));
}

struct operation *new_operation(struct node *node)
{
	struct operation *operation = allocate(sizeof(*operation));

	operation->node = node;
	return operation;
}

/* Uneven pieces, of which the second is empty when there are four. */
static void scatter(struct operation *operation, size_t count)
{
	size_t len = operation->transfer.len, at = 0;

	operation->piece_count = count;
	for (size_t i = 0; i < count; i++) {
		size_t piece = i + 1 == count	      ? len - at
			       : i == 1 && count == 4 ? 0
						      : (len - at) / 3;

		operation->pieces[i].iov_base = memcpy(guarded(piece), operation->buf + at, piece);
		operation->pieces[i].iov_len = piece;
		at += piece;
	}
}

static void gather(struct operation *operation)
{
	uint8_t *at = operation->buf;

	for (size_t i = 0; i < operation->piece_count; i++) {
		const struct iovec *piece = &operation->pieces[i];

		CHECK(untouched((uint8_t *)piece->iov_base + piece->iov_len, GUARD));
		at = mempcpy(at, piece->iov_base, piece->iov_len);
	}
}

static bool scattered(const struct operation *operation)
{
	return operation->transfer.form == VECTOR || operation->transfer.form == MESSAGE;
}

struct operation *prepare(struct node *node, uint64_t kind, struct transfer transfer)
{
	struct operation *operation = transfer.reuse ? transfer.reuse : new_operation(node);
	size_t limit =
		kind == FI_RECV ? node->info->rx_attr->iov_limit : node->info->tx_attr->iov_limit;

	if (!transfer.ep)
		transfer.ep = node->ep;
	if (!transfer.seed)
		transfer.seed = unique_number();
	if (kind == FI_RECV && !transfer.directed)
		transfer.peer = FI_ADDR_UNSPEC;
	if (transfer.trigger) {
		transfer.flags |= FI_TRIGGER;
		operation->context.triggered.event_type = FI_TRIGGER_THRESHOLD;
		operation->context.triggered.trigger.threshold.cntr = transfer.trigger;
		operation->context.triggered.trigger.threshold.threshold = transfer.threshold;
	}
	operation->transfer = transfer;
	operation->done = false;
	operation->inbound = kind == FI_RECV || kind == FI_READ;
	if (kind == FI_READ || kind == FI_WRITE)
		operation->kind = kind | FI_RMA;
	else
		operation->kind = kind | (transfer.tag || transfer.ignore ? FI_TAGGED : FI_MSG);
	operation->buf = transfer.buf ? transfer.buf : guarded(transfer.len);
	if (!transfer.buf && !operation->inbound)
		fill(operation->buf, transfer.len, transfer.seed);
	operation->pieces[0] = (struct iovec){ operation->buf, transfer.len };
	operation->piece_count = 1;
	if (scattered(operation))
		scatter(operation, limit < MAX_PIECES ? limit : MAX_PIECES);
	for (size_t i = 0; i < operation->piece_count; i++) {
		struct iovec *posted = &operation->posted[i];

		/* Vectors mix kinds. An inject has no descriptor, which the override needs. */
		*posted = operation->pieces[i];
		if (i != 2 && !(transfer.form == INJECT && config.memory == OVERRIDE_MEMORY))
			posted->iov_base = on_device(node, posted->iov_base);
		if (transfer.form != INJECT)
			operation->descriptors[i] =
				descriptor(node, posted->iov_base, posted->iov_len);
	}
	return operation;
}

/* There is no vector call with CQ data, so that combination takes the msg call too. */
static bool uses_msg_call(const struct transfer *t)
{
	return t->form == MESSAGE || t->flags || (t->form == VECTOR && t->data);
}

static uint64_t call_flags(const struct transfer *t)
{
	return t->flags | (t->data ? FI_REMOTE_CQ_DATA : 0);
}

static ssize_t post_untagged(struct operation *op, const struct transfer *t, struct iovec *iov)
{
	struct fi_msg msg = { iov, op->descriptors, op->piece_count, t->peer, op, t->data };
	void *desc = op->descriptors[0];

	if (uses_msg_call(t))
		return (op->inbound ? fi_recvmsg : fi_sendmsg)(t->ep, &msg, call_flags(t));
	if (t->form == VECTOR)
		return (op->inbound ? fi_recvv : fi_sendv)(t->ep, iov, msg.desc, msg.iov_count,
							   t->peer, op);
	if (op->inbound)
		return fi_recv(t->ep, iov->iov_base, t->len, desc, t->peer, op);
	if (t->form == INJECT)
		return t->data ? fi_injectdata(t->ep, iov->iov_base, t->len, t->data, t->peer)
			       : fi_inject(t->ep, iov->iov_base, t->len, t->peer);
	return t->data ? fi_senddata(t->ep, iov->iov_base, t->len, desc, t->data, t->peer, op)
		       : fi_send(t->ep, iov->iov_base, t->len, desc, t->peer, op);
}

static ssize_t post_tagged(struct operation *op, const struct transfer *t, struct iovec *iov)
{
	struct fi_msg_tagged msg = { iov,     op->descriptors, op->piece_count,
				     t->peer, t->tag,	       t->ignore,
				     op,      t->data };
	void *desc = op->descriptors[0];

	if (uses_msg_call(t))
		return (op->inbound ? fi_trecvmsg : fi_tsendmsg)(t->ep, &msg, call_flags(t));
	if (op->inbound && t->form == VECTOR)
		return fi_trecvv(t->ep, iov, msg.desc, msg.iov_count, t->peer, t->tag, t->ignore,
				 op);
	if (op->inbound)
		return fi_trecv(t->ep, iov->iov_base, t->len, desc, t->peer, t->tag, t->ignore, op);
	if (t->form == VECTOR)
		return fi_tsendv(t->ep, iov, msg.desc, msg.iov_count, t->peer, t->tag, op);
	if (t->form == INJECT)
		return t->data ? fi_tinjectdata(t->ep, iov->iov_base, t->len, t->data, t->peer,
						t->tag)
			       : fi_tinject(t->ep, iov->iov_base, t->len, t->peer, t->tag);
	return t->data ? fi_tsenddata(t->ep, iov->iov_base, t->len, desc, t->data, t->peer, t->tag,
				      op)
		       : fi_tsend(t->ep, iov->iov_base, t->len, desc, t->peer, t->tag, op);
}

static ssize_t post_rma(struct operation *op, const struct transfer *t, struct iovec *iov)
{
	uint64_t addr = t->region->addr + t->offset, key = t->region->key;
	struct fi_rma_iov target = { addr, t->len, key };
	struct fi_msg_rma msg = { iov, op->descriptors, op->piece_count, t->peer, &target, 1,
				  op,  t->data };
	void *desc = op->descriptors[0];

	if (uses_msg_call(t))
		return (op->inbound ? fi_readmsg : fi_writemsg)(t->ep, &msg, call_flags(t));
	if (t->form == VECTOR)
		return (op->inbound ? fi_readv : fi_writev)(t->ep, iov, msg.desc, msg.iov_count,
							    t->peer, addr, key, op);
	if (op->inbound)
		return fi_read(t->ep, iov->iov_base, t->len, desc, t->peer, addr, key, op);
	if (t->form == INJECT && t->data)
		return fi_inject_writedata(t->ep, iov->iov_base, t->len, t->data, t->peer, addr,
					   key);
	if (t->form == INJECT)
		return fi_inject_write(t->ep, iov->iov_base, t->len, t->peer, addr, key);
	return t->data ? fi_writedata(t->ep, iov->iov_base, t->len, desc, t->data, t->peer, addr,
				      key, op)
		       : fi_write(t->ep, iov->iov_base, t->len, desc, t->peer, addr, key, op);
}

/* Whatever the caller may reuse once the call returns is overwritten at once. */
ssize_t try_post(struct operation *operation)
{
	const struct transfer *transfer = &operation->transfer;
	bool injected = transfer->form == INJECT || (transfer->flags & FI_INJECT);
	struct iovec iov[MAX_PIECES];
	ssize_t status;

	memcpy(iov, operation->posted, sizeof(iov));
	if (operation->kind & FI_RMA)
		status = post_rma(operation, transfer, iov);
	else if (operation->kind & FI_TAGGED)
		status = post_tagged(operation, transfer, iov);
	else
		status = post_untagged(operation, transfer, iov);
	explicit_bzero(iov, sizeof(iov));
	if (status || !injected || transfer->buf)
		return status;
	for (size_t i = 0; i < operation->piece_count; i++)
		memset(operation->pieces[i].iov_base, 0, operation->pieces[i].iov_len);
	return 0;
}

struct operation *post(struct node *node, uint64_t kind, struct transfer transfer)
{
	struct operation *operation = prepare(node, kind, transfer);

	POST(try_post(operation));
	return operation;
}

void file_completion(struct node *node, const struct fi_cq_err_entry *entry, fi_addr_t source)
{
	struct operation *operation = entry->op_context;

	if (!operation || (operation->transfer.flags & FI_MULTI_RECV)) {
		struct completion *completion = allocate(sizeof(*completion));

		*completion = (struct completion){ *entry, source, NULL };
		completion->entry.buf = on_host(entry->buf);
		*node->loose_end = completion;
		node->loose_end = &completion->next;
		return;
	}
	if (operation->done)
		FAIL("an operation completed twice: flags %#llx, error %d",
		     (unsigned long long)entry->flags, entry->err);
	if (operation->inbound && scattered(operation))
		gather(operation);
	operation->entry = *entry;
	operation->entry.buf = on_host(entry->buf);
	operation->source = source;
	operation->done = true;
}

struct completion *next_loose(struct node *node)
{
	struct completion *completion;

	AWAIT(node->loose);
	completion = node->loose;
	node->loose = completion->next;
	if (!node->loose)
		node->loose_end = &node->loose;
	return completion;
}

int outcome(struct operation *operation)
{
	const struct transfer *transfer = &operation->transfer;
	int64_t deadline = deadline_in(PATIENCE_MS);

	if (transfer->form == INJECT)
		return 0;
	while (!operation->done)
		if (!keep_waiting(&deadline))
			FAIL("no completion for [%s] of %zu bytes",
			     fi_tostr(&operation->kind, FI_TYPE_CQ_EVENT_FLAGS), transfer->len);
	if (operation->inbound && !transfer->buf)
		CHECK(untouched(operation->buf + transfer->len, GUARD));
	return operation->entry.err;
}

static bool reports(const struct operation *operation, enum fi_cq_format format)
{
	return !operation->node->options.format || operation->node->options.format >= format;
}

struct operation *expect_done(struct operation *operation)
{
	if (outcome(operation))
		FAIL("[%s] of %zu bytes failed: %s",
		     fi_tostr(&operation->kind, FI_TYPE_CQ_EVENT_FLAGS), operation->transfer.len,
		     fi_strerror(operation->entry.err));
	if (operation->kind && operation->done && reports(operation, FI_CQ_FORMAT_MSG))
		EQUAL(operation->entry.flags & COMPLETION_KINDS, operation->kind);
	return operation;
}

struct operation *expect_data(struct operation *operation, size_t len, uint64_t seed)
{
	expect_done(operation);
	if ((operation->kind & FI_RECV) && reports(operation, FI_CQ_FORMAT_MSG))
		EQUAL(operation->entry.len, len);
	CHECK(holds(operation->buf, len, seed));
	if (!operation->transfer.buf)
		CHECK(untouched(operation->buf + len, operation->transfer.len - len));
	return operation;
}

struct operation *expect_delivered(struct operation *send, struct operation *receive)
{
	const struct transfer *sent = &send->transfer;

	expect_data(receive, sent->len, sent->seed);
	expect_done(send);
	if (reports(receive, FI_CQ_FORMAT_DATA))
		EQUAL(receive->entry.flags & FI_REMOTE_CQ_DATA, sent->data ? FI_REMOTE_CQ_DATA : 0);
	if (sent->data && reports(receive, FI_CQ_FORMAT_DATA))
		EQUAL(receive->entry.data, sent->data);
	if (sent->tag && reports(receive, FI_CQ_FORMAT_TAGGED))
		EQUAL(receive->entry.tag, sent->tag);
	return receive;
}

void expect_exchange(struct node *from, struct node *to, struct transfer transfer)
{
	struct operation *receive =
		post(to, FI_RECV, (struct transfer){ .len = transfer.len, .tag = transfer.tag });

	expect_delivered(post(from, FI_SEND, transfer), receive);
}

/* Messages keep their order, so a marker arrives behind the rest. */
void let_arrive(struct node *from, struct node *to)
{
	if (last_tag(to))
		expect_exchange(from, to, (struct transfer){ .tag = 0x6d61726b6572 });
	else
		idle(2);
}
