/* cmocka cases on the simulated link. Times are the virtual clock's. */
#ifndef WEFT_SITUATION_H
#define WEFT_SITUATION_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "simulated_host.h"

#define KIB ((size_t)1024)
#define LONG (150 * KIB) /* three frames */
#define ANY_TAG 0, UINT64_MAX
#define WEATHERS 12

/* It starts with every host open, in calm weather. */
#define TEST(name) cmocka_unit_test_setup_teardown(name, situation_start, situation_stop)

int situation_start(void **state);
int situation_stop(void **state);
/* With hosts 0 and 1 only. */
void restart_in_weather(uint64_t seed);

/* With hosts 0 and 1 only, in calm weather, on a link that resumes. A key may be NULL. */
void restart_with_sessions(uint64_t seed, const char *key_0, const char *key_1);

/* Lets the hosts act. The raw end's next frame must then have this opcode; returns its data word.
 */
uint64_t raw_expect(enum opcode opcode, void *payload, size_t room);
/* The same for a goodbye, after which the connection must end. Closes the raw end. */
void raw_expect_goodbye(enum goodbye reason);

void assert_ended(const struct job *job, int error);
void assert_received(const struct job *receive, const struct job *send);
/* The host has no unexpected message. */
void assert_nothing_waits(int host);
void exchange(int from, int to, size_t size);
size_t unfinished(void);
/* One of everything, toward `to`. */
void post_every_kind(int from, int to, size_t long_size);

#endif
