/* The engine's settings, read from the environment as people and scripts write it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <rdma/fi_ext.h>

#include "base/clock.h"
#include "base/duration.h"
#include "base/trim.h"
#include "object/settings.h"

static char heard[1 << 16];

static int hear_all(const struct fi_provider *provider, enum fi_log_level level,
		    enum fi_log_subsys subsystem, uint64_t flags)
{
	return 1;
}

static void hear(const struct fi_provider *provider, enum fi_log_level level,
		 enum fi_log_subsys subsystem, const char *function, int line, const char *message)
{
	size_t length = strlen(heard);

	snprintf(heard + length, sizeof(heard) - length, "%s", message);
}

static int start(void **state)
{
	static struct fi_ops_log ops = { .size = sizeof(ops), .enabled = hear_all, .log = hear };
	static struct fid_logging logger = { .ops = &ops };

	clearenv();
	*heard = '\0';
	settings_define();
	return fi_import_log(fi_version(), 0, &logger);
}

static struct settings read_with(const char *variable, const char *value)
{
	struct settings settings;

	setenv(variable, value, 1);
	settings_read(&settings);
	return settings;
}

static void values_and_items_are_trimmed(void **state)
{
	static const char clean[] = "a b,c";

	assert_null(trim_value(NULL));
	assert_ptr_equal(trim_list(clean, ","), clean);
	assert_string_equal(trim_value(" \t\r\n"), "");
	assert_string_equal(trim_value(" /a , b\r"), "/a , b");
	assert_string_equal(trim_list("\tshm + tcp : a b ,\r,c\r", "+:,"), "shm+tcp:a b,,c");
	assert_ptr_equal(trim_value("same\r"), trim_value(" same"));
}

static void times_take_units_of_time(void **state)
{
	static const struct {
		const char *text;
		uint64_t value;
	} good[] = {
		{ "0", 0 },
		{ " 250\r", 250 * MILLISECOND },
		{ "010", 10 * MILLISECOND },
		{ "+0x10", 16 * MILLISECOND },
		{ "0.5", 500 * MICROSECOND },
		{ "7us", 7 * MICROSECOND },
		{ "7MS", 7 * MILLISECOND },
		{ "1.25 s", 1250 * MILLISECOND },
		{ "2m", 120 * SECOND },
		{ "2 Min\r", 120 * SECOND },
		{ "0.5h", 1800 * SECOND },
		{ "99999999999999999999999.9h", DURATION_LIMIT },
	};

	for (size_t i = 0; i < ARRAY_SIZE(good); i++)
		assert_int_equal(read_with("FI_WEFT_PEER_TIMEOUT_MS", good[i].text).peer_timeout,
				 good[i].value);
	assert_int_equal(read_with("FI_WEFT_SPIN_US", "20").spin, 20 * MICROSECOND);
	assert_null(strstr(heard, "cannot read"));
}

static void anything_else_is_refused(void **state)
{
	static const char *const bad[] = { "64k", "2MiB", "1g",	 "-1", "s",    "1.",
					   "1,5", "1e3",  "1 2", "0x", "1m30s" };
	char complaint[128];

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		assert_int_equal(read_with("FI_WEFT_LINGER_MS", bad[i]).linger, 5 * SECOND);
		snprintf(complaint, sizeof(complaint),
			 "cannot read FI_WEFT_LINGER_MS=\"%s\": it takes a time", bad[i]);
		assert_non_null(strstr(heard, complaint));
	}
}

static void long_waits_follow_the_peer_timeout_unless_set(void **state)
{
	struct settings settings = read_with("FI_WEFT_PEER_TIMEOUT_MS", "");

	assert_int_equal(settings.peer_timeout, 150 * SECOND);
	settings = read_with("FI_WEFT_PEER_TIMEOUT_MS", "40s");
	assert_false(settings.connect_timeout_set);
	assert_int_equal(settings.connect_timeout, 10 * SECOND);
	assert_int_equal(settings.silent_connect_timeout, 40 * SECOND);
	assert_int_equal(settings.delivery_linger, 40 * SECOND);

	settings = read_with("FI_WEFT_CONNECT_TIMEOUT_MS", "3s");
	assert_true(settings.connect_timeout_set);
	assert_int_equal(settings.silent_connect_timeout, 3 * SECOND);
	assert_int_equal(read_with("FI_WEFT_LINGER_MS", "0").delivery_linger, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(values_and_items_are_trimmed, start),
		cmocka_unit_test_setup(times_take_units_of_time, start),
		cmocka_unit_test_setup(anything_else_is_refused, start),
		cmocka_unit_test_setup(long_waits_follow_the_peer_timeout_unless_set, start),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
