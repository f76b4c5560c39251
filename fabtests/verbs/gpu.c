/* Device memory that the NIC reaches itself, on the doubles of both the NIC and the CUDA driver. */
#include "../cuda/gpu.h"
#include "hardware.h"

#define SIZE (600 * KIB)
#define EVERY_ACCESS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | REMOTE_ACCESS)

/* Returns when both ends have finished the handshake. */
static struct pair gpu_pair(void)
{
	struct pair p;

	if (!gpu_is_double() || device.iwarp)
		skip("needs the double of the CUDA driver, and RDMA with the program's keys");
	p = connected_pair(
		(struct options){ .caps = FI_RMA | FI_HMEM, .progress = FI_PROGRESS_MANUAL });
	EXCHANGE(p.b, p.a, .len = 8, .flags = FI_DELIVERY_COMPLETE);
	return p;
}

/* It starts in the middle of a page. */
static struct region gpu_region(struct node *node, enum gpu_kind kind, bool own_dmabuf)
{
	uint8_t *base = gpu_alloc(kind, MIB);
	struct region region = { .buf = base + 4200, .len = SIZE, .addr = (uintptr_t)base + 4200 };
	struct fi_mr_dmabuf dmabuf = { -1, 4200, SIZE, base };
	struct iovec iov = { region.buf, SIZE };
	struct fi_mr_attr attr = {
		.mr_iov = &iov, .iov_count = 1, .access = EVERY_ACCESS, .iface = FI_HMEM_CUDA
	};

	if (own_dmabuf) {
		gpu_enter(0);
		OK(cuda.cuMemGetHandleForAddressRange(&dmabuf.fd, (uintptr_t)base, MIB,
						      CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
		gpu_leave();
		attr.dmabuf = &dmabuf;
		gpu_fail("cuMemGetHandleForAddressRange", 0, -1, 801);
	}
	OK(fi_mr_regattr(node->domain, &attr, own_dmabuf ? FI_MR_DMABUF : 0, &region.mr));
	own(node, &region.mr->fid);
	region.key = fi_mr_key(region.mr);
	if (own_dmabuf) {
		OK(close(dmabuf.fd));
		gpu_fail("cuMemGetHandleForAddressRange", 0, 0, 0);
	}
	return region;
}

static struct operation *post_in(struct node *node, uint64_t kind, const struct region *local,
				 const struct region *remote, size_t len)
{
	struct operation *operation = prepare(
		node, kind, (struct transfer){ .len = len, .buf = local->buf, .region = remote });

	operation->descriptors[0] = fi_mr_desc(local->mr);
	POST(try_post(operation));
	return operation;
}

static void move(struct pair p, uint64_t kind, const struct region *a, const struct region *b,
		 size_t len)
{
	struct operation *receive = kind == FI_SEND ? post_in(p.b, FI_RECV, b, NULL, len) : NULL;
	static uint64_t seed;
	uint8_t *bytes = guarded(len);

	fill(bytes, len, ++seed);
	gpu_write(kind == FI_READ ? b->buf : a->buf, bytes, len);
	EQUAL(outcome(post_in(p.a, kind, a, b, len)), 0);
	CHECK(!receive || !outcome(receive));
	gpu_read(bytes, kind == FI_READ ? a->buf : b->buf, len);
	CHECK(holds(bytes, len, seed));
}

/* Returns whether the driver has copied any of it. */
static bool copies(struct pair p, enum gpu_kind kind, bool own_dmabuf)
{
	struct region a = gpu_region(p.a, kind, own_dmabuf), b = gpu_region(p.b, kind, own_dmabuf);
	struct gpu_counts before = gpu_counts();

	move(p, FI_SEND, &a, &b, SIZE);
	for (size_t len = 8; len <= SIZE; len *= 256) {
		move(p, FI_WRITE, &a, &b, len);
		move(p, FI_READ, &a, &b, len);
	}
	return gpu_counts().copies != before.copies;
}

TEST(gpu_memory_is_registered_by_dmabuf, RDM)
{
	struct pair p = gpu_pair();

	device.has_dmabuf = true;
	CHECK(!copies(p, GPU_DEVICE, false));
	CHECK(!copies(p, GPU_VIRTUAL, false));
	CHECK(!copies(p, GPU_DEVICE, true));
	EQUAL(counts.dmabufs, 6);
}

TEST(gpu_memory_is_registered_by_address, RDM)
{
	struct pair p = gpu_pair();

	device.peer_memory = gpu_view;
	CHECK(!copies(p, GPU_DEVICE, false));
	CHECK(copies(p, GPU_MANAGED, false));
}

TEST(gpu_memory_that_the_nic_refuses_takes_the_pipeline, RDM)
{
	struct pair p = gpu_pair();

	capture_log();
	CHECK(copies(p, GPU_DEVICE, true));
	LOGGED("goes through host buffers");
}

TEST(gpu_memory_is_kept_from_the_nic_on_request, RDM)
{
	struct pair p;

	OK(setenv("FI_HMEM_DISABLE_P2P", "1", 1));
	device.has_dmabuf = true;
	p = gpu_pair();
	CHECK(copies(p, GPU_DEVICE, false));
	EQUAL(counts.dmabufs, 0);
}

TEST(gpu_region_may_close_while_a_write_waits, RDM)
{
	struct pair p = gpu_pair();
	struct region *target = expose(p.b, SIZE, REMOTE_ACCESS), source;
	struct operation *write;
	uint8_t *bytes = guarded(SIZE);

	device.has_dmabuf = true;
	source = gpu_region(p.a, GPU_DEVICE, false);
	fill(bytes, SIZE, 1);
	gpu_write(source.buf, bytes, SIZE);
	set_wire(WIRE_HELD);
	SEND(p.a, .len = 8, .form = INJECT);
	write = post_in(p.a, FI_WRITE, &source, target, SIZE);
	close_owned(p.a, &source.mr->fid);
	set_wire(WIRE_OPEN);
	EQUAL(outcome(write), 0);
	CHECK(holds(target->buf, SIZE, 1));
}
