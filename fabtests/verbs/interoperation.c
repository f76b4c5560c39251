/*
 * FI_EP_MSG against another library's verbs provider. The other end is this same
 * case, run again with the library that VERBS_OTHER_LIBRARY names in place of ours.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>

#include "../suite/fixture.h"
#include "../suite/runner.h"

#define STREAM 100

static const char *library_in_use(void)
{
	Dl_info found;

	CHECK(dladdr(dlsym(RTLD_DEFAULT, "fi_version"), &found));
	return found.dli_fname;
}

/* Returns true at the end that has the other library. */
static bool split(struct process *other)
{
	const char *library = getenv("VERBS_OTHER_LIBRARY");
	char scale[16];

	if (!library)
		skip("VERBS_OTHER_LIBRARY names no libfabric.so.1");
	if (getenv("VERBS_OTHER_END")) {
		CHECK(!strcmp(library_in_use(), library));
		*other = (struct process){ .stream = STREAM };
		return true;
	}
	CHECK(strcmp(library_in_use(), library) != 0);
	if (!in_child(other))
		return false;
	EQUAL(dup2(other->stream, STREAM), STREAM);
	OK(setenv("LD_PRELOAD", library, 1) || setenv("VERBS_OTHER_END", "1", 1));
	snprintf(scale, sizeof(scale), "%u", config.scale);
	execl("/proc/self/exe", "other", "-p", "verbs", "-s", scale, "-e", "msg",
	      running_test->name, NULL);
	FAIL("cannot run again");
}

static void expect_event(struct event event, uint32_t type, const char *data)
{
	OK(-event.error);
	EQUAL(event.type, type);
	EQUAL(event.len, strlen(data));
	CHECK(!memcmp(event.data, data, event.len));
}

static struct node *connect_with_data(struct process *other, bool listens)
{
	static const char question[] = "a request that has all of the 55 bytes that it may have";
	struct options options = { .caps = FI_RMA, .format = FI_CQ_FORMAT_DATA };
	struct node *node = listens ? open_domain(options) : open_node(options);
	struct event request;
	struct name name;

	if (!listens) {
		hear(other, &name, sizeof(name));
		OK(fi_connect(node->ep, name.bytes, question, strlen(question)));
		expect_event(next_event(node), FI_CONNECTED, "welcome");
		return node;
	}
	start_listening(node);
	tell(other, &node->name, sizeof(name));
	request = next_event(node);
	expect_event(request, FI_CONNREQ, question);
	create_for_request(node, &request);
	OK(fi_accept(node->ep, "welcome", strlen("welcome")));
	EQUAL(next_event(node).type, FI_CONNECTED);
	return node;
}

static void trade_messages(struct node *node, struct process *other, bool foreign)
{
	for (size_t len = 1; len <= 65537; len = next_size(len)) {
		struct operation *receive = RECV(node, .len = len);

		trying("%zu bytes", len);
		synchronize(other);
		DONE(SEND(node, .len = len, .seed = len + foreign, .data = 0x01020300U + foreign));
		BROUGHT(receive, len, len + !foreign);
		EQUAL(receive->entry.data, 0x01020300 + !foreign);
	}
}

static void converse(bool ours_listens)
{
	struct process other;
	bool foreign = split(&other);
	struct node *node = connect_with_data(&other, foreign != ours_listens);
	struct region *mine = expose(node, 100000, REMOTE_ACCESS), theirs;

	trade_messages(node, &other, foreign);
	tell(&other, mine, sizeof(*mine));
	hear(&other, &theirs, sizeof(theirs));
	DONE(WRITE(node, .len = mine->len, .seed = 1 + foreign, .region = &theirs));
	BROUGHT(READ(node, .len = mine->len, .region = &theirs), mine->len, 1 + foreign);
	synchronize(&other);
	CHECK(holds(mine->buf, mine->len, 1 + !foreign));
	if (foreign == ours_listens)
		OK(fi_shutdown(node->ep, 0));
	else
		EQUAL(next_event(node).type, FI_SHUTDOWN);
	foreign ? leave() : reap(&other);
}

TEST(other_library_connects, MSG)
{
	converse(true);
}

TEST(other_library_listens, MSG)
{
	converse(false);
}
