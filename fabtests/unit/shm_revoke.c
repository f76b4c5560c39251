/* Taking back a buffer that is registered on shm, between two channels that are put together here.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <unistd.h>

#include "shm/channel.h"

#define LENGTH 8192

enum outcome {
	PENDING,
	DONE,
	DECLINED,
};

struct copy {
	struct zcopy zcopy;
	void *handle;
	enum outcome outcome;
	char target[LENGTH];
};

static struct shm_link both_links;
static struct shm_channel sender, receiver;
static struct rings rings;
static struct segment segment;
static struct copy first, second;
static char source[LENGTH];

void __wrap_link_zcopy_done(struct channel *channel, struct zcopy *zcopy, int result);

void __wrap_link_zcopy_done(struct channel *channel, struct zcopy *zcopy, int result)
{
	assert_true(!result || result == LINK_DECLINED);
	container_of(zcopy, struct copy, zcopy)->outcome = result ? DECLINED : DONE;
}

static void set_up_side(struct shm_channel *channel, struct shm_channel *peer, int side)
{
	*channel = (struct shm_channel){
		.base.link = &both_links.base,
		.ours = &rings.sides[side],
		.theirs = &rings.sides[!side],
		.their_segment = &segment,
		.their_pool = segment.pool,
		.their_preamble = { .cookie = 7, .guard_address = &peer->guard },
		.guard = { .cookie = 7, .epoch = 1 },
		.pid = getpid(),
	};
	list_init(&channel->registrations);
	list_init(&channel->pulls);
	list_init(&channel->copying_entry);
}

static void set_up(void)
{
	struct iovec byte = { source, 1 };

	if (process_vm_readv(getpid(), &byte, 1, &byte, 1, 0) != 1)
		skip();
	both_links.segment = &segment;
	list_init(&both_links.copying);
	set_up_side(&sender, &receiver, 0);
	set_up_side(&receiver, &sender, 1);
}

/* Exposes the source with these contents, and queues a get of it. */
static void offer(struct copy *copy, char contents)
{
	*copy = (struct copy){ .zcopy = { .iov = { host_buffer(copy->target, LENGTH) },
					  .count = 1,
					  .length = LENGTH } };
	memset(source, contents, LENGTH);
	assert_int_equal(shm_register_buffer(&sender.base, &(struct buffer){ source, LENGTH, NULL },
					     PEER_GETS_MESSAGE, &copy->zcopy.remote, &copy->handle),
			 0);
	assert_int_equal(shm_get(&receiver.base, &copy->zcopy), LINK_PENDING);
}

static void revoke_and_offer_again(void)
{
	assert_true(shm_revoke(&sender.base, first.handle));
	shm_deregister_buffer(&both_links.base, first.handle);
	offer(&second, 'b');
}

static void expect_only_the_second_to_arrive(void)
{
	for (int round = 0; round < 4 && !list_empty(&receiver.pulls); round++)
		shm_pull(&receiver);
	assert_int_equal(first.outcome, DECLINED);
	assert_int_equal(second.outcome, DONE);
	assert_memory_equal(second.target, source, LENGTH);
	shm_deregister_buffer(&both_links.base, second.handle);
}

static void a_get_after_the_revocation_is_declined(void **state)
{
	set_up();
	offer(&first, 'a');
	revoke_and_offer_again();
	expect_only_the_second_to_arrive();
}

static void relay(uint64_t serial, const struct copy *copy)
{
	struct relay *relay = &receiver.ours->relay;

	relay->count = 1;
	relay->epoch = copy->zcopy.remote.key;
	relay->ranges[0] = (struct iovec){ source, LENGTH };
	relay->request = serial << RELAY_SERIAL_SHIFT;
	shm_serve_relays(&both_links);
}

/* The buffer is registered again, but with other contents. */
static void so_is_a_relay(void **state)
{
	set_up();
	offer(&first, 'a');
	revoke_and_offer_again();
	relay(1, &first);
	assert_int_equal(receiver.ours->relay.answer & (RELAY_REFUSED | RELAY_PIECES),
			 RELAY_REFUSED);
	relay(2, &second);
	assert_int_equal(receiver.ours->relay.answer & (RELAY_REFUSED | RELAY_PIECES), 1);
	shm_deregister_buffer(&both_links.base, second.handle);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_get_after_the_revocation_is_declined),
		cmocka_unit_test(so_is_a_relay),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
