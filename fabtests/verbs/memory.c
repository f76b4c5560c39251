/* The registration cache and the memlock limit, on a stack that really pins pages. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <rdma/fi_ext.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "../faults/system.h"
#include "logged.h"

#define SIZE (128 * KIB)
#define NOBODY 65534

static size_t pinned(void)
{
	FILE *status = fopen("/proc/self/status", "re");
	char line[256];

	CHECK(status);
	do
		CHECK(fgets(line, sizeof(line), status));
	while (strncmp(line, "VmPin:", strlen("VmPin:")) != 0);
	fclose(status);
	return strtoul(line + strlen("VmPin:"), NULL, 10) * KIB;
}

static void *map_at(void *place, int flags, int fd)
{
	void *memory = mmap(place, SIZE, PROT_READ | PROT_WRITE,
			    flags | (place ? MAP_FIXED : 0) | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

/* Returns when the provider's own buffers are all there, so that only the cache pins more. */
static struct pair settled_pair(void)
{
	struct pair p = PAIR(0);

	EXCHANGE(p.a, p.b, .len = 8, .flags = FI_DELIVERY_COMPLETE);
	return p;
}

/* New bytes go out of one buffer into the other. A stale key on either side loses them. */
static void carry(struct pair p, void *from, void *to)
{
	static uint64_t seed;
	struct operation *receive = RECV(p.b, .len = SIZE, .buf = to);

	fill(from, SIZE, ++seed);
	DONE(SEND(p.a, .len = SIZE, .buf = from));
	DONE(receive);
	CHECK(holds(to, SIZE, seed));
}

static void unmap_and_map(char *memory)
{
	OK(munmap(memory, SIZE));
	map_at(memory, MAP_PRIVATE, -1);
}

static void map_over(char *memory)
{
	map_at(memory, MAP_PRIVATE, -1);
}

static void move_away(char *memory)
{
	void *elsewhere = map_at(NULL, MAP_PRIVATE, -1);

	CHECK(mremap(memory, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere) == elsewhere);
	map_at(memory, MAP_PRIVATE, -1);
}

static void discard_one_page(char *memory)
{
	OK(madvise(memory + SIZE / 2, (size_t)getpagesize(), MADV_DONTNEED));
}

/* No hook on the C library would see this one. */
static void unmap_by_system_call(char *memory)
{
	OK(syscall(SYS_munmap, memory, SIZE));
	map_at(memory, MAP_PRIVATE, -1);
}

static void expect_changes_noticed(void)
{
	static void (*const changes[])(char *) = { unmap_and_map, map_over, move_away,
						   discard_one_page, unmap_by_system_call };
	char *from = map_at(NULL, MAP_PRIVATE, -1), *to = map_at(NULL, MAP_PRIVATE, -1);
	struct pair p = settled_pair();
	size_t before = pinned();

	carry(p, from, to);
	for (size_t i = 0; i < 2 * COUNT(changes); i++) {
		trying("change %zu, of the %s", i / 2, i % 2 ? "source" : "destination");
		/* Both are cached, or the case would show nothing. */
		EQUAL(pinned() - before, 2 * SIZE);
		changes[i / 2](i % 2 ? from : to);
		carry(p, from, to);
	}
}

TEST(cache_loses_no_data_when_memory_is_remapped, RDM)
{
	expect_changes_noticed();
}

TEST(cache_loses_no_data_when_the_break_moves, RDM)
{
	char *from = map_at(NULL, MAP_PRIVATE, -1), *to;
	struct pair p = settled_pair();
	void *volatile reserve;
	size_t before;

	/* malloc gets enough beforehand to leave the break alone. */
	mallopt(M_MMAP_THRESHOLD, 16 * MIB);
	mallopt(M_TRIM_THRESHOLD, 64 * MIB);
	reserve = malloc(8 * MIB);
	free(reserve);
	to = sbrk(0);
	to += -(uintptr_t)to % (size_t)getpagesize();
	before = pinned();
	for (int i = 0; i < 2; i++) {
		OK(brk(to + SIZE));
		carry(p, from, to);
		EQUAL(pinned() - before, 2 * SIZE);
		CHECK(sbrk(0) == to + SIZE);
		OK(brk(to));
	}
}

/* A watch splits the mapping, and the mremap that realloc tries first then fails. */
TEST(cache_lets_a_watched_allocation_grow, RDM)
{
	char *from = map_at(NULL, MAP_PRIVATE, -1), *block = malloc(64 * MIB);
	struct pair p = settled_pair();

	CHECK(block);
	carry(p, from, block + MIB);
	block = realloc(block, 128 * MIB);
	CHECK(block && !memcmp(block + MIB, from, SIZE));
	carry(p, from, block + MIB);
	free(block);
}

/* A domain is opened first to load the plug-in, which the new user may be unable to reach. */
static void become_nobody(rlim_t memlock)
{
	close_node(DOMAIN(0));
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ memlock, memlock }));
	if (setuid(NOBODY))
		skip("the case must start as root, to become another user");
	OK(prctl(PR_SET_DUMPABLE, 1));
}

TEST(cache_needs_no_privilege, RDM)
{
	become_nobody(64 * MIB);
	expect_changes_noticed();
}

/* Open MPI imports a monitor, and this one never reports. */
TEST(cache_works_beside_an_imported_monitor, RDM)
{
	static struct fi_ops_mem_monitor ops = { .size = sizeof(ops) };
	static struct fid_mem_monitor monitor = { .fid.fclass = FI_CLASS_MEM_MONITOR,
						  .export_ops = &ops };
	struct fid *cache;

	OK(fi_open(API_VERSION, "mr_cache", NULL, 0, 0, &cache, NULL));
	OK(fi_import_fid(cache, &monitor.fid, 0));
	expect_changes_noticed();
	OK(fi_close(cache));
}

/* The one change that matters is followed by more than the monitor remembers. */
TEST(cache_survives_a_burst_of_changes, RDM)
{
	char *from = map_at(NULL, MAP_PRIVATE, -1), *to = map_at(NULL, MAP_PRIVATE, -1);
	struct pair p = settled_pair();

	carry(p, from, to);
	discard_one_page(to);
	for (int i = 0; i < 1100; i++)
		discard_one_page(from);
	carry(p, from, to);
}

/* Truncating the file takes its pages away, even private copies, and no event tells of that. */
TEST(cache_loses_no_data_when_a_file_is_truncated, RDM)
{
	int file = memfd_create("truncated", 0);
	struct pair p = settled_pair();
	char *from = map_at(NULL, MAP_PRIVATE, -1);
	char *to[] = { map_at(NULL, MAP_SHARED, file), map_at(NULL, MAP_PRIVATE, file) };

	for (int i = 0; i < 4; i++) {
		OK(ftruncate(file, 0) || ftruncate(file, SIZE));
		carry(p, from, to[i / 2]);
	}
}

TEST(cache_sends_from_read_only_memory, RDM)
{
	char *from = map_at(NULL, MAP_PRIVATE, -1);
	struct pair p = settled_pair();
	struct operation *receive = RECV(p.b, .len = SIZE);

	capture_log();
	fill(from, SIZE, 1);
	OK(mprotect(from, SIZE, PROT_READ));
	DONE(SEND(p.a, .len = SIZE, .buf = from));
	BROUGHT(receive, SIZE, 1);
	EQUAL(strlen(warnings), 0);
}

/* A fork makes every private page copy-on-write, while the cache has the old ones pinned. */
TEST(cache_is_right_after_a_fork, RDM)
{
	char *from = map_at(NULL, MAP_PRIVATE, -1), *to = map_at(NULL, MAP_PRIVATE, -1);
	struct pair p = settled_pair();
	struct process child;

	carry(p, from, to);
	if (in_child(&child)) {
		unmap_and_map(from);
		synchronize(&child);
		leave();
	}
	carry(p, from, to);
	synchronize(&child);
	reap(&child);
	carry(p, from, to);
}

/* Each of the two domains has a cache of its own. */
static void expect_to_stay_pinned(size_t buffers)
{
	struct pair p = settled_pair();
	size_t before = pinned();

	for (int i = 0; i < 5; i++)
		carry(p, map_at(NULL, MAP_PRIVATE, -1), map_at(NULL, MAP_PRIVATE, -1));
	EQUAL(pinned() - before, 2 * buffers * SIZE);
	close_node(p.a);
	close_node(p.b);
	EQUAL(pinned(), 0);
}

TEST(cache_is_bounded_in_count, RDM)
{
	set_number("FI_MR_CACHE_MAX_COUNT", 3);
	expect_to_stay_pinned(3);
}

TEST(cache_is_bounded_in_bytes, RDM)
{
	set_number("FI_MR_CACHE_MAX_SIZE", 2 * SIZE + 1);
	expect_to_stay_pinned(2);
}

TEST(cache_can_be_turned_off, RDM)
{
	OK(setenv("FI_MR_CACHE_MONITOR", "disabled", 1));
	expect_to_stay_pinned(0);
}

TEST(cache_turns_itself_off_where_it_cannot_watch, RDM)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	capture_log();
	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		 &(struct sock_fprog){ COUNT(filter), filter }));
	expect_to_stay_pinned(0);
	LOGGED("the registration cache is off");
}

TEST(memlock_too_low_to_open_names_the_cure, ADDRESSED)
{
	struct node *node;
	struct fid_ep *ep;

	capture_log();
	become_nobody(64 * KIB);
	node = DOMAIN(0);
	if (config.type == FI_EP_RDM)
		EQUAL(fi_enable(create_endpoint(node, node->info)), -FI_ENOMEM);
	else
		EQUAL(fi_endpoint(node->domain, node->info, &ep, NULL), -FI_ENOMEM);
	LOGGED("the memlock limit is 64 KiB: raise it with \"ulimit -l unlimited\"");
}

TEST(memlock_below_a_message_falls_back_to_copies, RDM)
{
	struct pair p;

	capture_log();
	become_nobody(4 * MIB);
	p = PAIR(0);
	EXCHANGE(p.a, p.b, .len = 4 * MIB);
	LOGGED("ulimit -l unlimited");
}
