/* Remote reads and writes, and memory regions in every mode. */
#include "fixture.h"

/* The modes of API 1.4 and before. */
enum {
	MODE_BASIC = 1,
	MODE_SCALABLE = 2
};

static void write_and_read_back(struct node *node, struct region *region, size_t len,
				enum form form)
{
	struct operation *write =
		WRITE(node, .len = len, .region = region, .offset = 3, .form = form);

	DONE(write);
	BROUGHT(READ(node, .len = len, .region = region, .offset = 3, .form = form % INJECT), len,
		write->transfer.seed);
	CHECK(holds(region->buf + 3, len, write->transfer.seed));
	CHECK(untouched(region->buf, 3) && untouched(region->buf + 3 + len, GUARD));
}

TEST(rma_forms, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_RMA, .order = FI_ORDER_RAW);

	for (enum form form = PLAIN; form < FORMS; form++) {
		size_t most = form == INJECT ? p.a->info->tx_attr->inject_size : 2 * MIB;
		struct region *region = expose(p.b, most + 3, REMOTE_ACCESS);

		for (size_t len = 0; len <= most; len = next_size(len)) {
			trying("form %d, %zu bytes", form, len);
			write_and_read_back(p.a, region, len, form);
		}
	}
}

TEST(rma_to_self, RDM)
{
	struct node *a = NODE(.caps = FI_RMA);
	struct region *region = expose(a, MIB, REMOTE_ACCESS);

	insert(a, &a->name);
	for (size_t len = 8; len < MIB; len *= 100)
		write_and_read_back(a, region, len, PLAIN);
}

TEST(rma_write_with_data, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_RMA);
	struct region *region = expose(p.b, MIB, FI_REMOTE_WRITE);

	for (enum form form = PLAIN; form < FORMS; form++) {
		size_t most = form == INJECT ? p.a->info->tx_attr->inject_size : MIB;

		for (size_t len = 0; len <= most; len = len * 50 + 50) {
			struct operation *slot =
				p.b->info->mode & FI_RX_CQ_DATA ? RECV(p.b, 0) : NULL;
			struct operation *write = WRITE(p.a, .len = len, .region = region,
							.form = form, .data = len + 7);
			struct fi_cq_err_entry *entry;

			trying("form %d, %zu bytes", form, len);
			entry = slot && !outcome(slot) ? &slot->entry : &next_loose(p.b)->entry;
			EQUAL(entry->flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
			EQUAL(entry->data, len + 7);
			EQUAL(entry->len, len);
			CHECK(holds(region->buf, len, write->transfer.seed));
			DONE(write);
		}
	}
}

TEST(rma_several_targets, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_RMA);

	if (p.a->info->tx_attr->rma_iov_limit < 2)
		skip("one target per operation is the limit");
	for (size_t half = 16; half < MIB; half *= 128) {
		struct region *x = expose(p.b, half, REMOTE_ACCESS),
			      *y = expose(p.b, half, REMOTE_ACCESS);
		struct fi_rma_iov targets[] = { { x->addr, half, x->key },
						{ y->addr, half, y->key } };
		struct transfer transfer = { .len = 2 * half, .form = VECTOR };
		struct operation *write = prepare(p.a, FI_WRITE, transfer),
				 *read = prepare(p.a, FI_READ, transfer);
		struct fi_msg_rma out = { write->pieces,
					  write->descriptors,
					  write->piece_count,
					  0,
					  targets,
					  2,
					  write,
					  0 };
		struct fi_msg_rma in = {
			read->pieces, read->descriptors, read->piece_count, 0, targets, 2, read, 0
		};

		POST(fi_writemsg(p.a->ep, &out, FI_DELIVERY_COMPLETE));
		DONE(write);
		CHECK(!memcmp(x->buf, write->buf, half) &&
		      !memcmp(y->buf, write->buf + half, half));
		POST(fi_readmsg(p.a->ep, &in, 0));
		BROUGHT(read, 2 * half, write->transfer.seed);
	}
}

MANUAL_TEST(rma_delivery_means_placed, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_RMA, .tx_flags = FI_DELIVERY_COMPLETE);
	struct region *region = expose(p.b, MIB, FI_REMOTE_WRITE);

	for (size_t len = 8; len < MIB; len *= 100) {
		struct operation *write;

		p.b->paused = len > 8;
		write = WRITE(p.a, .len = len, .region = region);
		idle(2);
		CHECK(!write->done || holds(region->buf, len, write->transfer.seed));
		p.b->paused = false;
		CHECK(holds(region->buf, len, DONE(write)->transfer.seed));
	}
}

TEST(mr_modes, FRAMED)
{
	static const struct options modes[] = {
		{ .mr_mode = FI_MR_ALLOCATED },
		{ .mr_mode = FI_MR_VIRT_ADDR },
		{ .mr_mode = FI_MR_PROV_KEY },
		{ .mr_mode = FI_MR_ENDPOINT },
		{ .mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY },
		{ .mr_mode = MODE_BASIC },
		{ .mr_mode = MODE_BASIC, .version = FI_VERSION(1, 4) },
		{ .mr_mode = MODE_SCALABLE, .version = FI_VERSION(1, 4) },
	};

	for (size_t i = 0; i < COUNT(modes); i++) {
		struct options options = modes[i];
		struct pair p;

		trying("mode %#x, version %#x", options.mr_mode, options.version);
		options.caps = FI_RMA;
		p = open_pair(options, options);
		write_and_read_back(p.a, expose(p.b, 200, REMOTE_ACCESS), 100, PLAIN);
		write_and_read_back(p.a, expose(p.b, 200000, REMOTE_ACCESS), 100000, PLAIN);
	}
}

TEST(mr_keys, FRAMED)
{
	struct node *chosen = DOMAIN(.caps = FI_RMA, .mr_mode = FI_MR_ALLOCATED);
	struct node *given = DOMAIN(.caps = FI_RMA, .mr_mode = FI_MR_PROV_KEY);
	struct fid_mr *first, *second;
	char buf[8] = "";

	OK(fi_mr_reg(chosen->domain, buf, 8, FI_REMOTE_READ, 0, 1ULL << 40, 0, &first, buf));
	EQUAL(fi_mr_key(first), 1ULL << 40);
	CHECK(first->fid.context == buf);
	EQUAL(fi_mr_reg(chosen->domain, buf, 8, FI_REMOTE_READ, 0, 1ULL << 40, 0, &second, NULL),
	      -FI_ENOKEY);
	OK(fi_close(&first->fid));
	OK(fi_mr_reg(chosen->domain, buf, 8, FI_REMOTE_READ, 0, 1ULL << 40, 0, &second, NULL));
	own(chosen, &second->fid);

	OK(fi_mr_reg(given->domain, buf, 8, FI_REMOTE_READ, 0, 7, 0, &first, NULL));
	OK(fi_mr_reg(given->domain, buf, 8, FI_REMOTE_READ, 0, 7, 0, &second, NULL));
	CHECK(fi_mr_key(first) != fi_mr_key(second));
	own(given, &first->fid);
	own(given, &second->fid);
}

static uint64_t key_of_new_region(struct node *node, struct fid_domain *domain)
{
	struct fid_mr *mr;

	OK(fi_mr_reg(domain, node, 8, FI_REMOTE_READ, 0, 7, 0, &mr, NULL));
	own(node, &mr->fid);
	return fi_mr_key(mr);
}

/* With FI_MR_ALLOCATED as well, a device may choose a part of each key. */
TEST(mr_keys_are_random, FRAMED)
{
	struct node *node = DOMAIN(.caps = FI_RMA, .mr_mode = FI_MR_PROV_KEY | FI_MR_VIRT_ADDR);
	uint64_t ones = 0, zeros = 0;

	for (int i = 0; i < 64; i++) {
		uint64_t key = key_of_new_region(node, node->domain);

		ones |= key;
		zeros |= ~key;
	}
	CHECK(ones == UINT64_MAX && zeros == UINT64_MAX);
}

TEST(mr_keys_of_one_byte_are_all_used, FRAMED)
{
	struct node *node = DOMAIN(.caps = FI_RMA);
	bool taken[256] = { false };
	struct fid_domain *domain;
	struct fid_mr *mr;

	node->info->domain_attr->mr_key_size = 1;
	OK(fi_domain(node->fabric, node->info, &domain, NULL));
	own(node, &domain->fid);
	for (size_t i = 1; i < COUNT(taken); i++) {
		uint64_t key = key_of_new_region(node, domain);

		CHECK(key && key < COUNT(taken) && !taken[key]);
		taken[key] = true;
	}
	EQUAL(fi_mr_reg(domain, node, 8, FI_REMOTE_READ, 0, 7, 0, &mr, NULL), -FI_ENOKEY);
}

TEST(mr_many, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_RMA);
	struct region *regions[600];

	for (size_t i = 0; i < COUNT(regions); i++)
		fill((regions[i] = expose(p.b, 8, FI_REMOTE_READ))->buf, 8, i);
	for (size_t i = 0; i < COUNT(regions); i += 2)
		close_owned(p.b, &regions[i]->mr->fid);
	for (size_t i = 1; i < COUNT(regions); i += 14)
		BROUGHT(READ(p.a, .len = 8, .region = regions[i]), 8, i);
}

TEST(mr_raw_key, FRAMED)
{
	struct pair p = PAIR(.caps = FI_RMA, .mr_mode = FI_MR_RAW);
	struct region *region = expose(p.b, 200, REMOTE_ACCESS);
	uint8_t raw[256];
	size_t size = 0;
	uint64_t base;

	EQUAL(fi_mr_raw_attr(region->mr, &base, raw, &size, 0), -FI_ETOOSMALL);
	CHECK(size > 0 && size <= sizeof(raw));
	OK(fi_mr_raw_attr(region->mr, &base, raw, &size, 0));
	OK(fi_mr_map_raw(p.a->domain, base, raw, size, &region->key, 0));
	write_and_read_back(p.a, region, 100, PLAIN);
	OK(fi_mr_unmap_key(p.a->domain, region->key));
}

TEST(mr_of_several_buffers, FRAMED)
{
	struct pair p = PAIR(.caps = FI_RMA, .mr_mode = FI_MR_ALLOCATED);
	struct iovec parts[] = { { guarded(100), 100 }, { guarded(90000), 90000 } };
	struct fi_mr_attr attr = { .mr_iov = parts, .iov_count = 2, .access = REMOTE_ACCESS };
	struct region region = { 0 };
	struct operation *write;

	if (p.b->info->domain_attr->mr_iov_limit < 2)
		skip("a region has one buffer");
	OK(fi_mr_regattr(p.b->domain, &attr, 0, &region.mr));
	own(p.b, &region.mr->fid);
	write = DONE(WRITE(p.a, .len = 90050, .offset = 50, .region = &region));
	BROUGHT(READ(p.a, .len = 90050, .offset = 50, .region = &region), 90050,
		write->transfer.seed);
	CHECK(!memcmp((char *)parts[0].iov_base + 50, write->buf, 50));
	CHECK(!memcmp(parts[1].iov_base, write->buf + 50, 90000));
	CHECK(untouched((char *)parts[0].iov_base + 100, GUARD));
}

TEST(mr_bound_to_an_endpoint, FRAMED)
{
	struct pair p = PAIR(.caps = FI_RMA, .mr_mode = FI_MR_ENDPOINT);
	struct region region = { .buf = guarded(200), .key = 9 };

	OK(fi_mr_reg(p.b->domain, region.buf, 200, REMOTE_ACCESS, 0, region.key, 0, &region.mr,
		     NULL));
	own(p.b, &region.mr->fid);
	FAILS(READ(p.a, .len = 8, .region = &region), FI_EACCES);
	OK(fi_mr_bind(region.mr, &p.b->ep->fid, 0));
	OK(fi_mr_enable(region.mr));
	write_and_read_back(p.a, &region, 100, PLAIN);
}

TEST(mr_counts_remote_writes, FRAMED)
{
	struct pair p = PAIR(.caps = FI_RMA | FI_RMA_EVENT, .mr_mode = FI_MR_RMA_EVENT);
	struct region region = { .buf = guarded(200), .key = 9 };
	struct fid_cntr *counter = open_counter(p.b);

	OK(fi_mr_reg(p.b->domain, region.buf, 200, REMOTE_ACCESS, 0, region.key, FI_RMA_EVENT,
		     &region.mr, NULL));
	own(p.b, &region.mr->fid);
	OK(fi_mr_bind(region.mr, &counter->fid, FI_REMOTE_WRITE));
	OK(fi_mr_enable(region.mr));
	write_and_read_back(p.a, expose(p.b, 200, REMOTE_ACCESS), 100, PLAIN);
	write_and_read_back(p.a, &region, 100, PLAIN);
	/* The target counts a direct write later, in one of its own passes. */
	AWAIT(fi_cntr_read(counter));
	EXCHANGE(p.a, p.b, .len = 8);
	EQUAL(fi_cntr_read(counter), 1);
	EQUAL(fi_close(&counter->fid), -FI_EBUSY);
}
