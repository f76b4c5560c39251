/* More peers than descriptors: idle connections give theirs up, and go on working. */
#include <fcntl.h>
#include <poll.h>

#include "user.h"

#define SERVER_LIMIT 64
#define CLIENTS 80
/* More than the datagrams that one socket may have unread, with the kernel's usual buffer. */
#define SLEEPERS 300

/* Each polls only during its own turn. In the second round the server speaks first. */
static void be_the_clients(struct process *server)
{
	struct node *clients[CLIENTS];
	struct name name;

	limit_descriptors(1024);
	hear(server, &name, sizeof(name));
	for (size_t i = 0; i < CLIENTS; i++) {
		clients[i] = NODE(0);
		insert(clients[i], &name);
		DONE(SEND(clients[i], .len = sizeof(name), .buf = &clients[i]->name));
		BROUGHT(RECV(clients[i], .len = 8), 8, i + 1);
		clients[i]->paused = true;
	}
	for (size_t i = 0; i < CLIENTS; i++) {
		clients[i]->paused = false;
		BROUGHT(RECV(clients[i], .len = 5000), 5000, i + 1);
		DONE(SEND(clients[i], .len = 8, .seed = i + 1));
		clients[i]->paused = true;
	}
	synchronize(server);
	_exit(EXIT_SUCCESS);
}

MANUAL_TEST(parking_serves_more_clients_than_there_are_descriptors, RDM)
{
	struct process clients;
	struct node *server;

	if (!provider_is("shm") && !runs_over_ip())
		skip("an endpoint for each client would not fit the device");
	set_number("FI_WEFT_LINGER_MS", 0);
	become_new_user();
	if (in_child(&clients))
		be_the_clients(&clients);
	limit_descriptors(SERVER_LIMIT);
	server = NODE(0);
	tell(&clients, &server->name, sizeof(server->name));
	for (size_t i = 0; i < CLIENTS; i++) {
		struct name name;

		trying("client %zu", i);
		DONE(RECV(server, .len = sizeof(name), .buf = &name));
		EQUAL(insert(server, &name), i);
		SEND(server, .len = 8, .seed = i + 1, .peer = i, .form = INJECT);
	}
	for (size_t i = 0; i < CLIENTS; i++) {
		trying("client %zu again", i);
		DONE(SEND(server, .len = 5000, .seed = i + 1, .peer = i));
		BROUGHT(RECV(server, .len = 8), 8, i + 1);
	}
	synchronize(&clients);
	reap(&clients);
	leave();
}

static void need_shm(void)
{
	if (!provider_is("shm"))
		skip("needs the shm provider");
	become_new_user();
}

/* Leaves so few descriptors that connections which take them are parked when they are idle. */
static size_t leave_descriptors(size_t count)
{
	size_t used;

	for (int i = 0; i < 128; i++)
		CHECK(open("/dev/null", O_RDONLY | O_CLOEXEC) >= 0);
	used = count_descriptors();
	limit_descriptors(used + count);
	return used;
}

static bool is_woken(struct node *node)
{
	struct pollfd wait = { .events = POLLIN };

	OK(fi_control(&node->rx_cq->fid, FI_GETWAIT, &wait.fd));
	return poll(&wait, 1, 0) == 1;
}

/* On success it is paused, and will stay asleep unless something wakes it. */
static bool falls_asleep(struct node *node)
{
	struct fid *cq = &node->rx_cq->fid;

	node->paused = !fi_trywait(node->fabric, &cq, 1) && !is_woken(node);
	return node->paused;
}

/* None of them reads its wake-up before the last has had one. */
MANUAL_TEST(parking_leaves_a_way_to_wake_every_sleeper, RDM)
{
	struct node *hub, *peers[SLEEPERS];
	size_t descriptors;

	need_shm();
	limit_descriptors((rlim_t)20 * SLEEPERS);
	hub = NODE(0);
	for (size_t i = 0; i < SLEEPERS; i++) {
		peers[i] = NODE(.wait = FI_WAIT_FD);
		peers[i]->paused = true;
		insert(hub, &peers[i]->name);
	}
	descriptors = leave_descriptors(2 * SLEEPERS + 4);
	for (size_t i = 0; i < SLEEPERS; i++) {
		peers[i]->paused = false;
		EXCHANGE(hub, peers[i], .len = 8, .peer = i, .flags = FI_DELIVERY_COMPLETE);
		peers[i]->paused = true;
	}
	for (size_t i = 0; i < SLEEPERS; i++)
		peers[i]->paused = false;
	AWAIT(count_descriptors() == descriptors);
	/* The first attempt starts a short timer, which would wake it too. */
	for (size_t i = 0; i < SLEEPERS; i++) {
		falls_asleep(peers[i]);
		peers[i]->paused = false;
	}
	idle(20);
	for (size_t i = 0; i < SLEEPERS; i++) {
		trying("sleeper %zu", i);
		AWAIT(falls_asleep(peers[i]));
		OK(TRY(hub, FI_SEND, .len = 8, .seed = i + 1, .peer = i, .form = INJECT));
		CHECK(is_woken(peers[i]));
	}
	for (size_t i = 0; i < SLEEPERS; i++) {
		peers[i]->paused = false;
		BROUGHT(RECV(peers[i], .len = 8), 8, i + 1);
		peers[i]->paused = true;
	}
	leave();
}

/* The sender never polls, so it knows nothing of its peer but what is in their rings. */
MANUAL_TEST(parking_needs_no_help_from_the_peer, RDM)
{
	size_t descriptors;
	struct pair p;

	need_shm();
	p = PAIR(.wait = FI_WAIT_FD);
	descriptors = leave_descriptors(6);
	p.a->paused = true;
	OK(TRY(p.a, FI_SEND, .len = 8, .seed = 1, .form = INJECT));
	BROUGHT(RECV(p.b, .len = 8), 8, 1);
	AWAIT(count_descriptors() == descriptors + 1);
	AWAIT(falls_asleep(p.b));
	OK(TRY(p.a, FI_SEND, .len = 4096, .seed = 2, .form = INJECT));
	CHECK(is_woken(p.b));
	p.b->paused = false;
	BROUGHT(RECV(p.b, .len = 4096), 4096, 2);
	p.a->paused = false;
	AWAIT(count_descriptors() == descriptors);
	EXCHANGE(p.b, p.a, .len = MIB);
	leave();
}

/* Another endpoint has taken the dead one's name by the time that anybody looks. */
static void expect_parked_death_to_show(void)
{
	struct operation *pending;
	size_t descriptors, mappings;
	struct process child;
	struct node *node;
	struct name name;

	if (in_child(&child)) {
		node = TOWARD(&child, .caps = FI_TAGGED);
		tell(&child, &node->name, sizeof(name));
		synchronize(&child);
		OK(TRY(node, FI_SEND, .len = 4096, .seed = 1, .form = INJECT));
		tell(&child, "", 1);
		pause();
	}
	node = TOWARD(&child, .caps = FI_TAGGED);
	hear(&child, &name, sizeof(name));
	mappings = count_mappings();
	descriptors = leave_descriptors(6);
	pending = post_unanswered(node);
	AWAIT(count_descriptors() == descriptors && count_mappings() == mappings + 3);
	/* Its peer lives through at least one check. */
	idle(1200 / (int)config.scale);
	CHECK(!pending->done);
	node->paused = true;
	synchronize(&child);
	hear(&child, &(char){ 0 }, 1);
	kill_child(&child);
	limit_descriptors(1024);
	NODE(.at = &name);
	node->paused = false;
	expect_peer_gone(pending);
	BROUGHT(RECV(node, .len = 4096), 4096, 1);
	AWAIT(count_mappings() == mappings + 1);
}

MANUAL_TEST(parking_hides_no_death, RDM)
{
	need_shm();
	expect_parked_death_to_show();
	leave();
}

MANUAL_TEST(parking_hides_no_death_in_a_shared_folder, RDM)
{
	char folder[] = "/tmp/weft-faults-XXXXXX";

	need_shm();
	CHECK(mkdtemp(folder));
	OK(setenv("FI_SHM_SOCKET_DIR", folder, 1));
	expect_parked_death_to_show();
	close_nodes();
	OK(rmdir(folder));
	leave();
}
