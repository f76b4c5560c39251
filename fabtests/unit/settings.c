/* The engine's settings, read from the environment as people and scripts write it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>
#include <rdma/fi_ext.h>

#include "base/clock.h"
#include "base/duration.h"
#include "base/trim.h"
#include "object/default_key.h"

#define KEY "open Sesame"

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
	assert_int_equal(read_with("FI_WEFT_SPIN_US", "").spin, 50 * MICROSECOND);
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

static char key_path[] = "/tmp/weft-key-XXXXXX";

static int make_key_file(void **state)
{
	return close(mkstemp(key_path));
}

static int remove_key_file(void **state)
{
	remove(key_path);
	return 0;
}

static void write_key_file(const char *text, size_t size, mode_t mode)
{
	FILE *file;

	remove(key_path);
	file = fopen(key_path, "w");
	assert_non_null(file);
	assert_int_equal(fwrite(text, 1, size, file), size);
	assert_int_equal(fclose(file), 0);
	assert_int_equal(chmod(key_path, mode), 0);
	setenv("FI_WEFT_KEY_FILE", key_path, 1);
}

static void expect_key(const char *text)
{
	struct settings settings = { 0 };
	uint8_t key[SHA256_SIZE];

	sha256(text, strlen(text), key);
	assert_int_equal(default_key_read(NULL, &settings), 0);
	assert_true(settings.has_key);
	assert_memory_equal(settings.key, key, sizeof(key));
}

static void expect_refusal(int error, const char *complaint)
{
	struct settings settings;

	*heard = '\0';
	assert_int_equal(default_key_read(NULL, &settings), error);
	assert_non_null(strstr(heard, complaint));
	assert_null(strstr(heard, KEY));
}

static void key_is_the_same_however_it_is_saved(void **state)
{
	static const char *const forms[] = { KEY, KEY "\n", " " KEY "\t\r\n\r\n",
					     "\xef\xbb\xbf" KEY "\r\n" };

	for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
		clearenv();
		write_key_file(forms[i], strlen(forms[i]), i % 2 ? 0400 : 0600);
		expect_key(KEY);
		setenv("FI_WEFT_KEY", forms[i], 1);
		expect_key(KEY);
		setenv("FI_WEFT_KEY_FILE", "", 1);
		expect_key(KEY);
	}
}

static void no_key_is_the_default(void **state)
{
	struct settings settings = { .has_key = true };

	assert_int_equal(default_key_read(NULL, &settings), 0);
	assert_false(settings.has_key);
	assert_string_equal(heard, "");
	setenv("FI_WEFT_KEY", " ", 1);
	assert_int_equal(default_key_read(NULL, &settings), 0);
	assert_false(settings.has_key);
	assert_non_null(strstr(heard, "FI_WEFT_KEY is empty"));
}

static void unusable_key_is_refused(void **state)
{
	static const mode_t open_modes[] = { 0640, 0604, 0620, 0602 };
	char longest[DEFAULT_KEY_LIMIT + 2] = "";

	for (size_t i = 0; i < ARRAY_SIZE(open_modes); i++) {
		write_key_file(KEY, strlen(KEY), open_modes[i]);
		expect_refusal(-FI_EACCES, "chmod 600");
	}
	write_key_file("\xef\xbb\xbf\r\n", 5, 0600);
	expect_refusal(-FI_EINVAL, "is empty");
	write_key_file("\xff\xfek\0", 4, 0600);
	expect_refusal(-FI_EINVAL, "UTF-16");
	assert_int_equal(unlink(key_path), 0);
	expect_refusal(-FI_ENOENT, "cannot read FI_WEFT_KEY_FILE");
	assert_int_equal(mkfifo(key_path, 0600), 0);
	expect_refusal(-FI_EINVAL, "not a regular file");

	write_key_file(memset(longest, 'k', DEFAULT_KEY_LIMIT), DEFAULT_KEY_LIMIT, 0600);
	expect_key(longest);
	setenv("FI_WEFT_KEY", KEY, 1);
	expect_refusal(-FI_EINVAL, "different keys");
	longest[DEFAULT_KEY_LIMIT] = 'k';
	write_key_file(longest, DEFAULT_KEY_LIMIT + 1, 0600);
	expect_refusal(-FI_EINVAL, "over 4096 bytes");
	setenv("FI_WEFT_KEY", longest, 1);
	expect_refusal(-FI_EINVAL, "FI_WEFT_KEY has over 4096 bytes");
}

static void key_is_neither_logged_nor_listed(void **state)
{
	struct fi_param *params;
	bool listed = false;
	char *value;
	int count;

	setenv("FI_WEFT_KEY", KEY, 1);
	assert_int_equal(fi_getparams(&params, &count), 0);
	for (int i = 0; i < count; i++) {
		if (!strcmp(params[i].name, "FI_WEFT_KEY"))
			listed = !params[i].value && strstr(params[i].help_string, "It is set");
	}
	fi_freeparams(params);
	assert_true(listed);
	assert_int_equal(fi_param_get_str(NULL, "weft_key", &value), 0);
	assert_non_null(strstr(heard, "read FI_WEFT_KEY="));
	assert_null(strstr(heard, KEY));
}

static void text_of_an_entry_has_no_key(void **state)
{
	struct fi_ep_attr endpoint = { .auth_key = (uint8_t *)KEY, .auth_key_size = sizeof(KEY) };
	struct fi_domain_attr domain = { .auth_key = (uint8_t *)KEY, .auth_key_size = sizeof(KEY) };
	struct fi_info info = { .ep_attr = &endpoint, .domain_attr = &domain };
	const char *text = fi_tostr(&info, FI_TYPE_INFO);

	assert_non_null(strstr(text, "auth_key_size: 12"));
	assert_null(strstr(text, " auth_key:"));
	assert_null(strstr(text, KEY));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(values_and_items_are_trimmed, start),
		cmocka_unit_test_setup(times_take_units_of_time, start),
		cmocka_unit_test_setup(anything_else_is_refused, start),
		cmocka_unit_test_setup(long_waits_follow_the_peer_timeout_unless_set, start),
		cmocka_unit_test_setup(key_is_the_same_however_it_is_saved, start),
		cmocka_unit_test_setup(no_key_is_the_default, start),
		cmocka_unit_test_setup(unusable_key_is_refused, start),
		cmocka_unit_test_setup(key_is_neither_logged_nor_listed, start),
		cmocka_unit_test(text_of_an_entry_has_no_key),
	};

	return cmocka_run_group_tests(tests, make_key_file, remove_key_file);
}
