/* How the program's memory reaches the NIC: by its regions, by the cache, or in pieces. */
#include <sys/mman.h>

#include "hardware.h"

#define SIZE (256 * KIB)
#define LOCAL_ACCESS (FI_SEND | FI_RECV | FI_READ | FI_WRITE)

static void *map(size_t size, int flags, int fd)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			    flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

static struct fid_mr *register_local(struct node *node, void *memory, size_t size)
{
	struct fid_mr *mr;

	OK(fi_mr_reg(node->domain, memory, size, LOCAL_ACCESS, 0, 0, 0, &mr, NULL));
	own(node, &mr->fid);
	return mr;
}

static struct operation *post_in(struct node *node, uint64_t kind, void *memory, struct fid_mr *mr)
{
	struct operation *operation =
		prepare(node, kind, (struct transfer){ .len = SIZE, .buf = memory });

	operation->descriptors[0] = fi_mr_desc(mr);
	OK(try_post(operation));
	return operation;
}

/* Returns how many registrations one message from a region into a region has needed. */
static size_t carry_between_regions(struct options options, int flags)
{
	struct pair p = connected_pair(options);
	char *from = map(SIZE, flags, -1), *to = map(SIZE, flags, -1);
	struct fid_mr *source = register_local(p.a, from, SIZE);
	struct operation *receive = post_in(p.b, FI_RECV, to, register_local(p.b, to, SIZE));
	struct double_counts before = counts;

	fill(from, SIZE, 1);
	DONE(post_in(p.a, FI_SEND, from, source));
	DONE(receive);
	CHECK(holds(to, SIZE, 1) && counts.bytes_sent - before.bytes_sent < KIB);
	return counts.registrations - before.registrations;
}

/* The cache has never seen this memory, so a look into it would register. */
TEST(hardware_descriptors_spare_the_cache, RDM)
{
	EQUAL(carry_between_regions((struct options){ 0 }, MAP_PRIVATE), 0);
	EQUAL(carry_between_regions((struct options){ 0 }, MAP_SHARED), 0);
}

TEST(hardware_regions_whose_pages_may_change_are_not_pinned, RDM)
{
	CHECK(carry_between_regions((struct options){ .mr_mode = FI_MR_PROV_KEY }, MAP_SHARED) >=
	      2);
}

TEST(hardware_descriptors_of_an_old_api_are_not_read, RDM)
{
	struct pair p = connected_pair((struct options){ .version = FI_VERSION(1, 21) });
	struct operation *send = prepare(p.a, FI_SEND, (struct transfer){ .len = SIZE });
	void **unreadable = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	POST(fi_sendv(p.a->ep, send->pieces, unreadable, 1, 0, send));
	DELIVERED(send, RECV(p.b, .len = SIZE));
}

TEST(hardware_region_may_close_under_a_posted_receive, RDM)
{
	struct pair p = connected_pair((struct options){ 0 });
	char *to = map(SIZE, MAP_PRIVATE, -1);
	struct fid_mr *mr = register_local(p.b, to, SIZE);
	struct operation *receive = post_in(p.b, FI_RECV, to, mr);

	close_owned(p.b, &mr->fid);
	/* This one takes the place of the first in the domain's table. */
	register_local(p.b, map(SIZE, MAP_PRIVATE, -1), SIZE);
	DELIVERED(SEND(p.a, .len = SIZE), receive);
}

TEST(hardware_region_stays_while_a_peer_may_read_it, RDM)
{
	struct pair p = connected_pair((struct options){ 0 });
	char *from = map(SIZE, MAP_PRIVATE, -1);
	struct fid_mr *mr = register_local(p.a, from, SIZE);
	struct operation *send = post_in(p.a, FI_SEND, from, mr);

	EQUAL(try_close(p.a, &mr->fid), -FI_EBUSY);
	DONE(RECV(p.b, .len = SIZE));
	DONE(send);
	OK(try_close(p.a, &mr->fid));
}

TEST(hardware_region_that_the_nic_refuses_still_works, RDM)
{
	struct pair p = connected_pair((struct options){ .caps = FI_RMA });
	struct region *region;

	capture_log();
	device.memlock = counts.pinned;
	region = expose(p.b, SIZE, REMOTE_ACCESS);
	LOGGED("its transfers are slower");
	DONE(WRITE(p.a, .len = SIZE, .seed = 1, .region = region));
	BROUGHT(READ(p.a, .len = SIZE, .region = region), SIZE, 1);
}

/* Truncating the file would take even the written pages away, and no event would tell of it. */
TEST(hardware_cache_leaves_a_private_mapping_of_a_file_out, RDM)
{
	struct pair p = connected_pair((struct options){ 0 });
	int file = memfd_create("private", 0);
	char *from = map(SIZE, MAP_PRIVATE, -1), *to = map(SIZE, MAP_PRIVATE, file);

	OK(ftruncate(file, SIZE));
	fill(to, SIZE, 1);
	for (int i = 0; i < 2; i++) {
		struct operation *receive = RECV(p.b, .len = SIZE, .buf = to);
		size_t before = counts.registrations;

		DONE(SEND(p.a, .len = SIZE, .buf = from));
		DONE(receive);
		CHECK(counts.registrations > before);
	}
}

/*
 * Shared memory is never cached. The first pieces have moved before the last are registered.
 */
TEST(hardware_uncached_memory_is_registered_while_it_moves, RDM)
{
	const size_t size = 24 * MIB;

	for (int uncached = 1; uncached <= 3; uncached++) {
		struct pair p = connected_pair((struct options){ 0 });
		char *from = map(size, uncached & 1 ? MAP_SHARED : MAP_PRIVATE, -1);
		char *to = map(size, uncached & 2 ? MAP_SHARED : MAP_PRIVATE, -1);
		struct operation *receive = RECV(p.b, .len = size, .buf = to);
		struct double_counts before = counts;

		trying("uncached sides: %d", uncached);
		for (size_t at = 0; at < size; at += 4099)
			from[at] = (char)(at % 251);
		/* There is room for a side that is cached, and else only for some pieces. */
		device.memlock = counts.pinned + (uncached == 3 ? 32 * MIB : size + 20 * MIB);
		DONE(SEND(p.a, .len = size, .buf = from));
		DONE(receive);
		device.memlock = SIZE_MAX;
		EQUAL(counts.refused_registrations, 0);
		CHECK(!memcmp(from, to, size) && counts.bytes_sent - before.bytes_sent < 8 * KIB);
		CHECK(counts.registrations - before.registrations >= size / (2 * MIB));
		OK(munmap(from, size) || munmap(to, size));
	}
}

TEST(hardware_more_rings_the_doorbell_once, ALL)
{
	struct pair p = PAIR(.progress = FI_PROGRESS_MANUAL);
	struct operation *sends[6], *receives[COUNT(sends)];
	size_t before;

	if (device.limits.max_qp_wr < 64)
		skip("the queues are too short for a batch");
	EXCHANGE(p.a, p.b, .len = 8);
	idle(1);
	for (size_t i = 0; i < COUNT(sends); i++)
		receives[i] = RECV(p.b, .len = 8 + 100 * i);
	before = counts.doorbells;
	for (size_t i = 0; i < COUNT(sends); i++)
		sends[i] = SEND(p.a, .len = 8 + 100 * i,
				.flags = FI_COMPLETION | (i + 1 < COUNT(sends) ? FI_MORE : 0));
	EQUAL(counts.doorbells - before, 1);
	for (size_t i = 0; i < COUNT(sends); i++)
		DELIVERED(sends[i], receives[i]);
	/* A promise of more that is not kept only delays the batch until the next pass. */
	EXCHANGE(p.a, p.b, .len = 8, .flags = FI_COMPLETION | FI_MORE);
}
