/* lnx over a plug-in. over-opx provides the adapter, and reads the traffic in the log. */
#include "../suite/fixture.h"

TEST(plugin_serves_beside_shm, RDM)
{
	const char *expected = getenv("EXPECTED_FABRIC");
	struct node *node = NULL;
	struct process others[2];

	if (!expected)
		skip("it needs an adapter, and EXPECTED_FABRIC");
	config.node = NULL;
	for (int distant = 0; distant < 2; distant++) {
		if (!in_child(&others[distant]))
			continue;
		set_number("FI_LNX_DISABLE_SHM", distant);
		node = TOWARD(&others[distant], 0);
		BROUGHT(RECV(node, .len = MIB), MIB, 1);
		DONE(SEND(node, .len = 100, .seed = 2));
		synchronize(&others[distant]);
		leave();
	}
	node = NODE(0);
	CHECK(!strcmp(node->info->fabric_attr->name, expected));
	for (int distant = 0; distant < 2; distant++) {
		DONE(SEND(node, .len = MIB, .seed = 1, .peer = meet(node, &others[distant])));
		BROUGHT(RECV(node, .len = 100), 100, 2);
		synchronize(&others[distant]);
		reap(&others[distant]);
	}
}
