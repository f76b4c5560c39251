/* When a connection request's handle is freed, and who gets its connection. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>

#include "object/connreq.h"

#define RACES 2000

/* The sanitizers' runtimes define this, and replace the allocator that mallinfo2() knows. */
size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));

static atomic_size_t turned_away;
static pthread_barrier_t start_line;

static size_t allocated(void)
{
	return __sanitizer_get_current_allocated_bytes ? __sanitizer_get_current_allocated_bytes()
						       : (size_t)mallinfo2().uordblks;
}

static void reject_connection(struct connreq *handle)
{
	turned_away++;
}

static struct connreq *borrowed(size_t size)
{
	struct connreq *handle = malloc(size);

	assert_non_null(handle);
	connreq_init(handle, reject_connection);
	assert_true(connreq_borrow(handle));
	assert_false(connreq_borrow(handle));
	return handle;
}

static void *close_endpoints(void *argument)
{
	struct connreq **handles = argument;

	for (size_t i = 0; i < RACES; i++) {
		pthread_barrier_wait(&start_line);
		connreq_return(handles[i]);
	}
	return NULL;
}

static void a_rejection_and_a_close_in_two_threads_end_it_once(void **state)
{
	static struct connreq *handles[RACES];
	pthread_t closer;

	turned_away = 0;
	for (size_t i = 0; i < RACES; i++)
		handles[i] = borrowed(sizeof(*handles[i]));
	pthread_barrier_init(&start_line, NULL, 2);
	assert_int_equal(pthread_create(&closer, NULL, close_endpoints, handles), 0);
	for (size_t i = 0; i < RACES; i++) {
		pthread_barrier_wait(&start_line);
		assert_int_equal(fi_close(&handles[i]->fid), 0);
	}
	pthread_join(closer, NULL);
	assert_int_equal(turned_away, RACES);
}

static void abandon(size_t count, size_t size)
{
	for (size_t i = 0; i < count; i++)
		connreq_return(borrowed(size));
}

static void abandoned_handles_last_a_while_and_do_not_pile_up(void **state)
{
	const size_t size = 1000;
	struct connreq *late = borrowed(size);
	size_t full;

	turned_away = 0;
	connreq_return(late);
	abandon(ABANDONED_LIMIT - 1, size);
	assert_ptr_equal(connreq_of(&late->fid, reject_connection), late);
	assert_int_equal(fi_close(&late->fid), 0);
	assert_int_equal(turned_away, ABANDONED_LIMIT);
	full = allocated();
	abandon(ABANDONED_LIMIT, size);
	assert_in_range(allocated(), ABANDONED_LIMIT * size, full + 20 * size);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_rejection_and_a_close_in_two_threads_end_it_once),
		cmocka_unit_test(abandoned_handles_last_a_while_and_do_not_pile_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
