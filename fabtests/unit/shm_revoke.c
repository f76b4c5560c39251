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
static void (*after_read)(void);

void __wrap_link_zcopy_done(struct channel *channel, struct zcopy *zcopy, int result);
__typeof__(process_vm_readv) __wrap_process_vm_readv, __real_process_vm_readv;

void __wrap_link_zcopy_done(struct channel *channel, struct zcopy *zcopy, int result)
{
	assert_true(!result || result == LINK_DECLINED);
	container_of(zcopy, struct copy, zcopy)->outcome = result ? DECLINED : DONE;
}

ssize_t __wrap_process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
				const struct iovec *remote, unsigned long remote_count,
				unsigned long flags)
{
	ssize_t result =
		__real_process_vm_readv(pid, local, local_count, remote, remote_count, flags);
	void (*action)(void) = after_read;

	after_read = NULL;
	if (action)
		action();
	return result;
}

static void set_up_side(struct shm_channel *channel, struct shm_channel *peer, int side)
{
	*channel = (struct shm_channel){
		.base.link = &both_links.base,
		.ours = &rings.sides[side],
		.theirs = &rings.sides[!side],
		.their_segment = &segment,
		.their_preamble = { .cookie = 7, .guard_address = &peer->guard },
		.guard = { .cookie = 7, .epoch = 1 },
		.pid = getpid(),
		.looked_in_proc = true,
		.is_in_proc = true,
	};
	list_init(&channel->registrations);
	list_init(&channel->pulls);
	list_init(&channel->copying_entry);
}

static void set_up(void)
{
	struct iovec byte = { source, 1 };

	if (__real_process_vm_readv(getpid(), &byte, 1, &byte, 1, 0) != 1)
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
	shm_assist(&sender);
}

static void expect_only_the_second_to_arrive(void)
{
	for (int round = 0; round < 4 && shm_can_pull(&receiver); round++)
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

/* The receiver has read its half, and the other half is on offer to the sender. */
static void so_is_a_get_that_was_half_done(void **state)
{
	set_up();
	offer(&first, 'a');
	after_read = revoke_and_offer_again;
	expect_only_the_second_to_arrive();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_get_after_the_revocation_is_declined),
		cmocka_unit_test(so_is_a_get_that_was_half_done),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
