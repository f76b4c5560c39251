/* Hosts and containers: namespaces, denied system calls, signals and exhausted resources. */
#include "system.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

/* Messages and RMA of all sizes in both directions. Each end calls it, with another `side`. */
static void trade(struct node *node, struct process *other, bool side)
{
	struct region *mine = expose(node, 2 * MIB, REMOTE_ACCESS), theirs;

	tell(other, mine, sizeof(*mine));
	hear(other, &theirs, sizeof(theirs));
	for (size_t len = 8; len <= 2 * MIB; len *= 64) {
		struct operation *receive = RECV(node, .len = len);

		DONE(WRITE(node, .len = len, .seed = len + side, .region = &theirs,
			   .flags = FI_DELIVERY_COMPLETE));
		BROUGHT(READ(node, .len = len, .region = &theirs), len, len + side);
		DONE(SEND(node, .len = len, .seed = len + side));
		BROUGHT(receive, len, len + !side);
		CHECK(holds(mine->buf, len, len + !side));
		synchronize(other);
	}
}

TEST(kill_leaves_no_file_and_a_tiny_dev_shm_serves, RDM)
{
	static const char *const places[] = { "/dev/shm", "/tmp", "/var/tmp", "/run" };
	struct process child;
	struct node *node;
	char name[32];

	if (provider_is("opx"))
		skip("the adapter's model keeps its wire in files");
	snprintf(name, sizeof(name), "faults-%d", (int)getpid());
	enter_namespaces(CLONE_NEWNS);
	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL))
		skip("cannot make mounts private: %s", strerror(errno));
	/* Plug-ins load now, while a build tree under /tmp is still in sight. */
	close_node(NODE(0));
	for (size_t i = 0; i < COUNT(places); i++)
		if (mount("none", places[i], "tmpfs", 0, "size=1m"))
			skip("cannot mount on %s: %s", places[i], strerror(errno));
	if (in_child(&child)) {
		trade(TOWARD(&child, .caps = FI_RMA | FI_SHARED_AV, .av_name = name), &child, true);
		pause();
	}
	node = TOWARD(&child, .caps = FI_RMA);
	trade(node, &child, false);
	kill_child(&child);
	for (size_t i = 0; i < COUNT(places); i++) {
		trying("%s", places[i]);
		EQUAL(count_entries(places[i]), 0);
	}
}

TEST(no_signal_action_is_changed, ALL)
{
	struct sigaction before[32] = { 0 }, after;
	struct pair p;

	for (int number = 1; number < 32; number++)
		OK(sigaction(number, NULL, &before[number]));
	p = PAIR(.progress = FI_PROGRESS_AUTO);
	EXCHANGE(p.a, p.b, .len = 1000);
	for (int number = 1; number < 32; number++) {
		trying("%s", strsignal(number));
		OK(sigaction(number, NULL, &after));
		CHECK(after.sa_handler == before[number].sa_handler);
	}
}

/* What a container's default policy does. */
static void deny_cross_memory_calls(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
	};
	struct sock_fprog program = { COUNT(filter), filter };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		skip("cannot install a seccomp filter: %s", strerror(errno));
}

static void prefer_cross_memory_calls(void)
{
	set_number("FI_SHM_CMA", 1);
	set_number("FI_SHM_CMA_SIZE", 16 * KIB);
}

TEST(cross_memory_calls_denied_from_the_start, RDM)
{
	struct process other;
	bool child;

	prefer_cross_memory_calls();
	deny_cross_memory_calls();
	child = in_child(&other);
	trade(TOWARD(&other, .caps = FI_RMA), &other, child);
	child ? leave() : reap(&other);
}

TEST(cross_memory_calls_denied_later_on, RDM)
{
	struct process other;
	struct node *node;
	bool child;

	prefer_cross_memory_calls();
	child = in_child(&other);
	node = TOWARD(&other, .caps = FI_RMA);
	for (int round = 0; round < 3; round++) {
		trade(node, &other, child);
		if (round == child)
			deny_cross_memory_calls();
	}
	child ? leave() : reap(&other);
}

/* Both ends are process 1, with the same layout: a copy by process id would read the wrong one. */
TEST(separate_pid_namespaces, RDM)
{
	struct process other, inner;
	bool child;

	prefer_cross_memory_calls();
	enter_namespaces(CLONE_NEWUTS);
	child = in_child(&other);
	if (unshare(CLONE_NEWPID))
		skip("cannot make a pid namespace: %s", strerror(errno));
	if (in_child(&inner)) {
		EQUAL(getpid(), 1);
		trade(TOWARD(&other, .caps = FI_RMA), &other, child);
		leave();
	}
	close(other.stream);
	other.stream = -1;
	reap(&inner);
	if (!child)
		reap(&other);
	/* A leak check could not start its thread: the new namespace has ended. */
	leave();
}

TEST(shared_folder_without_a_shared_network, RDM)
{
	char folder[] = "/tmp/weft-faults-XXXXXX";
	struct process other;
	bool child;

	if (!provider_is("shm"))
		skip("the setting belongs to shm");
	enter_namespaces(CLONE_NEWNET);
	CHECK(mkdtemp(folder));
	OK(setenv("FI_SHM_SOCKET_DIR", folder, 1));
	child = in_child(&other);
	if (child)
		OK(unshare(CLONE_NEWNET));
	trade(TOWARD(&other, .caps = FI_RMA), &other, child);
	child ? leave() : reap(&other);
	close_nodes();
	OK(rmdir(folder));
}

/* These are the two files that a kill leaves, and only with the setting. */
TEST(shared_folder_after_a_kill, RDM)
{
	char folder[] = "/tmp/weft-faults-XXXXXX";
	struct process child;
	struct node *client;
	struct name name;

	if (!provider_is("shm"))
		skip("the setting belongs to shm");
	CHECK(mkdtemp(folder));
	OK(setenv("FI_SHM_SOCKET_DIR", folder, 1));
	if (in_child(&child)) {
		tell(&child, &NODE(0)->name, sizeof(name));
		pause();
	}
	hear(&child, &name, sizeof(name));
	kill_child(&child);
	EQUAL(count_entries(folder), 2);
	client = NODE(0);
	EXCHANGE(client, NODE(.at = &name), .len = 8, .peer = insert(client, &name));
	close_nodes();
	OK(rmdir(folder));
}

static volatile sig_atomic_t interruptions;

static void count_interruption(int number)
{
	interruptions++;
}

TEST(signals_harm_no_transfer, RELIABLE)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1 };
	struct itimerspec often = { { 0, 200000L * config.scale }, { 0, 1 } };
	struct sigaction action = { .sa_handler = count_interruption };
	struct fi_cq_tagged_entry entry;
	struct process other;
	bool child = in_child(&other);
	struct node *node;
	timer_t timer;

	OK(sigaction(SIGUSR1, &action, NULL));
	OK(timer_create(CLOCK_MONOTONIC, &event, &timer));
	OK(timer_settime(timer, 0, &often, NULL));
	node = TOWARD(&other, .caps = FI_RMA, .wait = FI_WAIT_UNSPEC);
	while (interruptions < 20)
		EQUAL(fi_cq_sread(node->rx_cq, &entry, 1, NULL, 2), -FI_EAGAIN);
	for (int round = 0; round < 3; round++)
		trade(node, &other, child);
	child ? leave() : reap(&other);
	close_nodes();
	OK(timer_delete(timer));
}

static void set_limit(int resource, rlim_t value)
{
	struct rlimit limit;

	OK(getrlimit(resource, &limit));
	limit.rlim_cur = value < limit.rlim_max ? value : limit.rlim_max;
	OK(setrlimit(resource, &limit));
}

/* Takes every descriptor that is left. Returns how many that was. */
static size_t hoard_descriptors(int *hoard, size_t most)
{
	size_t count = 0;

	set_limit(RLIMIT_NOFILE, most);
	while ((hoard[count] = open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0)
		count++;
	return count;
}

static int keep(struct node *node, int status, void *object)
{
	if (!status)
		own(node, *(struct fid **)object);
	return status;
}

/* The steps of open_node(), of which any may fail. */
static bool try_to_open(struct fi_info *info)
{
	struct fi_cq_attr cq_attr = { .wait_obj = FI_WAIT_FD };
	struct fi_av_attr av_attr = { 0 };
	struct node *n = allocate(sizeof(*n));
	bool failed = keep(n, fi_fabric(info->fabric_attr, &n->fabric, NULL), &n->fabric) ||
		      keep(n, fi_domain(n->fabric, info, &n->domain, NULL), &n->domain) ||
		      keep(n, fi_av_open(n->domain, &av_attr, &n->av, NULL), &n->av) ||
		      keep(n, fi_cq_open(n->domain, &cq_attr, &n->rx_cq, NULL), &n->rx_cq) ||
		      keep(n, fi_endpoint(n->domain, info, &n->ep, NULL), &n->ep) ||
		      fi_ep_bind(n->ep, &n->av->fid, 0) ||
		      fi_ep_bind(n->ep, &n->rx_cq->fid, FI_TRANSMIT | FI_RECV) || fi_enable(n->ep);

	close_node(n);
	return !failed;
}

TEST(no_descriptors_to_open_with, ADDRESSED)
{
	struct fi_info *info = DOMAIN(.progress = FI_PROGRESS_AUTO)->info;
	size_t before = count_descriptors(), hoarded, spare = 0;
	int hoard[257];

	if (provider_is("opx"))
		skip("the adapter's model needs descriptors of its own, and aborts without");
	for (hoarded = hoard_descriptors(hoard, 256); !try_to_open(info); spare++) {
		CHECK(hoarded > 0);
		close(hoard[--hoarded]);
	}
	while (hoarded)
		close(hoard[--hoarded]);
	CHECK(spare > 0);
	EQUAL(count_descriptors(), before);
}

/* The kernel applies this limit to shared memory too, and enforces it with a signal. */
TEST(no_signal_under_a_limit_on_file_size, RDM)
{
	struct node *node = DOMAIN(0);
	struct fi_av_attr attr = { .name = "limited" };
	struct fid_av *av;
	bool opened;
	int status;

	if (provider_is("opx"))
		skip("the adapter's model needs shared memory of its own, and aborts without");
	set_limit(RLIMIT_FSIZE, 0);
	status = fi_av_open(node->domain, &attr, &av, NULL);
	opened = try_to_open(node->info);
	set_limit(RLIMIT_FSIZE, RLIM_INFINITY);
	EQUAL(status, -EFBIG);
	EQUAL(opened, !provider_is("shm"));
	set_limit(RLIMIT_FSIZE, 2 * MIB);
	opened = try_to_open(node->info);
	set_limit(RLIMIT_FSIZE, RLIM_INFINITY);
	CHECK(opened);
}

/* The sender may get an error. The receiver must go on sleeping, and recover. */
TEST(no_descriptors_to_accept_with, RDM)
{
	struct fi_cq_tagged_entry entry;
	struct process child;
	struct node *node;
	size_t hoarded;
	int hoard[257];
	struct idle_cost before;

	if (in_child(&child)) {
		node = TOWARD(&child, .caps = FI_TAGGED);
		synchronize(&child);
		send_outcome(node, (struct transfer){ .len = 8, .tag = 1 });
		synchronize(&child);
		AWAIT(!send_outcome(node, (struct transfer){ .len = 8, .tag = 2, .seed = 1 }));
		leave();
	}
	set_number("FI_WEFT_SPIN_US", 0);
	node = TOWARD(&child, .caps = FI_TAGGED, .wait = FI_WAIT_UNSPEC);
	hoarded = hoard_descriptors(hoard, 256);
	synchronize(&child);
	before = idle_cost_now();
	EQUAL(fi_cq_sread(node->rx_cq, &entry, 1, NULL, scaled(300)), -FI_EAGAIN);
	expect_idle_cost(before, (struct idle_cost){ scaled(2000), scaled(1000) });
	while (hoarded)
		close(hoard[--hoarded]);
	synchronize(&child);
	BROUGHT(RECV(node, .len = 8, .tag = 2), 8, 1);
	reap(&child);
}

TEST(no_descriptors_to_connect_with, RDM)
{
	struct process child;
	struct node *node;
	size_t hoarded;
	int hoard[257];

	shorten_timeouts();
	if (in_child(&child)) {
		node = TOWARD(&child, .caps = FI_TAGGED);
		BROUGHT(RECV(node, .len = 8, .tag = 2), 8, 1);
		synchronize(&child);
		leave();
	}
	node = TOWARD(&child, .caps = FI_TAGGED);
	hoarded = hoard_descriptors(hoard, 256);
	/* Any outcome will do, since not every link needs a descriptor for a peer; but it must
	 * come. */
	send_outcome(node, (struct transfer){ .len = 8, .tag = 1 });
	while (hoarded)
		close(hoard[--hoarded]);
	OK(send_outcome(node, (struct transfer){ .len = 8, .tag = 2, .seed = 1 }));
	synchronize(&child);
	reap(&child);
}

static void limit_memory(size_t spare)
{
	if (sanitized())
		skip("a sanitizer cannot run under an address-space limit");
	set_limit(RLIMIT_AS, status_bytes("VmSize:") + spare);
}

TEST(no_memory_for_more_receives, RDM)
{
	struct pair p = PAIR(.caps = FI_TAGGED);
	ssize_t status = 0;

	EXCHANGE(p.a, p.b, .len = 8);
	limit_memory(2 * MIB);
	for (size_t i = 0; i < 10000000 && !status; i++)
		status = fi_trecv(p.b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, NULL);
	set_limit(RLIMIT_AS, RLIM_INFINITY);
	AMONG(status, -FI_ENOMEM, -FI_EAGAIN);
	DONE(SEND(p.a, .tag = 1));
	OK(next_loose(p.b)->entry.err);
	EXCHANGE(p.a, p.b, .len = 8);
}

/* Each message either arrives whole or fails at its sender. */
TEST(no_memory_for_unexpected_messages, RDM)
{
	const size_t count = 2000, len = 4000;
	struct operation *receive;
	struct process child;
	struct node *node;
	size_t delivered = 0;

	shorten_timeouts();
	set_number("FI_WEFT_EAGER_SIZE", 8 * KIB);
	if (in_child(&child)) {
		node = TOWARD(&child, .caps = FI_TAGGED);
		OK(send_outcome(node, (struct transfer){ 0 }));
		synchronize(&child);
		while (delivered < count &&
		       !send_outcome(node, (struct transfer){ .len = len, .tag = 1, .seed = 1 }))
			delivered++;
		tell(&child, &delivered, sizeof(delivered));
		synchronize(&child);
		leave();
	}
	node = TOWARD(&child, .caps = FI_TAGGED);
	receive = DONE(RECV(node, .len = len));
	limit_memory(MIB);
	synchronize(&child);
	hear(&child, &delivered, sizeof(delivered));
	set_limit(RLIMIT_AS, RLIM_INFINITY);
	for (size_t i = 0; i < delivered; i++)
		BROUGHT(RECV(node, .len = len, .tag = 1, .buf = receive->buf), len, 1);
	synchronize(&child);
	reap(&child);
}
