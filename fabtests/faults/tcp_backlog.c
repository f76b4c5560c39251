/* A listener whose queue is full looks like a host that is down, and must not be taken for one. */
#include "system.h"

#define SENDERS 12
#define TIMEOUT_MS 700

/* Every second sender injects, and tries again for as long as it is told to. */
static bool post_first_messages(struct operation *const *sends, bool *posted)
{
	bool all = true;

	for (size_t i = 0; i < SENDERS; i++) {
		ssize_t status = posted[i] ? 0 : try_post(sends[i]);

		trying("sender %zu", i);
		AMONG(status, 0, -FI_EAGAIN);
		posted[i] = !status;
		all &= posted[i];
	}
	return all;
}

MANUAL_TEST(full_accept_queue_fails_no_first_message, RDM)
{
	struct operation *sends[SENDERS];
	bool posted[SENDERS] = { 0 };
	struct node *receiver;

	need_tcp();
	make_hosts(1);
	enter_host(0);
	write_file("/proc/sys/net/core/somaxconn", "2");
	set_number("FI_WEFT_PEER_TIMEOUT_MS", scaled(TIMEOUT_MS));
	receiver = NODE(.caps = FI_TAGGED);
	receiver->paused = true;
	for (size_t i = 0; i < SENDERS; i++) {
		struct node *sender = NODE(.caps = FI_TAGGED);

		insert(sender, &receiver->name);
		sends[i] =
			prepare(sender, FI_SEND,
				(struct transfer){
					.len = 8, .tag = i + 1, .form = i % 2 ? INJECT : PLAIN });
	}
	for (int64_t end = deadline_in(4 * TIMEOUT_MS); now_ms() < end; sleep_ms(1)) {
		post_first_messages(sends, posted);
		progress();
	}
	receiver->paused = false;
	AWAIT(post_first_messages(sends, posted));
	for (size_t i = 0; i < SENDERS; i++) {
		trying("sender %zu", i);
		DELIVERED(DONE(sends[i]), RECV(receiver, .len = 8, .tag = i + 1));
	}
}
