/* Who counts as the same user on shm, when user namespaces number users as they like. */
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "user.h"

/* The id that all users have who are not mapped in a namespace. */
#define OVERFLOW_ID 65534

static void need_shm(void)
{
	if (!provider_is("shm"))
		skip("only shm knows its peer's user");
}

static void need_new_user(void)
{
	if (!become_new_user())
		skip("cannot become another user");
}

/* Moves to a user namespace that maps our user to this id, and nobody else. */
static void take_id(uid_t id)
{
	uid_t outer = geteuid();
	FILE *map;

	/* A process that is not dumpable may not write its own map. */
	OK(prctl(PR_SET_DUMPABLE, 1));
	if (unshare(CLONE_NEWUSER))
		skip("cannot make a user namespace: %s", strerror(errno));
	map = fopen("/proc/self/uid_map", "we");
	if (!map || fprintf(map, "%u %u 1", id, outer) < 0 || fclose(map))
		skip("cannot map a user: %s", strerror(errno));
}

static void trade_under_ids(uid_t parents, uid_t childs)
{
	struct process other;
	struct node *node;
	size_t mappings;
	bool child;

	if (!provider_is("lnx"))
		need_shm();
	become_new_user();
	child = in_child(&other);
	take_id(child ? childs : parents);
	node = TOWARD(&other, 0);
	mappings = count_mappings();
	synchronize(&other);
	for (size_t len = 8; len <= 2 * MIB; len *= 64) {
		struct operation *receive = RECV(node, .len = len);

		DONE(SEND(node, .len = len, .seed = len + child));
		BROUGHT(receive, len, len + !child);
	}
	AWAIT(count_mappings() > mappings);
	synchronize(&other);
	if (!child)
		reap(&other);
	leave();
}

TEST(user_with_two_ids_is_one_user, RDM)
{
	trade_under_ids(0, 1000);
}

/* Sockets give a descriptor for the peer's process from Linux 6.5 on, as SO_PEERPIDFD. */
static void need_peer_descriptors(void)
{
	socklen_t size = sizeof(int);
	int ends[2], process;

	OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
	if (getsockopt(ends[0], SOL_SOCKET, 77, &process, &size))
		skip("the kernel cannot tell one unmapped user from another");
}

TEST(user_with_the_overflow_id_reaches_itself, RDM)
{
	need_peer_descriptors();
	trade_under_ids(OVERFLOW_ID, OVERFLOW_ID);
}

/* Each sees the other under its own id. */
TEST(users_with_the_overflow_id_are_kept_apart, RDM)
{
	struct operation *receive;
	struct process other;
	struct node *node;
	bool child;

	need_shm();
	shorten_timeouts();
	child = in_child(&other);
	need_new_user();
	take_id(OVERFLOW_ID);
	node = TOWARD(&other, 0);
	receive = RECV(node, .len = 8);
	EQUAL(send_outcome(node, (struct transfer){ .len = 8 }), FI_EACCES);
	synchronize(&other);
	CHECK(!receive->done);
	if (!child)
		reap(&other);
	leave();
}

static bool name_is_taken(const struct name *name)
{
	struct node *node = DOMAIN(.at = name);
	struct fi_cq_attr attr = { 0 };
	int error = fi_endpoint(node->domain, node->info, &node->ep, NULL);

	if (!error) {
		own(node, &node->ep->fid);
		OK(fi_cq_open(node->domain, &attr, &node->rx_cq, NULL));
		own(node, &node->rx_cq->fid);
		OK(fi_ep_bind(node->ep, &node->av->fid, 0));
		OK(fi_ep_bind(node->ep, &node->rx_cq->fid, FI_TRANSMIT | FI_RECV));
		error = fi_enable(node->ep);
	}
	close_node(node);
	return error == -FI_EADDRINUSE;
}

/* The second to come gets nothing of the first's, and the first nothing of the second's. */
TEST(users_may_choose_the_same_name, RDM)
{
	struct node *server, *client;
	struct operation *receive;
	struct process child;
	struct name name;

	need_shm();
	shorten_timeouts();
	if (in_child(&child)) {
		need_new_user();
		hear(&child, &name, sizeof(name));
		client = NODE(0);
		insert(client, &name);
		EQUAL(send_outcome(client, (struct transfer){ .len = 8 }), FI_EACCES);
		server = NODE(.at = &name);
		EXCHANGE(client, server, .len = 8);
		CHECK(name_is_taken(&name));
		synchronize(&child);
		synchronize(&child);
		CHECK(name_is_taken(&name));
		leave();
	}
	server = NODE(0);
	receive = RECV(server, .len = 8);
	tell(&child, &server->name, sizeof(name));
	synchronize(&child);
	CHECK(name_is_taken(&server->name));
	client = NODE(0);
	DELIVERED(SEND(client, .len = 8, .peer = insert(client, &server->name)), receive);
	close_node(server);
	synchronize(&child);
	reap(&child);
}
