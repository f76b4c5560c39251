/*
 * Strangers at an endpoint's door: stray bytes, other versions, other users and other keys.
 *
 * Stray bytes go only to sockets that a node of this very process has just opened.
 */
#include "system.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/socket.h>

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
	if (config.type == FI_EP_MSG)
		start_listening(node = DOMAIN(.caps = FI_TAGGED));
	else
		node = NODE(.caps = FI_TAGGED | FI_RMA);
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

/* A passive endpoint advances when its EQ is read. No stranger may cause an event there. */
static bool no_event(struct node *server)
{
	uint32_t type;

	EQUAL(fi_eq_read(server->eq, &type, &(struct fi_eq_cm_entry){ 0 },
			 sizeof(struct fi_eq_cm_entry), 0),
	      -FI_EAGAIN);
	return true;
}

static void expect_service(struct node *server)
{
	struct node *client = NODE(.caps = FI_TAGGED);

	if (config.type == FI_EP_MSG)
		connect_to(client, server);
	else
		EQUAL(insert(client, &server->name), 0);
	EXCHANGE(client, server, .len = 100000, .tag = 0x5e41ce);
	if (config.type != FI_EP_MSG)
		close_node(client);
}

TEST(stranger_is_dropped_and_logged, FRAMED)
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
	AWAIT(no_event(server) && warnings[0] && (door.type == SOCK_DGRAM || hung_up(fd)));
	close(fd);
	AWAIT(no_event(server) && count_descriptors() == descriptors);
	expect_service(server);
}

TEST(stranger_that_stays_silent_is_dropped, FRAMED)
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
		AWAIT(no_event(server) && hung_up(fds[i]));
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
	/* Where a change spoilt the message, the same endpoint's next greeting brings that up. */
	while (server->loose)
		EQUAL(next_loose(server)->entry.err, FI_ECONNRESET);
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
MANUAL_TEST(stranger_in_shared_memory, RDM)
{
	struct node *server;

	if (!provider_is("shm"))
		skip("needs the shm provider");
	server = NODE(.caps = FI_TAGGED);
	for (uint64_t round = 0; round < 30; round++) {
		/* Ruined messages may be kept, under any tag that the scribbling leaves them. */
		uint64_t state = config.seed + round, tag = 0xc0ffee0123456700 + round;
		struct process child;

		trying("round %d", (int)round);
		if (in_child(&child)) {
			struct node *node = NODE(.caps = FI_TAGGED);

			insert(node, &server->name);
			OK(send_outcome(node, (struct transfer){ .len = 8, .tag = tag }));
			synchronize(&child);
			for (size_t len = 8; len < 100000; len *= 3)
				TRY(node, FI_SEND, .len = len, .tag = 1);
			scribble_on_shared_memory(&state);
			tell(&child, "", 1);
			pause();
		}
		DONE(RECV(server, .len = 8, .tag = tag));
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

/* Passes on what has come, and returns how much that was. */
static size_t relay(int from, int to, uint8_t *bytes, size_t room)
{
	ssize_t got = recv(from, bytes, room, MSG_DONTWAIT);

	if (got <= 0)
		return 0;
	EQUAL(send(to, bytes, (size_t)got, MSG_NOSIGNAL), got);
	return (size_t)got;
}

/* Stands between a client and the server during one write, and returns what the client sent. */
static size_t record_write(const struct door *server, const struct region *region, uint8_t *bytes,
			   size_t most)
{
	struct door door;
	struct node *gone = open_with_door(&door), *client = NODE(.caps = FI_RMA);
	int listener = socket(door.address.ss_family, door.type | SOCK_NONBLOCK, 0), near, far;
	struct operation *write;
	uint8_t reply[512];
	size_t len = 0;

	insert(client, &gone->name);
	close_node(gone);
	OK(bind(listener, (struct sockaddr *)&door.address, door.len));
	OK(listen(listener, 1));
	write = WRITE(client, .len = region->len, .seed = 1, .region = region);
	AWAIT((near = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0);
	far = knock(server, NULL, 0);
	AWAIT((len += relay(near, far, bytes + len, most - len),
	       relay(far, near, reply, sizeof(reply)), write->done));
	DONE(write);
	/* Its goodbye ends the session, so that only the proof stands in a replay's way. */
	close_node(client);
	AWAIT((relay(near, far, reply, sizeof(reply)), hung_up(far)));
	close(near);
	close(far);
	close(listener);
	return len;
}

TEST(stranger_that_replays_a_proved_session_touches_no_memory, RDM)
{
	struct region *region;
	uint8_t recording[1024];
	struct node *server;
	struct door door;
	size_t len;
	int fd;

	if (!provider_is("tcp"))
		skip("the recording is of one TCP stream");
	OK(setenv("FI_WEFT_KEY", "the key of this job", 1));
	capture_log();
	server = open_with_door(&door);
	region = expose(server, 64, REMOTE_ACCESS);
	len = record_write(&door, region, recording, sizeof(recording));
	CHECK(holds(region->buf, region->len, 1));
	memset(region->buf, UNTOUCHED, region->len);
	fd = knock(&door, recording, len);
	AWAIT(hung_up(fd));
	close(fd);
	CHECK(untouched(region->buf, region->len));
	CHECK(strstr(warnings, "different auth keys"));
	expect_service(server);
}

TEST(auth_key_that_cannot_be_checked_is_refused, ALL)
{
	struct fid_pep *listener;
	struct fid_ep *ep;
	struct node *node;

	if (config.type != FI_EP_DGRAM && !on_bare_queue_pair())
		skip("this type of endpoint checks keys");
	capture_log();
	node = DOMAIN(.auth_key = "job-1");
	EQUAL(fi_endpoint(node->domain, node->info, &ep, NULL), -FI_EINVAL);
	CHECK(strstr(warnings, "cannot check an auth key"));
	if (config.type == FI_EP_MSG)
		EQUAL(fi_passive_ep(node->fabric, node->info, &listener, NULL), -FI_EINVAL);
}

TEST(stranger_with_another_auth_key_cannot_connect, MSG)
{
	struct node *server, *client;

	if (on_bare_queue_pair())
		skip("a bare queue pair takes no key");
	server = DOMAIN(.auth_key = "job-1");
	client = NODE(.auth_key = "job-2");
	start_listening(server);
	OK(fi_connect(client->ep, server->name.bytes, NULL, 0));
	EQUAL(next_event(client).error, FI_EACCES);
	no_event(server);
	client = NODE(.auth_key = "job-1");
	connect_to(client, server);
	EXCHANGE(client, server, .len = 8);
}
