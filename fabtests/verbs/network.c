/*
 * Packet loss, a cut wire and a port that is down, between the two devices that "wire" in
 * fabtests/verbs/run makes. The cases are skipped wherever else they are run.
 */
#include <stdio.h>

#include "../faults/system.h"
#include "logged.h"

#define FIRST "203.0.113.1"
#define SECOND "203.0.113.2"
#define SPARE "198.51.100.1"

static void run(const char *command)
{
	trying("%s", command);
	OK(system(command)); /* NOLINT(cert-env33-c) */
	trying("%s", "");
}

static void need_wire(void)
{
	if (access("/sys/class/infiniband/wire1", F_OK))
		skip("there is no wire between two soft devices");
	run("tc qdisc replace dev wire1 root netem && tc qdisc replace dev wire2 root netem");
}

static struct pair pair_across_the_wire(struct options options)
{
	struct options a = options, b = options;
	struct pair p;

	need_wire();
	a.node = FIRST;
	b.node = SECOND;
	p = open_pair(a, b);
	CHECK(!strcmp(p.a->info->domain_attr->name, "wire1"));
	CHECK(!strcmp(p.b->info->domain_attr->name, "wire2"));
	EXCHANGE(p.a, p.b, .len = 8);
	return p;
}

static bool packets_were_dropped(void)
{
	/* NOLINTNEXTLINE(cert-env33-c) */
	return !system("tc -s qdisc show dev wire1 | grep -q 'dropped [1-9][0-9]'");
}

/* It goes on until at least ten packets have been lost. */
TEST(wire_with_loss_delivers_everything, RELIABLE)
{
	struct pair p;

	set_number("FI_VERBS_ACK_TIMEOUT", 14);
	set_number("FI_VERBS_RETRY_COUNT", 7);
	p = pair_across_the_wire((struct options){ 0 });
	run("tc qdisc replace dev wire1 root netem loss 5% && tc qdisc replace dev wire2 root "
	    "netem loss 5%");
	do {
		for (size_t len = 1; len <= 65537; len = next_size(len)) {
			EXCHANGE(p.a, p.b, .len = len);
			EXCHANGE(p.b, p.a, .len = len);
		}
	} while (!packets_were_dropped());
	need_wire();
}

/* Nothing is in flight when the wire is cut, so only the probes can tell. */
TEST(wire_that_is_cut_fails_a_waiting_receive, RELIABLE)
{
	const int timeout_ms = 500;
	struct operation *receive;
	struct pair p;

	set_number("FI_WEFT_PEER_TIMEOUT_MS", scaled(timeout_ms));
	p = pair_across_the_wire(
		(struct options){ .caps = config.type == FI_EP_RDM ? FI_DIRECTED_RECV : 0 });
	receive = RECV(p.a, .len = 8, .directed = true);
	idle(timeout_ms / 2);
	CHECK(!receive->done);
	run("tc qdisc replace dev wire1 root netem loss 100%");
	AWAIT_WITHIN(timeout_ms + DEATH_MS, receive->done);
	FAILS(receive, config.type == FI_EP_RDM ? FI_ETIMEDOUT : FI_ECANCELED);
	need_wire();
}

/*
 * The writer has sent nothing else, and the wire loses its first try. With `refused`, the NIC
 * hands the writes back, and the messages before them have used up most of the credits.
 */
static void expect_injects_to_outlive_an_exit(bool refused)
{
	const size_t messages = refused ? 50 : 0, count = 40;
	struct region *region, regions[2];
	struct process writer;
	struct node *node;

	need_wire();
	set_number("FI_WEFT_LINGER_MS", scaled(PATIENCE_MS));
	if (in_child(&writer)) {
		node = TOWARD(&writer, .node = FIRST, .caps = FI_RMA,
			      .progress = FI_PROGRESS_MANUAL);
		DONE(RECV(node, .len = 8));
		hear(&writer, regions, sizeof(regions));
		for (size_t i = 0; i < messages; i++)
			DONE(SEND(node, .len = 8));
		if (refused)
			DONE(WRITE(node, .len = 8, .region = &regions[0]));
		run("tc qdisc replace dev wire1 root netem loss 100%");
		if (refused)
			WRITE(node, .len = 8, .region = &regions[1], .form = INJECT);
		for (size_t i = 0; i < count; i++)
			WRITE(node, .len = 8, .seed = i + 1, .offset = 8 * i, .region = &regions[0],
			      .form = INJECT);
		need_wire();
		tell(&writer, "", 1);
		exit(EXIT_SUCCESS);
	}
	node = TOWARD(&writer, .node = SECOND, .caps = FI_RMA, .progress = FI_PROGRESS_MANUAL);
	regions[0] = *expose(node, 8 * count, REMOTE_ACCESS);
	region = expose(node, 8, REMOTE_ACCESS);
	regions[1] = *region;
	close_owned(node, &region->mr->fid);
	DONE(SEND(node, .len = 8, .flags = FI_DELIVERY_COMPLETE));
	node->paused = true;
	tell(&writer, regions, sizeof(regions));
	hear(&writer, &(char){ 0 }, 1);
	/* Long enough for a writer that does not wait to be gone. */
	sleep(refused ? 4 : 0);
	node->paused = false;
	reap(&writer);
	for (size_t i = 0; i < count; i++)
		AWAIT(holds(regions[0].buf + 8 * i, 8, i + 1));
}

TEST(wire_injected_writes_outlive_an_exit, RDM)
{
	expect_injects_to_outlive_an_exit(false);
}

TEST(wire_injected_writes_behind_a_wrong_key_outlive_an_exit, RDM)
{
	expect_injects_to_outlive_an_exit(true);
}

/* A soft device accepts no connection once its port has been down, so this case has its own. */
TEST(wire_whose_port_is_down_is_not_offered, RDM)
{
	struct fi_info *hints, *info;

	need_wire();
	capture_log();
	hints = make_hints(&(struct options){ 0 });
	run("ip link set spare up");
	AWAIT(!fi_getinfo(API_VERSION, SPARE, NULL, FI_SOURCE, hints, &info));
	fi_freeinfo(info);
	run("ip link set spare down");
	EQUAL(fi_getinfo(API_VERSION, SPARE, NULL, FI_SOURCE, hints, &info), -FI_ENODATA);
	OK(query(API_VERSION, hints, &info));
	for (const struct fi_info *entry = info; entry; entry = entry->next)
		CHECK(strcmp(entry->domain_attr->name, "spare") != 0);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}
