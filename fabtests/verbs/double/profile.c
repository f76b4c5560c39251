/*
 * The devices that the double can be. Those that are named after a driver have its rules for the
 * size of a ring and for inline data, as of rdma-core 65 and Linux 6.12. irdma's limits are the
 * driver's too. Those of mlx5 and hns come from firmware, so theirs are only plausible.
 */
#include "model.h"

#define REQUEST_BYTES 256

static size_t power_of_two(size_t size)
{
	size_t power = 1;

	while (power < size)
		power *= 2;
	return power;
}

static size_t round_up(size_t size, size_t unit)
{
	return (size + unit - 1) / unit * unit;
}

static size_t plain_rings(const struct ibv_qp_init_attr *pair)
{
	return (size_t)pair->cap.max_send_wr * REQUEST_BYTES;
}

/* A reliable request keeps 192 bytes for binding a memory window, whether or not it ever will. */
static size_t mlx5_rings(const struct ibv_qp_init_attr *pair)
{
	const struct ibv_qp_cap *cap = &pair->cap;
	size_t data = max_size((size_t)cap->max_send_sge * 16,
			       cap->max_inline_data ? round_up(cap->max_inline_data + 4, 16) : 0);
	size_t request = round_up((pair->qp_type == IBV_QPT_RC ? 192 : 64) + data, 64);

	return power_of_two(cap->max_send_wr * request) +
	       (pair->srq ? 0
			  : power_of_two(cap->max_recv_wr) * power_of_two(cap->max_recv_sge) * 16);
}

/* A request takes 1, 2, 4 or 8 units of 32 bytes. */
static size_t irdma_units(uint32_t buffers, uint32_t inline_size)
{
	if (buffers <= 1 && inline_size <= 8)
		return 1;
	if (buffers < 4 && inline_size <= 39)
		return 2;
	return buffers < 8 && inline_size <= 101 ? 4 : 8;
}

/* Both rings have units in reserve, and 64 bytes for the doorbell follow them. */
static size_t irdma_rings(const struct ibv_qp_init_attr *pair)
{
	const struct ibv_qp_cap *cap = &pair->cap;
	size_t sends = cap->max_send_wr * irdma_units(cap->max_send_sge, cap->max_inline_data);
	size_t receives = cap->max_recv_wr * irdma_units(cap->max_recv_sge, 0);

	return round_up(power_of_two(sends + 258) * 32, PAGE_BYTES) +
	       round_up(power_of_two(receives + 1) * 32, PAGE_BYTES) + 64;
}

/* A ring has at least 64 requests. What does not fit in a request's 32 bytes has a ring of its own.
 */
static size_t hns_rings(const struct ibv_qp_init_attr *pair)
{
	const struct ibv_qp_cap *cap = &pair->cap;
	size_t requests = power_of_two(max_size(cap->max_send_wr, 64));
	size_t data = power_of_two(max_size(cap->max_inline_data, (size_t)cap->max_send_sge * 16));
	size_t receives = power_of_two(max_size(cap->max_recv_wr, 64)) *
			  power_of_two(cap->max_recv_sge + 1) * 16;

	return requests * 64 + (data > 32 ? round_up(requests * data, PAGE_BYTES) : 0) +
	       (pair->srq ? 0 : round_up(receives, PAGE_BYTES));
}

/* The most that the three drivers take. mlx5 doubles a shared queue, and irdma a completion queue.
 */
size_t queue_bytes(size_t entries)
{
	return device.rings == plain_rings ? 0 : power_of_two(entries + 1) * 64;
}

struct double_device device = {
	.limits = { .fw_ver = "1.0",
		    .max_qp_wr = 16384,
		    .max_sge = 30,
		    .max_sge_rd = 3,
		    .max_cqe = 65535,
		    .max_mr = MAX_REGIONS,
		    .max_qp_rd_atom = 16,
		    .max_qp_init_rd_atom = 8,
		    .max_srq = 1024,
		    .max_srq_wr = 16383,
		    .max_srq_sge = 1,
		    .phys_port_cnt = 1 },
	.rings = plain_rings,
	.inline_size = 256,
	.max_message = 1 << 30,
	.memlock = SIZE_MAX,
	.backlog = 1024,
};
union ibv_gid port_gid = { .raw = { [10] = 0xff, 0xff, 127, 0, 0, 1 } };

static void be_usual(void)
{
}

static void be_tiny(void)
{
	device.limits.max_qp_wr = 15;
	device.limits.max_srq_wr = 20;
	device.limits.max_cqe = 31;
	device.limits.max_sge = device.limits.max_sge_rd = 1;
	device.limits.max_qp_rd_atom = device.limits.max_qp_init_rd_atom = 1;
	device.inline_size = 0;
	device.max_message = 100000;
}

static void be_mlx5(void)
{
	device.infiniband = true;
	device.rings = mlx5_rings;
	device.limits.max_qp_wr = 8192;
	device.limits.max_srq_wr = 32767;
	device.limits.max_cqe = 4194303;
	device.limits.max_sge_rd = 30;
	device.limits.max_qp_init_rd_atom = 16;
}

static void be_mlx5_without_ip(void)
{
	be_mlx5();
	device.has_no_ip = true;
	port_gid = (union ibv_gid){ .raw = { 0xfe, 0x80, [15] = 7 } };
}

static void be_irdma(void)
{
	device.rings = irdma_rings;
	device.limits.max_qp_wr = 4063;
	device.limits.max_srq = device.limits.max_srq_wr = device.limits.max_srq_sge = 0;
	device.limits.max_cqe = 1048574;
	device.limits.max_sge = device.limits.max_sge_rd = 13;
	device.limits.max_qp_rd_atom = 127;
	device.limits.max_qp_init_rd_atom = 255;
	device.inline_size = 101;
	device.max_message = INT32_MAX;
}

static void be_irdma_on_iwarp(void)
{
	be_irdma();
	device.iwarp = true;
}

static void be_hns(void)
{
	device.rings = hns_rings;
	device.limits.max_qp_wr = device.limits.max_srq_wr = 32768;
	device.limits.max_cqe = 4194304;
	device.limits.max_sge = device.limits.max_sge_rd = 32;
	device.limits.max_qp_rd_atom = device.limits.max_qp_init_rd_atom = 128;
	device.inline_size = 32;
	device.clamps_inline = true;
	device.max_message = UINT32_C(1) << 31;
}

__attribute__((constructor)) static void choose_device(void)
{
	static const struct {
		const char *name;
		void (*become)(void);
	} profiles[] = {
		{ "usual", be_usual }, { "tiny", be_tiny },
		{ "mlx5", be_mlx5 },   { "mlx5-no-ip", be_mlx5_without_ip },
		{ "irdma", be_irdma }, { "irdma-iwarp", be_irdma_on_iwarp },
		{ "hns", be_hns },
	};
	const char *name = getenv("DOUBLE_DEVICE");

	for (size_t i = 0; i < ARRAY_SIZE(profiles); i++) {
		if (!strcmp(name ? name : "usual", profiles[i].name)) {
			profiles[i].become();
			return;
		}
	}
	FAIL("DOUBLE_DEVICE names no device of the double; see double/double.h");
}
