/*
 * What is particular to device memory. These cases go through the override, unless the whole suite
 * is running on CUDA. Most pair a node that has device memory with one that has never heard of it.
 */
#include <dlfcn.h>
#include <sys/mman.h>

#include <rdma/providers/fi_log.h>

#include "../cuda/gpu.h"
#include "device_memory.h"

#define CAPS (FI_TAGGED | FI_RMA | FI_ATOMIC)
#define CHUNK (256 * KIB)
#define POOL (8 * MIB)

/* Copied whole, eager in pieces, and by rendezvous; and on both sides of each size of a copy. */
static const size_t sizes[] = { 1,	   4097,  32 * KIB,  32 * KIB + 1,
				CHUNK - 1, CHUNK, CHUNK + 1, 5 * CHUNK + 3 };

struct sides {
	struct node *device, *host;
};

static void need_device(void)
{
	if (config.memory == HOST_MEMORY)
		config.memory = OVERRIDE_MEMORY;
}

static void need_cuda(void)
{
	if (config.memory != CUDA_MEMORY)
		skip("needs -m cuda");
}

static struct sides open_sides(void)
{
	struct pair p;

	need_device();
	p = open_pair((struct options){ .caps = CAPS },
		      (struct options){ .caps = CAPS, .host_only = true });
	CHECK(p.a->has_device && !(p.b->info->caps & FI_HMEM));
	return (struct sides){ p.a, p.b };
}

static void exchange_every_way(struct node *from, struct node *to, const struct region *region,
			       size_t len, enum form form)
{
	struct operation *receive = RECV(to, .len = len, .tag = 1, .form = form), *send, *write;

	trying("%zu bytes in form %d", len, form);
	DELIVERED(SEND(from, .len = len, .tag = 1, .form = form), receive);
	send = SEND(from, .len = len, .tag = 2, .form = form);
	let_arrive(from, to);
	DELIVERED(send, RECV(to, .len = len, .tag = 2, .form = form));
	write = DONE(WRITE(from, .len = len, .region = region, .form = form));
	CHECK(holds(region->buf, len, write->transfer.seed));
	BROUGHT(READ(from, .len = len, .region = region, .form = form), len, write->transfer.seed);
}

TEST(device_and_host_meet_at_every_size, FRAMED)
{
	struct sides s = open_sides();
	struct region *on_device = expose(s.device, 6 * CHUNK, REMOTE_ACCESS);
	struct region *on_host = expose(s.host, 6 * CHUNK, REMOTE_ACCESS);

	for (size_t i = 0; i < COUNT(sizes); i++) {
		exchange_every_way(s.device, s.host, on_host, sizes[i], i % 2 ? VECTOR : PLAIN);
		exchange_every_way(s.host, s.device, on_device, sizes[i], i % 2 ? VECTOR : PLAIN);
	}
}

/* This is what keeps the rest of the suite from passing on host buffers. */
TEST(device_buffers_are_what_the_fixture_posts, FRAMED)
{
	struct sides s = open_sides();
	struct region *region = expose(s.device, 8, REMOTE_ACCESS);
	int64_t before = device_copies();

	EXCHANGE(s.device, s.host, .len = 8);
	EXCHANGE(s.host, s.device, .len = 8);
	DONE(WRITE(s.host, .len = 8, .region = region));
	DONE(READ(s.host, .len = 8, .region = region));
	EQUAL(device_copies() - before, 4);
}

TEST(device_receive_is_truncated, FRAMED)
{
	struct sides s = open_sides();

	for (size_t i = 0; i < COUNT(sizes); i++) {
		struct operation *receive = RECV(s.device, .len = sizes[i]);
		struct operation *send = SEND(s.host, .len = sizes[i] + 40 * KIB);

		trying("%zu bytes", sizes[i]);
		FAILS(receive, FI_ETRUNC);
		EQUAL(receive->entry.olen, 40 * KIB);
		CHECK(holds(receive->buf, sizes[i], DONE(send)->transfer.seed));
	}
}

TEST(device_receive_takes_over_a_message_that_is_arriving, FRAMED)
{
	struct sides s;

	set_number("FI_WEFT_EAGER_SIZE", 8 * MIB);
	s = open_sides();
	EXCHANGE(s.host, s.device, .len = 8);
	for (int passes = 1; passes <= 4; passes++) {
		struct operation *send = SEND(s.host, .len = 5 * MIB + 1);

		for (int i = 0; i < passes; i++)
			progress();
		DELIVERED(send, RECV(s.device, .len = 5 * MIB + 1));
	}
}

static void expect_reason(struct operation *operation, const char *reason)
{
	const struct fi_cq_err_entry *entry = &operation->entry;
	char text[512];

	CHECK(outcome(operation));
	fi_cq_strerror(operation->node->tx_cq, entry->prov_errno, entry->err_data, text,
		       sizeof(text));
	if (!strstr(text, reason))
		FAIL("the error says \"%s\", and not \"%s\"", text, reason);
}

/* Which copy of a payload fails. The last two are in the middle and at the end of a long one. */
static const struct failure {
	size_t len;
	int after;
	bool late;
} failures[] = { { 8, 0, false },	{ 8, 0, true },		 { 40 * KIB, 0, false },
		 { 40 * KIB, 0, true }, { 4 * CHUNK, 1, false }, { 4 * CHUNK, 3, true } };

static const char *arrange(const struct failure *failure)
{
	trying("copy %d of %zu bytes%s", failure->after, failure->len,
	       failure->late ? ", late" : "");
	return fail_a_copy(failure->after, failure->late);
}

TEST(device_copy_that_fails_ends_a_send, FRAMED)
{
	struct sides s = open_sides();

	for (const struct failure *f = failures; f < failures + COUNT(failures); f++) {
		struct operation *receive = RECV(s.host, .len = f->len, .tag = 1);
		const char *reason = arrange(f);

		expect_reason(SEND(s.device, .len = f->len, .tag = 1), reason);
		/* Of a short message the peer has heard nothing, so its receive takes the next. */
		if (f->len == 8)
			DELIVERED(SEND(s.device, .len = 8, .tag = 1), receive);
		else
			expect_reason(receive, reason);
		EXCHANGE(s.device, s.host, .len = f->len);
	}
}

MANUAL_TEST(device_copy_that_fails_ends_a_receive, FRAMED)
{
	struct sides s = open_sides();

	for (const struct failure *f = failures; f < failures + COUNT(failures); f++) {
		struct operation *receive = RECV(s.device, .len = f->len, .tag = 1), *send;
		const char *reason = arrange(f);

		DONE(SEND(s.host, .len = f->len, .tag = 1));
		expect_reason(receive, reason);

		/* A message that has been waiting whole takes only one copy. */
		send = SEND(s.host, .len = f->len, .tag = 1);
		let_arrive(s.host, s.device);
		fail_a_copy(0, f->late);
		expect_reason(RECV(s.device, .len = f->len, .tag = 1), reason);
		DONE(send);
		EXCHANGE(s.host, s.device, .len = f->len);
	}
}

static void fail_accesses(struct node *initiator, struct node *target)
{
	struct region *region = expose(target, 4 * CHUNK, REMOTE_ACCESS);

	for (size_t i = 0; i < 2 * COUNT(failures); i++) {
		const struct failure *f = &failures[i / 2];
		struct transfer transfer = { .len = f->len, .region = region };
		const char *reason = arrange(f);
		uint64_t seed;

		expect_reason(post(initiator, i % 2 ? FI_READ : FI_WRITE, transfer), reason);
		seed = DONE(post(initiator, FI_WRITE, transfer))->transfer.seed;
		BROUGHT(post(initiator, FI_READ, transfer), f->len, seed);
	}
}

TEST(device_copy_that_fails_ends_an_access_on_either_side, FRAMED)
{
	struct sides s = open_sides();

	fail_accesses(s.device, s.host);
	fail_accesses(s.host, s.device);
}

static struct operation *fetch_and_add(struct node *node, const struct region *region)
{
	void *operand = on_device(node, guarded(8)), *result = on_device(node, guarded(8));
	struct operation *operation = new_operation(node);

	POST(fi_fetch_atomic(node->ep, operand, 1, descriptor(node, operand, 8), result,
			     descriptor(node, result, 8), 0, region->addr, region->key, FI_UINT64,
			     FI_SUM, operation));
	return operation;
}

/* Each side makes two copies: the operand and the result, or the target's old and new value. */
TEST(device_copy_that_fails_ends_an_atomic_on_either_side, FRAMED)
{
	struct sides s = open_sides();
	struct region *on_device = expose(s.device, 8, REMOTE_ACCESS);
	struct region *on_host = expose(s.host, 8, REMOTE_ACCESS);

	for (int after = 0; after < 2; after++) {
		const char *reason = fail_a_copy(after, false);

		expect_reason(fetch_and_add(s.device, on_host), reason);
		fail_a_copy(after, false);
		expect_reason(fetch_and_add(s.host, on_device), reason);
		CHECK(untouched(on_device->buf, 8));
	}
	DONE(fetch_and_add(s.host, on_device));
	CHECK(!untouched(on_device->buf, 8));
}

TEST(device_copy_that_fails_refuses_an_inject, FRAMED)
{
	struct sides s;
	const char *reason;

	need_cuda();
	capture_log();
	s = open_sides();
	EXCHANGE(s.device, s.host, .len = 8, .form = INJECT);
	reason = fail_a_copy(0, false);
	EQUAL(TRY(s.device, FI_SEND, .len = 8, .form = INJECT), -FI_EIO);
	CHECK(strstr(warnings, reason));
	EXCHANGE(s.device, s.host, .len = 8, .form = INJECT);
}

static ssize_t copy_half(void *to, size_t size, enum fi_hmem_iface kind, uint64_t device,
			 const struct iovec *iov, size_t count, uint64_t offset)
{
	return override_ops.copy_from_hmem_iov(to, size / 2, kind, device, iov, count, offset);
}

static int set_override(struct node *node, struct fi_hmem_override_ops ops)
{
	return fi_set_ops(&node->domain->fid, FI_SET_OPS_HMEM_OVERRIDE, 0, &ops, NULL);
}

TEST(device_override_is_checked, FRAMED)
{
	struct fi_hmem_override_ops ops = override_ops;
	struct node *late;
	struct sides s;

	config.memory = OVERRIDE_MEMORY;
	OK(setenv("FI_HMEM", "system", 1));
	s = open_sides();
	EQUAL(fi_set_ops(&s.device->domain->fid, "other", 0, &ops, NULL), -FI_ENOSYS);
	ops.size--;
	EQUAL(set_override(s.device, ops), -FI_EINVAL);
	ops.size++;
	ops.copy_from_hmem_iov = NULL;
	EQUAL(set_override(s.device, ops), -FI_EINVAL);
	ops.copy_from_hmem_iov = copy_half;
	OK(set_override(s.device, ops));
	expect_reason(SEND(s.device, .len = 8), "returned 4 for 8 bytes");

	late = NODE(.caps = FI_HMEM, .host_only = true);
	EQUAL(set_override(late, override_ops), -FI_EOPBADSTATE);
}

static int try_register(struct node *node, struct fi_mr_attr attr, uint64_t flags,
			struct region *region)
{
	static uint64_t key;
	struct fid_mr *mr;
	int status;

	attr.iov_count += !attr.iov_count;
	attr.access = FI_SEND | FI_RECV | FI_READ | FI_WRITE | REMOTE_ACCESS;
	attr.requested_key = ++key;
	status = fi_mr_regattr(node->domain, &attr, flags, &mr);
	if (!status)
		own(node, &mr->fid);
	if (!status && region)
		*region = (struct region){ .mr = mr, .key = fi_mr_key(mr), .addr = region->addr };
	return status;
}

static int try_kind(struct node *node, void *buf, enum fi_hmem_iface kind, uint64_t flags)
{
	return try_register(
		node, (struct fi_mr_attr){ .mr_iov = &(struct iovec){ buf, 8 }, .iface = kind },
		flags, NULL);
}

TEST(device_memory_that_cannot_be_copied_is_refused, FRAMED)
{
	struct node *node, *plain;
	void *buf = allocate(8);

	OK(setenv("FI_HMEM", " System ,ze\r", 1));
	capture_log();
	node = DOMAIN(.caps = FI_HMEM, .host_only = true);
	for (enum fi_hmem_iface kind = FI_HMEM_CUDA; kind <= FI_HMEM_SYNAPSEAI; kind++) {
		EQUAL(try_kind(node, buf, kind, 0), -FI_ENOSYS);
		OK(try_kind(node, buf, kind, FI_HMEM_HOST_ALLOC));
	}
	CHECK(strstr(warnings, "no runtime for rocr") && !strstr(warnings, "cannot read"));
	CHECK(strstr(warnings, "FI_HMEM leaves out cuda"));
	OK(set_override(node, override_ops));
	for (enum fi_hmem_iface kind = FI_HMEM_CUDA; kind <= FI_HMEM_SYNAPSEAI; kind++)
		OK(try_kind(node, buf, kind, FI_HMEM_DEVICE_ONLY));
	EQUAL(try_kind(node, buf, FI_HMEM_SYNAPSEAI + 1, 0), -FI_EINVAL);
	EQUAL(try_kind(node, NULL, FI_HMEM_ZE, 0), -FI_EINVAL);

	/* Without FI_HMEM the kind is not read, and no endpoint can have that capability. */
	plain = DOMAIN(.host_only = true);
	OK(try_kind(plain, buf, FI_HMEM_ROCR, 0));
	EQUAL(try_kind(plain, buf, FI_HMEM_ROCR, FI_HMEM_DEVICE_ONLY), -FI_EBADFLAGS);
	EQUAL(try_kind(plain, buf, FI_HMEM_ROCR, FI_MR_DMABUF), -FI_EBADFLAGS);
	EQUAL(fi_endpoint(plain->domain, node->info, &(struct fid_ep *){ 0 }, NULL), -FI_EINVAL);
}

TEST(device_dmabuf_is_reached_through_its_address, FRAMED)
{
	struct sides s = open_sides();
	uint8_t *buf = guarded(2 * KIB);
	struct fi_mr_dmabuf dmabuf = { memfd_create("no dmabuf", 0), KIB, KIB, NULL };
	struct fi_mr_attr attr = { .dmabuf = &dmabuf,
				   .iface = config.memory == CUDA_MEMORY ? FI_HMEM_CUDA
									 : OVERRIDE_KIND };
	struct region region = { 0 };
	uint64_t seed;

	attr.device.ze = config.memory == CUDA_MEMORY ? 0 : OVERRIDE_DEVICE;
	EQUAL(try_register(s.device, attr, FI_MR_DMABUF, NULL), -FI_EINVAL);
	dmabuf.base_addr = on_device(s.device, buf);
	if (s.device->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR)
		region.addr = (uintptr_t)dmabuf.base_addr + KIB;
	OK(try_register(s.device, attr, FI_MR_DMABUF, &region));
	OK(close(dmabuf.fd));
	seed = DONE(WRITE(s.host, .len = KIB, .region = &region))->transfer.seed;
	CHECK(untouched(buf, KIB) && holds(buf + KIB, KIB, seed));
	FAILS(WRITE(s.host, .len = 1, .region = &region, .offset = KIB), FI_EACCES);
}

static int set_p2p(struct fid_ep *ep, int mode)
{
	return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &mode, sizeof(mode));
}

static int permit_cuda(struct fid_ep *ep, bool permitted)
{
	return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_CUDA_API_PERMITTED, &permitted,
			 sizeof(permitted));
}

TEST(device_options, FRAMED)
{
	struct node *node, *plain = DOMAIN(.host_only = true);
	struct fid_ep *ep = create_endpoint(plain, plain->info);
	int mode = -1;

	EQUAL(set_p2p(ep, FI_HMEM_P2P_ENABLED), -FI_ENOPROTOOPT);
	EQUAL(permit_cuda(ep, false), -FI_ENOPROTOOPT);

	if (config.memory != CUDA_MEMORY)
		OK(setenv("FI_HMEM", "system", 1));
	node = DOMAIN(.caps = FI_HMEM, .host_only = true);
	ep = create_endpoint(node, node->info);
	EQUAL(set_p2p(ep, FI_HMEM_P2P_REQUIRED), -FI_EOPNOTSUPP);
	EQUAL(set_p2p(ep, 99), -FI_EINVAL);
	OK(set_p2p(ep, FI_HMEM_P2P_PREFERRED));
	OK(set_p2p(ep, FI_HMEM_P2P_DISABLED));
	OK(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &mode,
		     &(size_t){ sizeof(mode) }));
	EQUAL(mode, FI_HMEM_P2P_DISABLED);
	EQUAL(permit_cuda(ep, true), config.memory == CUDA_MEMORY ? 0 : -FI_EINVAL);
	EQUAL(permit_cuda(ep, false), config.memory == CUDA_MEMORY ? -FI_EOPNOTSUPP : -FI_EINVAL);
	OK(set_override(node, override_ops));
	OK(permit_cuda(ep, false));
}

TEST(device_log_names_the_path, FRAMED)
{
	struct sides s;

	captured_level = FI_LOG_INFO;
	capture_log();
	s = open_sides();
	warnings[0] = '\0';
	EXCHANGE(s.device, s.host, .len = 8);
	CHECK(strstr(warnings, "8 bytes go from device memory by one copy"));
	EXCHANGE(s.device, s.host, .len = 9);
	CHECK(!strstr(warnings, "9 bytes"));
	OK(set_p2p(s.device->ep, FI_HMEM_P2P_DISABLED));
	EXCHANGE(s.device, s.host, .len = 2 * CHUNK);
	CHECK(strstr(warnings, "524288 bytes go from device memory by the pipeline"));
	EXCHANGE(s.host, s.device, .len = 2 * CHUNK);
	CHECK(strstr(warnings, "go to device memory by "));
}

/* The hints of aws-ofi-nccl's two protocols, and of NIXL on tcp and elsewhere. */
TEST(device_clients_get_their_entries, RDM)
{
	const int basic = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	const struct {
		uint64_t caps, mode, order;
		int mr_mode;
		enum fi_threading threading;
		size_t key_size, cq_data_size;
	} clients[] = {
		{ FI_RMA, FI_CONTEXT | FI_CONTEXT2, 0, basic | FI_MR_HMEM | FI_MR_ENDPOINT,
		  FI_THREAD_COMPLETION, 2, 4 },
		{ FI_TAGGED | FI_RMA | FI_READ, FI_CONTEXT | FI_CONTEXT2, FI_ORDER_SAS,
		  basic | FI_MR_HMEM | FI_MR_ENDPOINT, FI_THREAD_SAFE, 2, 0 },
		{ FI_RMA, FI_CONTEXT, 0, FI_MR_LOCAL | FI_MR_ALLOCATED, FI_THREAD_COMPLETION, 0,
		  0 },
		{ FI_RMA, FI_CONTEXT, 0, basic | FI_MR_HMEM, FI_THREAD_COMPLETION, 2, 0 },
	};

	for (size_t i = 0; i < 2 * COUNT(clients); i++) {
		struct fi_info *hints = make_hints(
			&(struct options){ .caps = clients[i / 2].caps | FI_HMEM | FI_LOCAL_COMM,
					   .order = clients[i / 2].order,
					   .mr_mode = clients[i / 2].mr_mode,
					   .threading = clients[i / 2].threading });
		struct fi_info *info;

		trying("client %zu", i / 2);
		hints->caps |= provider_is("shm") ? 0 : FI_REMOTE_COMM;
		hints->mode = clients[i / 2].mode;
		hints->domain_attr->mr_key_size = clients[i / 2].key_size;
		hints->domain_attr->cq_data_size = clients[i / 2].cq_data_size;
		OK(query(FI_VERSION(1, i % 2 ? 20 : 18), hints, &info));
		CHECK(info->caps & info->tx_attr->caps & info->rx_attr->caps & FI_HMEM);
		EQUAL(info->domain_attr->mr_mode & FI_MR_HMEM, clients[i / 2].mr_mode & FI_MR_HMEM);
		fi_freeinfo(info);
		hints->caps &= ~FI_HMEM;
		OK(query(API_VERSION, hints, &info));
		CHECK(!(info->caps & FI_HMEM) && !(info->domain_attr->mr_mode & FI_MR_HMEM));
		fi_freeinfo(info);
		fi_freeinfo(hints);
	}
}

TEST(device_offer_can_be_turned_off, FRAMED)
{
	struct fi_info *hints = make_hints(&(struct options){ .caps = FI_HMEM }), *info;

	OK(setenv("FI_HMEM", " None\n", 1));
	EQUAL(query(API_VERSION, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
}

static bool driver_is_loaded(void)
{
	return dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
}

TEST(device_driver_is_loaded_only_for_who_asks, FRAMED)
{
	struct pair p;

	need_cuda();
	config.memory = HOST_MEMORY;
	p = PAIR(.caps = CAPS);
	exchange_every_way(p.a, p.b, expose(p.b, MIB, REMOTE_ACCESS), MIB, PLAIN);
	CHECK(!driver_is_loaded());

	/* A program may ask, and then never start the driver. */
	p = PAIR(.caps = CAPS | FI_HMEM);
	exchange_every_way(p.a, p.b, expose(p.b, MIB, REMOTE_ACCESS), MIB, PLAIN);
	exchange_every_way(p.a, p.b, expose(p.b, MIB, REMOTE_ACCESS), 8, PLAIN);
	CHECK(driver_is_loaded());
}

static uint8_t *gpu_buffer(enum gpu_kind kind, size_t len, uint64_t seed)
{
	uint8_t *buf = gpu_alloc(kind, len), *bytes = allocate(len);

	fill(bytes, len, seed);
	gpu_write(buf, bytes, len);
	return buf;
}

static bool gpu_holds(const void *buf, size_t len, uint64_t seed)
{
	uint8_t *bytes = allocate(len);

	gpu_read(bytes, buf, len);
	return holds(bytes, len, seed);
}

/* On a real GPU too, these buffers are what they say. */
TEST(device_cuda_memory_of_every_kind, FRAMED)
{
	struct pair p;

	need_cuda();
	p = PAIR(.caps = CAPS | FI_HMEM, .host_only = true);
	for (size_t i = 0; i < 3 * (GPU_PINNED + 1); i++) {
		size_t len = (size_t[]){ 8, 40 * KIB, 5 * CHUNK + 3 }[i % 3];
		uint8_t *ours = gpu_buffer(i / 3, len, 1), *theirs = gpu_buffer(i / 3, len, 2);
		struct operation *receive = RECV(p.b, .len = len, .buf = theirs);
		struct fi_mr_attr attr = { .mr_iov = &(struct iovec){ theirs, len },
					   .iface = i % 2 ? FI_HMEM_CUDA : FI_HMEM_SYSTEM };
		struct region region = { 0 };

		trying("%zu bytes of kind %zu", len, i / 3);
		DONE(SEND(p.a, .len = len, .buf = ours));
		CHECK(gpu_holds(DONE(receive)->buf, len, 1));
		if (p.b->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR)
			region.addr = (uintptr_t)theirs;
		OK(try_register(p.b, attr, 0, &region));
		DONE(WRITE(p.a, .len = len, .buf = gpu_buffer(i / 3, len, 3), .region = &region));
		CHECK(gpu_holds(theirs, len, 3));
		DONE(READ(p.a, .len = len, .buf = ours, .region = &region));
		CHECK(gpu_holds(ours, len, 3));
	}
}

TEST(device_cuda_regions_are_checked, FRAMED)
{
	struct iovec mixed[2];
	struct region region = { 0 };
	struct pair p;
	void *freed;

	need_cuda();
	p = PAIR(.caps = CAPS | FI_HMEM, .host_only = true, .mr_mode = FI_MR_HMEM);
	mixed[0] = (struct iovec){ freed = gpu_alloc(GPU_DEVICE, 8), 8 };
	mixed[1] = (struct iovec){ allocate(8), 8 };
	EQUAL(try_register(p.b, (struct fi_mr_attr){ .mr_iov = mixed, .iov_count = 2 }, 0, NULL),
	      -FI_EINVAL);
	EQUAL(try_kind(p.b, allocate(8), FI_HMEM_CUDA, FI_HMEM_DEVICE_ONLY), -FI_EINVAL);
	OK(try_kind(p.b, freed, FI_HMEM_CUDA, FI_HMEM_DEVICE_ONLY));
	OK(try_register(p.b, (struct fi_mr_attr){ .mr_iov = mixed }, 0, &region));
	gpu_free(freed);
	EQUAL(try_kind(p.b, freed, FI_HMEM_CUDA, 0), -FI_EINVAL);
	expect_reason(WRITE(p.a, .len = 8, .region = &region), "no longer in device memory");
}

static void expect_overlap(bool device_sends)
{
	struct sides s;

	need_cuda();
	OK(setenv("FI_HMEM_DISABLE_P2P", "1", 1));
	s = open_sides();
	EXCHANGE(device_sends ? s.device : s.host, device_sends ? s.host : s.device,
		 .len = 4 * MIB);
	EQUAL(gpu_counts().most_pending, 2);
	EQUAL(gpu_counts().copies_pending, 0);
	CHECK(device_sends || gpu_counts().pinned_bytes <= (int64_t)(2 * CHUNK));
}

TEST(device_pipeline_overlaps_at_the_sender, FRAMED)
{
	expect_overlap(true);
}

TEST(device_pipeline_overlaps_at_the_receiver, FRAMED)
{
	expect_overlap(false);
}

/* Peers that have stopped hold as many chunks as they can, and one that has not is still served. */
MANUAL_TEST(device_pipeline_has_bounded_memory, RDM)
{
	struct operation *sends[20], *receives[COUNT(sends)];
	struct node *sender, *peers[COUNT(sends)];
	const size_t len = 3 * MIB;
	uint8_t *buf;

	need_cuda();
	OK(setenv("FI_HMEM_DISABLE_P2P", "1", 1));
	set_number("FI_WEFT_EAGER_SIZE", (long long)len);
	sender = NODE(0);
	fill(buf = guarded(len), len, 1);
	for (fi_addr_t i = 0; i < COUNT(peers); i++) {
		peers[i] = NODE(.host_only = true);
		EQUAL(insert(sender, &peers[i]->name), i);
		EXCHANGE(sender, peers[i], .len = 8, .peer = i);
		receives[i] = RECV(peers[i], .len = len);
		peers[i]->paused = i + 1 < COUNT(peers);
		sends[i] = SEND(sender, .len = len, .buf = buf, .seed = 1, .peer = i);
	}
	for (size_t i = COUNT(peers); i-- > 0;) {
		peers[i]->paused = false;
		DELIVERED(sends[i], receives[i]);
	}
	/* These two links are known to hold up enough for the limit to be reached. */
	if (provider_is("shm") || provider_is("tcp"))
		EQUAL(gpu_counts().pinned_bytes, POOL);
	CHECK(gpu_counts().pinned_bytes > 0 && gpu_counts().pinned_bytes <= (int64_t)POOL);
	close_node(sender);
	EQUAL(gpu_counts().pinned_bytes, 0);
}

TEST(device_pipeline_goes_on_without_pinned_memory, FRAMED)
{
	struct sides s;

	need_cuda();
	capture_log();
	OK(setenv("FI_HMEM_DISABLE_P2P", "1", 1));
	s = open_sides();
	gpu_fail("cuMemHostRegister", 1, -1, 2);
	EXCHANGE(s.device, s.host, .len = 5 * CHUNK);
	EXCHANGE(s.host, s.device, .len = 5 * CHUNK);
	CHECK(strstr(warnings, "cannot pin host memory"));
}
