/* Parameters, the log, and the objects of fi_open. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "core/log.h"
#include "core/param.h"

#include "fixture.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define UNTOUCHED 77

static struct fi_provider mine = { .name = "mine" }, other = { .name = "other" };

/* Reads FI_MINE_VALUE, and checks that the default survives unless the text is readable. */
static int64_t read_as(enum fi_param_type type, const char *text, int expected_status)
{
	size_t size = UNTOUCHED;
	int number = UNTOUCHED, status;

	assert_int_equal(fi_param_define(&mine, "value", type, "help"), 0);
	setenv("FI_MINE_VALUE", text, 1);
	status = fi_param_get(&mine, "Value", type == FI_PARAM_SIZE_T ? (void *)&size : &number);
	core_param_forget(&mine);
	if (status != expected_status)
		fail_msg("\"%s\" gives %d, not %d", text, status, expected_status);
	if (status)
		assert_true(size == UNTOUCHED && number == UNTOUCHED);
	return type == FI_PARAM_SIZE_T ? (int64_t)size : number;
}

static void booleans(void **state)
{
	static const char *const yes[] = { "1", "yes", "Y", " ON ", "True", "enabled" };
	static const char *const no[] = { "0", "NO", "n", "off", "false\n", "disable" };
	static const char *const neither[] = { "2", "ye", "on off", "-1" };

	for (size_t i = 0; i < COUNT(yes); i++) {
		assert_int_equal(read_as(FI_PARAM_BOOL, yes[i], 0), 1);
		assert_int_equal(read_as(FI_PARAM_BOOL, no[i], 0), 0);
	}
	for (size_t i = 0; i < COUNT(neither); i++)
		read_as(FI_PARAM_BOOL, neither[i], -FI_EINVAL);
}

static void sizes(void **state)
{
	static const struct {
		const char *text;
		int64_t value;
	} good[] = { { "0", 0 },	  { " 4096 ", 4096 },  { "010", 10 },
		     { "64k", 65536 },	  { "64 KB", 65536 },  { "1MiB", 1 << 20 },
		     { "2g", 2LL << 30 }, { "1T", 1LL << 40 }, { "12b", 12 },
		     { "0xFf", 255 },	  { "1.5k", 1536 },    { "0.1k", 102 },
		     { "+8", 8 },	  { "3.0", 3 },	       { "18446744073709551615", -1 } };
	static const char *const bad[] = { "k",	  "-1",	       "1x",
					   "1kk", "1 2",       "0x",
					   "0.5", "1.5",       "1.",
					   "1e3", "1,024",     "0.0001k",
					   "big", "16777216T", "18446744073709551616" };

	for (size_t i = 0; i < COUNT(good); i++)
		assert_int_equal(read_as(FI_PARAM_SIZE_T, good[i].text, 0), good[i].value);
	for (size_t i = 0; i < COUNT(bad); i++)
		read_as(FI_PARAM_SIZE_T, bad[i], -FI_EINVAL);
	read_as(FI_PARAM_SIZE_T, "  ", -FI_ENODATA);
}

/* Any number, in any unit, is read exactly or refused as too large. */
static void integers_round_trip(void **state)
{
	static const char *const units[] = { "", "k", " MiB", "GB" };
	unsigned short seed[3] = { 1, 2, 3 };
	char text[64];

	for (int round = 0; round < 2000; round++) {
		int64_t number = jrand48(seed) / (INT64_C(1) << nrand48(seed) % 31);
		int unit = (int)(nrand48(seed) % 4);
		int64_t value = number * (INT64_C(1) << 10 * unit);

		snprintf(text, sizeof(text), "%" PRId64 "%s", number, units[unit]);
		if (value < INT_MIN || value > INT_MAX)
			read_as(FI_PARAM_INT, text, -FI_EINVAL);
		else
			assert_int_equal(read_as(FI_PARAM_INT, text, 0), value);
	}
	assert_int_equal(read_as(FI_PARAM_INT, "-2147483648", 0), INT_MIN);
	read_as(FI_PARAM_INT, "2147483648", -FI_EINVAL);
}

static void unreadable_value_is_logged_once(void **state)
{
	size_t size;

	harness_listen(FI_LOG_WARN);
	setenv("FI_MINE_SIZE", "lots", 1);
	fi_param_define(&mine, "size", FI_PARAM_SIZE_T, "help");
	assert_int_equal(fi_param_get(&mine, "size", &size), -FI_EINVAL);
	assert_contains(harness_heard(), "warn mine: cannot read FI_MINE_SIZE=\"lots\": it takes");
	assert_int_equal(fi_param_get(&mine, "size", &size), -FI_EINVAL);
	assert_string_equal(harness_heard(), "");
	core_param_forget(&mine);
}

static int times_listed(const char *name, const char *help, const char *value)
{
	struct fi_param *params;
	int count, times = 0;

	assert_int_equal(fi_getparams(&params, &count), 0);
	for (int i = 0; i < count; i++) {
		if (strcmp(params[i].name, name) != 0)
			continue;
		times++;
		assert_contains(params[i].help_string, help);
		assert_string_equal(params[i].value ?: "unset", value);
	}
	fi_freeparams(params);
	return times;
}

static void definitions(void **state)
{
	char long_name[300] = "", *text = NULL;

	assert_int_equal(fi_param_get(NULL, "weft_name", &text), -FI_ENOENT);
	assert_int_equal(fi_param_define(NULL, "weft_name", FI_PARAM_STRING, "is %d", 4), 0);
	assert_int_equal(fi_param_define(NULL, "WEFT_NAME", FI_PARAM_STRING, "again"), 0);
	assert_int_equal(fi_param_define(NULL, "weft_name", FI_PARAM_INT, "again"), -FI_EINVAL);
	assert_int_equal(fi_param_get(NULL, "weft_name", &text), -FI_ENODATA);
	setenv("FI_WEFT_NAME", "Some Text", 1);
	assert_int_equal(fi_param_get(NULL, "weft_name", &text), 0);
	assert_string_equal(text, "Some Text");
	assert_int_equal(times_listed("FI_WEFT_NAME", "is 4", "Some Text"), 1);
	setenv("FI_WEFT_NAME", "\t Other Text \r", 1);
	assert_int_equal(fi_param_get(NULL, "weft_name", &text), 0);
	assert_string_equal(text, "Other Text");

	memset(long_name, 'x', sizeof(long_name) - 1);
	assert_int_equal(fi_param_define(NULL, long_name, FI_PARAM_INT, "help"), -FI_EINVAL);
	assert_int_equal(fi_param_define(NULL, NULL, FI_PARAM_INT, "help"), -FI_EINVAL);
	assert_int_equal(fi_param_define(NULL, "a", FI_PARAM_INT, ""), -FI_EINVAL);
	assert_int_equal(fi_param_define(NULL, "a", (enum fi_param_type)9, "help"), -FI_EINVAL);
	assert_int_equal(fi_param_get(NULL, "weft_name", NULL), -FI_EINVAL);
	assert_int_equal(fi_getparams(NULL, NULL), -FI_EINVAL);
	fi_freeparams(NULL);
}

static void namesakes_keep_their_own_types(void **state)
{
	struct fi_provider namesake = { .name = "opx" };
	char *text;

	harness_install("libopx-fi.so", "opx 1 206");
	setenv("FI_OPX_KNOB", "5", 1);
	assert_int_equal(times_listed("FI_OPX_KNOB", "A plug-in's setting", "5"), 1);
	assert_int_equal(fi_param_define(&namesake, "knob", FI_PARAM_STRING, "help"), 0);
	assert_int_equal(fi_param_get(&namesake, "knob", &text), 0);
	assert_string_equal(text, "5");
	assert_int_equal(times_listed("FI_OPX_KNOB", "A plug-in's setting", "5"), 1);
	assert_int_equal(times_listed("FI_PROVIDER", "Providers", "unset"), 1);
	core_param_forget(&namesake);
}

/* What reaches stderr from a fixed set of calls, under the settings as they are now. */
static const char *printed(void)
{
	static char output[4096];
	FILE *file = tmpfile();
	int saved = dup(STDERR_FILENO);

	core_log_reset();
	dup2(fileno(file), STDERR_FILENO);
	FI_WARN(&mine, FI_LOG_AV, "first\n");
	FI_INFO(&mine, FI_LOG_CQ, "second");
	FI_WARN(&other, FI_LOG_CQ, "third");
	found("nothing");
	dup2(saved, STDERR_FILENO);
	close(saved);
	rewind(file);
	output[fread(output, 1, sizeof(output) - 1, file)] = '\0';
	fclose(file);
	return output;
}

static void log_is_silent_until_asked(void **state)
{
	assert_string_equal(printed(), "");
	setenv("FI_LOG_LEVEL", "off", 1);
	assert_string_equal(printed(), "");
	setenv("FI_LOG_LEVEL", " Warn", 1);
	assert_contains(printed(), "::mine:av:printed():");
	assert_contains(printed(), "<warn> first\nlibfabric:");
	assert_contains(printed(), "<warn> no match: ");
	assert_null(strstr(printed(), "second"));
	setenv("FI_LOG_LEVEL", "INFO", 1);
	assert_contains(printed(), "<info> second\n");
}

static void log_filters(void **state)
{
	setenv("FI_LOG_LEVEL", "debug", 1);
	setenv("FI_LOG_PROV", "^ Other, core", 1);
	setenv("FI_LOG_SUBSYS", "CQ , eq", 1);
	assert_contains(printed(), "second");
	assert_string_equal(strchr(printed(), '\n'), "\n");
}

static void unreadable_log_settings_are_reported(void **state)
{
	setenv("FI_LOG_LEVEL", "loud", 1);
	setenv("FI_LOG_SUBSYS", "qc", 1);
	setenv("FI_LOG_INTERVAL", "-5", 1);
	assert_contains(printed(), "cannot read FI_LOG_LEVEL=\"loud\": it takes warn, trace");
	assert_contains(printed(), "cannot read FI_LOG_SUBSYS=\"qc\"");
	assert_contains(printed(), "cannot read FI_LOG_INTERVAL=\"-5\"");
}

static void sparse_log_waits(void **state)
{
	uint64_t showtime = 0;

	setenv("FI_LOG_LEVEL", "warn", 1);
	setenv("FI_LOG_INTERVAL", "1m", 1);
	assert_false(fi_log_ready(&mine, FI_LOG_INFO, FI_LOG_CQ, &showtime));
	assert_true(fi_log_ready(&mine, FI_LOG_WARN, FI_LOG_CQ, &showtime));
	assert_false(fi_log_ready(&mine, FI_LOG_WARN, FI_LOG_CQ, &showtime));
	showtime -= 60000;
	assert_true(fi_log_ready(&mine, FI_LOG_WARN, FI_LOG_CQ, &showtime));
}

static void one_call_makes_one_line(void **state)
{
	char flood[3 * CORE_LOG_MESSAGE_MAX] = "";
	const char *line;

	harness_listen(FI_LOG_WARN);
	errno = ENOTTY;
	fi_log(NULL, FI_LOG_WARN, FI_LOG_CORE, NULL, 0, "%s\n", "a\nb\x1b[2J\t%s\x7f\r é");
	assert_int_equal(errno, ENOTTY);
	assert_string_equal(harness_heard(), "warn core: a\\nb\\x1b[2J\\t%s\\x7f\\x0d é\n");

	for (int filler = 1; filler <= 'x'; filler += 'x' - 1) {
		memset(flood, filler, sizeof(flood) - 1);
		FI_WARN(NULL, FI_LOG_CORE, "%s", flood);
		line = harness_heard();
		assert_string_equal(strchr(line, '\n') - 3, "...\n");
	}
}

static int always(const struct fi_provider *provider, enum fi_log_level level,
		  enum fi_log_subsys subsystem, uint64_t flags)
{
	return flags & FI_LOG_PROV_FILTERED ? 2 : 1;
}

static void imported_logger_lasts_until_closed(void **state)
{
	struct fi_ops_log ops = { .enabled = always };
	struct fid_logging first = { .ops = &ops }, second = { .ops = &ops };
	struct fid *logging, *again;

	setenv("FI_LOG_PROV", "mine", 1);
	assert_int_equal(fi_open(fi_version(), "logging", NULL, 0, 0, &logging, NULL), 0);
	assert_int_equal(fi_open(fi_version(), "logging", NULL, 0, 0, &again, NULL), -FI_EALREADY);
	assert_int_equal(fi_import_fid(logging, &first.fid, 0), -FI_EINVAL);
	assert_int_equal(fi_close(logging), 0);

	assert_int_equal(fi_import_log(FI_VERSION(1, 13), 0, &first), 0);
	assert_int_equal(fi_import_log(FI_VERSION(1, 13), 0, &second), 0);
	assert_int_equal(fi_close(&first.fid), 0);
	assert_int_equal(fi_log_enabled(&mine, FI_LOG_DEBUG, FI_LOG_CQ), 1);
	assert_int_equal(fi_log_enabled(&other, FI_LOG_DEBUG, FI_LOG_CQ), 2);
	assert_int_equal(fi_close(&second.fid), 0);
	assert_int_equal(fi_log_enabled(&mine, FI_LOG_WARN, FI_LOG_CQ), 0);
}

static void cache_accepts_a_monitor(void **state)
{
	struct fid_mem_monitor monitor = { .fid.fclass = FI_CLASS_MEM_MONITOR };
	struct fid *cache;

	assert_int_equal(fi_open(FI_VERSION(1, 13), "mr_cache", NULL, 0, 0, &cache, NULL), 0);
	assert_int_equal(cache->fclass, FI_CLASS_MR_CACHE);
	assert_int_equal(fi_import_fid(cache, &monitor.fid, 1), -FI_EBADFLAGS);
	assert_int_equal(fi_import_fid(cache, &monitor.fid, 0), 0);
	monitor.import_ops->notify(&monitor, &monitor, sizeof(monitor));
	assert_int_equal(fi_close(&monitor.fid), 0);
	assert_int_equal(fi_close(cache), 0);

	assert_int_equal(fi_open(fi_version(), "nothing", NULL, 0, 0, &cache, NULL), -FI_ENOSYS);
	assert_int_equal(fi_open(fi_version(), NULL, NULL, 0, 0, &cache, NULL), -FI_EINVAL);
	assert_int_equal(fi_open(FI_VERSION(3, 0), "mr_cache", NULL, 0, 0, &cache, NULL),
			 -FI_ENOSYS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CORE_TEST(booleans),
		CORE_TEST(sizes),
		CORE_TEST(integers_round_trip),
		CORE_TEST(unreadable_value_is_logged_once),
		CORE_TEST(definitions),
		CORE_TEST(namesakes_keep_their_own_types),
		CORE_TEST(log_is_silent_until_asked),
		CORE_TEST(log_filters),
		CORE_TEST(unreadable_log_settings_are_reported),
		CORE_TEST(sparse_log_waits),
		CORE_TEST(one_call_makes_one_line),
		CORE_TEST(imported_logger_lasts_until_closed),
		CORE_TEST(cache_accepts_a_monitor),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
