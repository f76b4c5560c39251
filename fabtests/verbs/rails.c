/* Two adapters as the rails of an lnx endpoint. fabtests/lnx/over-verbs sets that up. */
#include "hardware.h"

#define SIZE (4 * MIB + 5)

/* The first long message of each side opens its rails. */
static struct pair open_rails(int mr_mode)
{
	struct pair p;

	if (strcmp(config.provider, "lnx") != 0)
		skip("needs lnx over double0 and double1");
	device.has_second = true;
	p = PAIR(.caps = FI_RMA, .mr_mode = mr_mode, .progress = FI_PROGRESS_MANUAL);
	for (int i = 0; i < 2; i++) {
		EXCHANGE(p.a, p.b, .len = MIB);
		EXCHANGE(p.b, p.a, .len = MIB);
		idle(2);
	}
	return p;
}

/* Each adapter has read about half of the pieces since the last call, and nothing was copied. */
static void expect_striped(struct double_counts *before)
{
	size_t reads = counts.reads - before->reads;
	size_t second = counts.reads_by_second - before->reads_by_second;

	CHECK(reads >= 4 && second >= reads / 3 && reads - second >= reads / 3);
	CHECK(counts.bytes_sent - before->bytes_sent < 8 * KIB);
	*before = counts;
}

TEST(rails_share_long_transfers_by_rdma, RDM)
{
	struct pair p = open_rails(FI_MR_ALLOCATED);
	struct region *region = expose(p.b, SIZE, REMOTE_ACCESS);
	struct double_counts before = counts;

	EXCHANGE(p.a, p.b, .len = SIZE);
	expect_striped(&before);
	DONE(WRITE(p.a, .len = SIZE, .seed = 1, .region = region));
	CHECK(holds(region->buf, SIZE, 1));
	expect_striped(&before);
	BROUGHT(READ(p.a, .len = SIZE, .region = region), SIZE, 1);
	expect_striped(&before);
	EXCHANGE(p.b, p.a, .len = SIZE, .form = VECTOR);
}

MANUAL_TEST(rails_leave_direct_access_to_the_first_adapter, RDM)
{
	struct pair p = open_rails(0);
	struct region *region = expose(p.b, SIZE, REMOTE_ACCESS);

	p.b->paused = true;
	DONE(WRITE(p.a, .len = SIZE, .seed = 1, .region = region));
	BROUGHT(READ(p.a, .len = SIZE, .region = region), SIZE, 1);
}

TEST(rails_truncate_and_copy_what_they_must, RDM)
{
	struct pair p = open_rails(0);
	struct operation *receive = RECV(p.b, .len = SIZE / 2), *send = SEND(p.a, .len = SIZE);

	FAILS(receive, FI_ETRUNC);
	CHECK(holds(receive->buf, SIZE / 2, DONE(send)->transfer.seed));
	CHECK(untouched(receive->buf + SIZE / 2, GUARD));
	device.huge_pages = true;
	EXCHANGE(p.a, p.b, .len = SIZE);
}

TEST(rails_need_every_device_that_is_named, RDM)
{
	struct node *node;

	if (strcmp(config.provider, "lnx") != 0)
		skip("needs lnx over double0 and double1");
	capture_log();
	node = DOMAIN(0);
	EQUAL(fi_enable(create_endpoint(node, node->info)), -FI_ENODEV);
	LOGGED("\"double1\" is not the name of a device");
}
