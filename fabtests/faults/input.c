/*
 * Input that an endpoint must survive: floods, short buffers, refused accesses and strangers.
 *
 * Stray bytes go only to sockets that a node of this very process has just opened.
 */
#include "system.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/socket.h>

#define FLOOD_BYTES 1000000000ULL

static size_t memory_in_use(void)
{
	return sanitized() ? heap_in_use() : status_bytes("VmHWM:");
}

/* A message's tag is its number, and its bytes start at a place in one buffer that depends on it.
 */
TEST(flood_is_bounded_and_arrives_in_order, RELIABLE)
{
	const size_t len = 16 * KIB, count = FLOOD_BYTES / len + 1;
	uint8_t *source = allocate(2 * len);
	struct operation *receives[64];
	struct process child;
	struct node *node;
	size_t before;

	allow_seconds(120);
	set_number("FI_WEFT_EAGER_SIZE", (long long)len);
	OK(unsetenv("FI_WEFT_UNEXPECTED_SIZE"));
	fill(source, 2 * len, 1);
	if (in_child(&child)) {
		node = TOWARD(&child, .caps = FI_TAGGED, .bind_flags = FI_SELECTIVE_COMPLETION);
		for (size_t i = 0; i < count; i++)
			POST(fi_tsend(node->ep, source + i % len, len, NULL, 0, i, NULL));
		SEND(node, .len = 100000, .seed = 1);
		synchronize(&child);
		leave();
	}
	node = TOWARD(&child, .caps = FI_TAGGED);
	before = memory_in_use();
	receives[0] = RECV(node, .len = 100000);
	AWAIT_WITHIN(60000, receives[0]->done);
	BROUGHT(receives[0], 100000, 1);
	trying("the receiver grew by %zu MiB", (memory_in_use() - before) / MIB);
	CHECK(memory_in_use() - before < 128 * MIB);
	for (size_t i = 0; i < COUNT(receives); i++)
		receives[i] = RECV(node, .len = len, .ignore = UINT64_MAX);
	for (size_t i = 0; i < count; i++) {
		struct operation *receive = DONE(receives[i % COUNT(receives)]);

		EQUAL(receive->entry.tag, i);
		CHECK(receive->entry.len == len && !memcmp(receive->buf, source + i % len, len));
		RECV(node, .len = len, .ignore = UINT64_MAX, .buf = receive->buf, .reuse = receive);
	}
	synchronize(&child);
	reap(&child);
}

/* Injects complete at once, so past the budget it is the sender that has to keep them. */
TEST(flood_of_injects_does_not_block_a_posted_receive, RELIABLE)
{
	struct operation *sends[600];
	struct pair p;

	set_number("FI_WEFT_UNEXPECTED_SIZE", 64 * KIB);
	p = PAIR(.caps = FI_TAGGED);
	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < COUNT(sends); i++)
			sends[i] = SEND(p.a, .len = 4000 - i, .tag = 1,
					.form = i % 3 ? INJECT : PLAIN);
		EXCHANGE(p.a, p.b, .len = 100000, .tag = 2);
		for (size_t i = 0; i < COUNT(sends); i++)
			DELIVERED(sends[i], RECV(p.b, .len = 4000, .tag = 1));
	}
}

TEST(short_buffer_at_every_size, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_TAGGED);
	uint64_t state = config.seed;

	for (size_t len = 1; len < 2 * MIB; len += 1 + (len < 200 ? 0 : len / 8)) {
		size_t room = next_random(&state) % len;
		struct operation *receive = RECV(p.b, .len = room, .form = len % INJECT);
		struct operation *send = SEND(p.a, .len = len);

		trying("%zu bytes into %zu", len, room);
		FAILS(receive, FI_ETRUNC);
		CHECK(receive->entry.len == room && receive->entry.olen == len - room);
		CHECK(holds(receive->buf, room, DONE(send)->transfer.seed));
	}
}

enum wrong {
	KEY,
	CLOSED,
	RIGHT,
	PAST_THE_END,
	BEFORE_THE_START,
	WRAPPING,
	WRONGS
};

static struct region spoil(struct node *target, enum wrong wrong, size_t len, uint64_t lacking)
{
	struct region region =
		*expose(target, len, REMOTE_ACCESS & ~(wrong == RIGHT ? lacking : 0));

	if (wrong == KEY)
		region.key ^= 0x40000000;
	else if (wrong == CLOSED)
		close_owned(target, &region.mr->fid);
	else if (wrong == PAST_THE_END)
		region.addr += 8;
	else if (wrong == BEFORE_THE_START)
		region.addr -= 8;
	else if (wrong == WRAPPING)
		region.addr = 0 - (uint64_t)len;
	return region;
}

TEST(refused_rma_touches_nothing, RDM)
{
	for (int virtual = 0; virtual < 2; virtual ++) {
		struct pair p = PAIR(.caps = FI_RMA, .mr_mode = virtual ? FI_MR_VIRT_ADDR : 0);

		for (size_t i = 0; i < (size_t)WRONGS * 3; i++) {
			size_t len = (size_t)16 << 8 * (i / WRONGS);
			struct region unwritable = spoil(p.b, i % WRONGS, len, FI_REMOTE_WRITE);
			struct region unreadable = spoil(p.b, i % WRONGS, len, FI_REMOTE_READ);
			struct operation *read = READ(p.a, .len = len, .region = &unreadable);

			trying("fault %zu, %zu bytes, virtual %d", i % WRONGS, len, virtual);
			FAILS(WRITE(p.a, .len = len, .region = &unwritable, .data = 1,
				    .flags = FI_DELIVERY_COMPLETE),
			      FI_EACCES);
			FAILS(read, FI_EACCES);
			EXCHANGE(p.a, p.b, .len = 8);
			CHECK(untouched(unwritable.buf, len + GUARD) && untouched(read->buf, len));
		}
	}
}

TEST(refused_write_is_reported_at_any_completion_level, RDM)
{
	struct pair p = PAIR(.caps = FI_RMA);
	struct region region = spoil(p.b, KEY, MIB, 0);

	for (size_t len = 8; len < MIB; len *= 100) {
		struct operation *write = WRITE(p.a, .len = len, .region = &region);

		trying("%zu bytes", len);
		EQUAL(outcome(write) ? outcome(write) : next_loose(p.a)->entry.err, FI_EACCES);
	}
	WRITE(p.a, .len = 8, .region = &region, .form = INJECT);
	EQUAL(next_loose(p.a)->entry.err, FI_EACCES);
	CHECK(untouched(region.buf, MIB));
}

TEST(refused_target_spoils_the_whole_write, RDM)
{
	struct pair p = PAIR(.caps = FI_RMA);
	struct region *good = expose(p.b, 8, REMOTE_ACCESS), bad = spoil(p.b, KEY, 8, 0);
	struct fi_rma_iov targets[] = { { good->addr, 8, good->key }, { bad.addr, 8, bad.key } };
	struct operation *write = prepare(p.a, FI_WRITE, (struct transfer){ .len = 16 });
	struct fi_msg_rma msg = { write->pieces, write->descriptors, 1, 0, targets, 2, write, 0 };

	POST(fi_writemsg(p.a->ep, &msg, FI_DELIVERY_COMPLETE));
	FAILS(write, FI_EACCES);
	CHECK(untouched(good->buf, 8) && untouched(bad.buf, 8));
}

TEST(refused_atomic_touches_nothing, RDM)
{
	struct pair p = PAIR(.caps = FI_ATOMIC, .tx_flags = FI_DELIVERY_COMPLETE);
	uint64_t ones[] = { 1, 1 };

	for (int i = 0; i < WRONGS * 3; i++) {
		struct region r = spoil(p.b, i % WRONGS, 16,
					i / WRONGS == 2 ? FI_REMOTE_READ : FI_REMOTE_WRITE);
		struct operation *add = new_operation(p.a);
		uint8_t *result = guarded(16);

		trying("fault %d, call %d", i % WRONGS, i / WRONGS);
		if (i < WRONGS)
			POST(fi_atomic(p.a->ep, ones, 2, NULL, 0, r.addr, r.key, FI_UINT64, FI_SUM,
				       add));
		else
			POST(fi_fetch_atomic(p.a->ep, ones, 2, NULL, result, NULL, 0, r.addr, r.key,
					     FI_UINT64, FI_SUM, add));
		FAILS(add, FI_EACCES);
		EXCHANGE(p.a, p.b, .len = 8);
		CHECK(untouched(r.buf, 16 + GUARD) && untouched(result, 16));
	}
}

/* A close waits for a transfer under way, or says it is busy. Once it succeeds, nothing lands. */
TEST(region_closed_in_mid_write, RDM)
{
	struct pair p = PAIR(.caps = FI_RMA);

	EXCHANGE(p.a, p.b, .len = 8);
	for (int rounds = 0; rounds < 4; rounds++) {
		struct region *region = expose(p.b, 8 * MIB, REMOTE_ACCESS);
		struct operation *write =
			WRITE(p.a, .len = 8 * MIB, .region = region, .flags = FI_DELIVERY_COMPLETE);

		for (int i = 0; i < rounds; i++)
			progress();
		AWAIT(!try_close(p.b, &region->mr->fid));
		memset(region->buf, UNTOUCHED, region->len);
		AMONG(outcome(write), 0, FI_EACCES);
		CHECK(untouched(region->buf, region->len));
	}
}

TEST(region_is_released_by_its_writers_death, RDM)
{
	struct region *region, theirs;
	struct process child;
	struct node *node;
	char token;

	shorten_timeouts();
	if (in_child(&child)) {
		node = TOWARD(&child, .caps = FI_RMA);
		hear(&child, &theirs, sizeof(theirs));
		DONE(WRITE(node, .len = 8, .region = &theirs, .flags = FI_DELIVERY_COMPLETE));
		WRITE(node, .len = theirs.len, .region = &theirs);
		tell(&child, "", 1);
		pause();
	}
	node = TOWARD(&child, .caps = FI_RMA);
	region = expose(node, 16 * MIB, REMOTE_ACCESS);
	tell(&child, region, sizeof(*region));
	hear(&child, &token, 1);
	idle(2);
	kill_child(&child);
	AWAIT_WITHIN(DEATH_MS, !try_close(node, &region->mr->fid));
}

struct door {
	struct sockaddr_storage address;
	socklen_t len;
	int type;
};

static int socket_option(int fd, int name)
{
	socklen_t len = sizeof(int);
	int value = 0;

	return getsockopt(fd, SOL_SOCKET, name, &value, &len) ? 0 : value;
}

static bool takes_strangers(int fd)
{
	return socket_option(fd, SO_ACCEPTCONN) || socket_option(fd, SO_PROTOCOL) == IPPROTO_UDP;
}

/* Opens a node, and finds the socket on which that made this process listen. */
static struct node *open_with_door(struct door *door)
{
	bool known[256];
	struct node *node;

	for (int fd = 0; fd < (int)COUNT(known); fd++)
		known[fd] = takes_strangers(fd);
	node = NODE(.caps = FI_TAGGED);
	for (int fd = 0; fd < (int)COUNT(known); fd++) {
		if (known[fd] || !takes_strangers(fd))
			continue;
		door->len = sizeof(door->address);
		door->type = socket_option(fd, SO_TYPE);
		OK(getsockname(fd, (struct sockaddr *)&door->address, &door->len));
		return node;
	}
	skip("the provider listens on no socket");
}

static int knock(const struct door *door, const void *bytes, size_t len)
{
	int fd = socket(door->address.ss_family, door->type | SOCK_CLOEXEC, 0);

	OK(connect(fd, (const struct sockaddr *)&door->address, door->len));
	if (len)
		EQUAL(send(fd, bytes, len, MSG_NOSIGNAL), len);
	return fd;
}

static bool hung_up(int fd)
{
	char reply[256];
	ssize_t got = recv(fd, reply, sizeof(reply), MSG_DONTWAIT);

	return got == 0 || (got < 0 && errno != EAGAIN);
}

static void expect_service(struct node *server)
{
	struct node *client = NODE(.caps = FI_TAGGED);

	EXCHANGE(client, server, .len = 100000, .tag = 0x5e41ce,
		 .peer = insert(client, &server->name));
	close_node(client);
}

TEST(stranger_is_dropped_and_logged, RDM)
{
	static const char request[] =
		"GET /health HTTP/1.1\r\nHost: localhost\r\nUser-Agent: probe/1.0\r\n"
		"Accept: */*\r\nAccept-Encoding: identity\r\nConnection: close\r\n\r\n";
	struct node *server;
	struct door door;
	size_t descriptors;
	int fd;

	capture_log();
	server = open_with_door(&door);
	descriptors = count_descriptors();
	close(knock(&door, NULL, 0));
	close(knock(&door, request, 3));
	fd = knock(&door, request, sizeof(request) - 1);
	AWAIT(warnings[0] && (door.type == SOCK_DGRAM || hung_up(fd)));
	close(fd);
	AWAIT(count_descriptors() == descriptors);
	expect_service(server);
}

TEST(stranger_that_stays_silent_is_dropped, RDM)
{
	struct node *server;
	struct door door;
	int fds[40];

	set_number("FI_WEFT_CONNECT_TIMEOUT_MS", scaled(500));
	set_number("FI_WEFT_PEER_TIMEOUT_MS", scaled(1000));
	server = open_with_door(&door);
	if (door.type == SOCK_DGRAM)
		skip("there are no connections to hold open");
	for (size_t i = 0; i < COUNT(fds); i++, progress())
		fds[i] = knock(&door, "W", i % 2);
	expect_service(server);
	for (size_t i = 0; i < COUNT(fds); i++)
		AWAIT(hung_up(fds[i]));
}

/* Stands in for an endpoint that has closed, and returns the first bytes that a client sends it. */
static size_t record_greeting(uint8_t *bytes, size_t most)
{
	struct door door;
	struct node *gone = open_with_door(&door), *client = NODE(.caps = FI_TAGGED);
	int listener = socket(door.address.ss_family, door.type | SOCK_NONBLOCK, 0), fd = listener;
	ssize_t got;

	insert(client, &gone->name);
	close_node(gone);
	OK(bind(listener, (struct sockaddr *)&door.address, door.len));
	SEND(client, .len = 8, .tag = 1);
	if (door.type != SOCK_DGRAM) {
		OK(listen(listener, 1));
		AWAIT((fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0);
	}
	AWAIT((got = recv(fd, bytes, most, 0)) > 0);
	close_node(client);
	if (fd != listener)
		close(fd);
	close(listener);
	return (size_t)got;
}

/* Every byte of a real greeting is changed in turn, so one of them is the wire version. */
TEST(stranger_with_another_version_or_half_a_header, RDM)
{
	uint8_t greeting[256];
	size_t len;
	struct node *server;
	struct door door;

	capture_log();
	len = record_greeting(greeting, sizeof(greeting));
	server = open_with_door(&door);
	warnings[0] = 0;
	for (size_t i = 0; i < 2 * len; i++) {
		int fd;

		greeting[i % len] ^= i < len ? 0x40 : 0;
		fd = knock(&door, greeting, i < len ? len : i - len);
		greeting[i % len] ^= i < len ? 0x40 : 0;
		for (int round = 0; round < 50 && !hung_up(fd); round++)
			progress();
		close(fd);
	}
	expect_service(server);
	AWAIT(strstr(warnings, "version"));
}

static void scribble_on_shared_memory(uint64_t *state)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[4400], *rest;

	CHECK(maps);
	while (fgets(line, sizeof(line), maps)) {
		uintptr_t start = strtoul(line, &rest, 16), end = strtoul(rest + 1, &rest, 16);
		uint32_t *words = (uint32_t *)start;

		if (strncmp(rest, " rw-s", 5) != 0 || !strstr(rest, "memfd:"))
			continue;
		for (size_t i = 0; i < (end - start) / 4 && i < 32 * KIB; i++)
			if (next_random(state) % 4 == 0)
				words[i] = (uint32_t)next_random(state) >> next_random(state) % 32;
	}
	fclose(maps);
}

/* A peer with a wild pointer ruins what it shares. That costs its own traffic, and no more. */
TEST(stranger_in_shared_memory, RDM)
{
	struct node *server;

	if (!provider_is("shm"))
		skip("needs the shm provider");
	server = NODE(.caps = FI_TAGGED);
	for (uint64_t round = 0; round < 30; round++) {
		uint64_t state = config.seed + round;
		struct process child;

		trying("round %d", (int)round);
		if (in_child(&child)) {
			struct node *node = NODE(.caps = FI_TAGGED);

			insert(node, &server->name);
			OK(send_outcome(node, (struct transfer){ .len = 8, .tag = round + 2 }));
			synchronize(&child);
			for (size_t len = 8; len < 100000; len *= 3)
				TRY(node, FI_SEND, .len = len, .tag = 1);
			scribble_on_shared_memory(&state);
			tell(&child, "", 1);
			pause();
		}
		DONE(RECV(server, .len = 8, .tag = round + 2));
		synchronize(&child);
		server->paused = true;
		hear(&child, &state, 1);
		server->paused = false;
		idle(1);
		expect_service(server);
		kill_child(&child);
	}
	idle(5);
	server->loose = NULL;
}

TEST(stranger_of_another_user, RDM)
{
	const uid_t nobody = 65534;
	struct operation *receive;
	struct process child;
	struct node *server;

	if (!provider_is("shm"))
		skip("only shm knows its peer's user");
	shorten_timeouts();
	server = NODE(.caps = FI_TAGGED);
	receive = RECV(server, .len = 8);
	if (in_child(&child)) {
		struct node *node;

		if (getuid() == nobody || setresuid(nobody, nobody, nobody))
			skip("cannot become another user");
		allow_seconds(30);
		node = NODE(0);
		CHECK(send_outcome(
			node, (struct transfer){ .len = 8, .peer = insert(node, &server->name) }));
		leave();
	}
	reap(&child);
	CHECK(!receive->done);
	expect_service(server);
}

TEST(stranger_with_another_auth_key, RDM)
{
	static const char *const keys[] = { "job-2", "job-11", NULL, "job-1" };
	struct operation *receive;
	struct node *server;

	shorten_timeouts();
	server = NODE(.auth_key = "job-1");
	receive = RECV(server, .len = 8);
	for (size_t i = 0; i < COUNT(keys); i++) {
		struct node *client = NODE(.auth_key = keys[i]);
		int error = send_outcome(
			client, (struct transfer){ .len = 8,
						   .seed = i + 1,
						   .peer = insert(client, &server->name) });

		trying("key %zu", i);
		EQUAL(error == 0, i + 1 == COUNT(keys));
	}
	BROUGHT(receive, 8, COUNT(keys));
}
