/* Which plug-ins are loaded, which provider wins a name, and what a broken file costs. */
#include <dlfcn.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/registry.h"

#include "fixture.h"

static bool is_loaded(const char *file)
{
	void *handle = dlopen(harness_path(file), RTLD_NOW | RTLD_NOLOAD);

	return handle && !dlclose(handle);
}

/* The file of the provider in this state, "built in", or "none". */
static const char *origin_of(const char *name, enum provider_state state)
{
	const char *file = "none";
	struct provider_view *view;
	struct fid *fid;

	assert_int_equal(fi_open(fi_version(), PROVIDER_VIEW_NAME, NULL, 0, 0, &fid, NULL), 0);
	view = container_of(fid, struct provider_view, fid);
	for (struct provider_origin *at = view->origins; at < view->origins + view->count; at++) {
		if (at->state == state && !strcasecmp(at->name, name))
			file = at->path ? basename(at->path) : "built in";
	}
	assert_int_equal(fi_close(fid), 0);
	return file;
}

static void newer_plugin_replaces_the_builtin(void **state)
{
	harness_install("libtcp-fi.so", "TCP 207 206");
	assert_string_equal(found("tcp"), "TCP@207 TCP;ofi_rxm@207");
	assert_string_equal(origin_of("tcp", PROVIDER_ACTIVE), "libtcp-fi.so");
	assert_string_equal(origin_of("tcp", PROVIDER_HIDDEN), "built in");
	assert_string_equal(found_with(NULL, fi_version(), FI_PROV_ATTR_ONLY),
			    "TCP@207 tcp shm udp");
}

static void older_plugin_loses(void **state)
{
	harness_install("libtcp-fi.so", "tcp 205 206");
	assert_string_equal(found("tcp"), "tcp tcp;ofi_rxm");
	assert_string_equal(origin_of("tcp", PROVIDER_HIDDEN), "libtcp-fi.so");
}

static void ties_go_to_the_first_found(void **state)
{
	harness_install("libtcp-a-fi.so", "tcp 206 206");
	harness_install("libtcp-b-fi.so", "tcp 206 206");
	assert_string_equal(origin_of("tcp", PROVIDER_ACTIVE), "libtcp-b-fi.so");
}

static void first_preferred_plugin_beats_newer_ones(void **state)
{
	harness_install("libtcp-fi.so", "tcp 300 206");
	harness_install("old.so", "tcp 100 206");
	harness_install("less-old.so", "tcp 101 206");
	harness_search(" $ : +$/old.so::+$/less-old.so");
	assert_string_equal(found("tcp"), "tcp@100 tcp;ofi_rxm@100");
}

static void file_found_twice_is_loaded_once_and_stays_preferred(void **state)
{
	harness_install("libtcp-fi.so", "tcp 100 206");
	harness_search("$:+$/libtcp-fi.so");
	assert_string_equal(found("tcp"), "tcp@100 tcp;ofi_rxm@100");
	assert_string_equal(found_with(NULL, fi_version(), FI_PROV_ATTR_ONLY),
			    "tcp@100 tcp shm udp");
}

static void at_sign_keeps_the_order_of_discovery(void **state)
{
	assert_int_equal(mkdir(harness_path("later"), 0700), 0);
	harness_install("libtcp-fi.so", "tcp 100 206");
	harness_install("later/libtcp-fi.so", "tcp 300 206");
	harness_search("@$:$/later");
	assert_string_equal(found("tcp"), "tcp@100 tcp;ofi_rxm@100");
}

static void winner_that_is_too_old_has_no_fallback(void **state)
{
	harness_install("libtcp-fi.so", "tcp 207 202");
	harness_listen(FI_LOG_WARN);
	assert_string_equal(found("tcp"), "-61");
	assert_contains(harness_heard(), "warn tcp: no match: the program asks for API 2.6, and "
					 "this provider implements 2.2");
	assert_string_equal(found_with(NULL, FI_VERSION(2, 2), 0),
			    "tcp@207 shm udp tcp;ofi_rxm@207 sockets@207 udp;ofi_rxd");
}

static void broken_plugins_are_skipped_with_the_reason(void **state)
{
	static const char *const cases[][3] = {
		{ "libcut-fi.so", "a 1 206", "file too short" },
		{ "libhalf-fi.so", "a 1 206", "the file is cut short" },
		{ "libpipe-fi.so", "a 1 206", "it is not a regular file" },
		{ "libneedy-fi.so", "b 1 206", "libc.so.7: cannot open shared object file" },
		{ "libdoorless-fi.so", "c 1 206", "it does not export fi_prov_ini" },
		{ "libshy-fi.so", "d 1 206 declines", "its entry point returned NULL" },
		{ "libnameless-fi.so", "e 1 206 nameless", "its provider has no name" },
		{ "libancient-fi.so", "f 1 102", "its provider implements an API older than 1.3" },
		{ "libaimless-fi.so", "g 1 206 fabricless", "its provider has no fabric function" },
	};
	const size_t count = sizeof(cases) / sizeof(cases[0]);
	const char *log;

	for (size_t i = 0; i < count; i++)
		harness_install(cases[i][0], cases[i][1]);
	assert_int_equal(truncate(harness_path("libcut-fi.so"), 10), 0);
	assert_int_equal(truncate(harness_path("libhalf-fi.so"), 4096), 0);
	assert_int_equal(unlink(harness_path("libpipe-fi.so")), 0);
	assert_int_equal(mkfifo(harness_path("libpipe-fi.so"), 0600), 0);
	harness_damage("libneedy-fi.so", "libc.so.6");
	harness_damage("libdoorless-fi.so", "fi_prov_ini");
	harness_listen(FI_LOG_INFO);

	assert_string_equal(found(NULL), BUILT_IN);
	log = harness_heard();
	assert_contains(log, "libdoorless-fi.so: it does not export fi_prov_ini\n");
	assert_string_equal(getenv("FAKE_CLEANED"), "g");
	assert_false(is_loaded("libaimless-fi.so"));
	assert_string_equal(origin_of("needy", PROVIDER_FAILED), "libneedy-fi.so");

	harness_listen(FI_LOG_WARN);
	assert_string_equal(found("needy"), "-61");
	log = harness_heard();
	for (size_t i = 0; i < count; i++) {
		char expected[64];

		snprintf(expected, sizeof(expected), "%s failed to load: ", cases[i][0]);
		assert_contains(log, expected);
		assert_contains(strstr(log, expected), cases[i][2]);
	}
}

static void bad_search_paths_are_reported(void **state)
{
	const char *log;

	harness_install("libtcp-fi.so", "tcp 207 206");
	harness_search("$/nowhere:+libtcp-fi.so:$/libtcp-fi.so:+$/absent.so");
	harness_listen(FI_LOG_WARN);
	assert_string_equal(found(NULL), BUILT_IN);
	log = harness_heard();
	assert_contains(log, "/nowhere\" in FI_PROVIDER_PATH: No such file or directory");
	assert_contains(log, "'+' takes a file's absolute path");
	assert_contains(log, "name a file as +/its/path");
	assert_contains(log, "absent.so: cannot open shared object file");
}

static void only_what_could_answer_is_loaded(void **state)
{
	harness_install("libverbs-1.12-fi.so", "verbs 206 206");
	harness_install("libopx-fi.so", "opx 206 206");
	harness_install("libvendor-fi.so", "shm 207 206");
	harness_install("libother.so", "shm 208 206");
	setenv("FI_PROVIDER", "shm,opx,tcp", 1);

	assert_string_equal(found("shm"), "shm@207");
	assert_string_equal(fixture_initialised, "shm ");
	assert_false(is_loaded("libopx-fi.so"));

	assert_string_equal(found(NULL), "opx tcp shm@207 tcp;ofi_rxm");
	assert_string_equal(fixture_initialised, "shm tcp ");
	assert_true(is_loaded("libopx-fi.so"));
	assert_string_equal(origin_of("verbs", PROVIDER_RULED_OUT), "libverbs-1.12-fi.so");
	assert_string_equal(origin_of("udp", PROVIDER_RULED_OUT), "built in");
	assert_false(is_loaded("libverbs-1.12-fi.so"));
}

static void excluded_file_of_any_name_is_not_loaded(void **state)
{
	harness_install("libvendor-fi.so", "vendor 1 206");
	setenv("FI_PROVIDER", "^vendor", 1);
	assert_string_equal(found(NULL), BUILT_IN);
	assert_false(is_loaded("libvendor-fi.so"));
}

static void entry_point_may_call_getinfo(void **state)
{
	harness_install("libopx-fi.so", "opx 206 206 curious");
	assert_string_equal(found(NULL), "opx " BUILT_IN);
}

static void unloading_cleans_up(void **state)
{
	harness_install("libopx-fi.so", "opx 206 206");
	assert_string_equal(found("opx"), "opx");
	assert_null(getenv("FAKE_CLEANED"));
	core_registry_reset();
	assert_string_equal(getenv("FAKE_CLEANED"), "opx");
	assert_false(is_loaded("libopx-fi.so"));
}

static void context_tells_a_plugin_its_kind(void **state)
{
	static const struct {
		const char *name;
		uint8_t kind, no_logging, no_layering;
	} cases[] = { { "tcp", 0, 0, 0 },	 { "shm", 0, 1, 1 },	  { "ofi_rxm", 1, 0, 1 },
		      { "ofi_hook_a", 2, 0, 1 }, { "off_coll", 3, 0, 1 }, { "lnx", 4, 0, 1 } };
	struct provider_view *view;

	harness_install("librxm-fi.so", "ofi_rxm 1 206");
	harness_install("libhook_a-fi.so", "ofi_hook_a 1 206 hook");
	harness_install("libcoll-fi.so", "off_coll 1 206");
	harness_install("liblnx-fi.so", "lnx 1 206");
	setenv("FI_LOG_PROV", "^shm", 1);
	view = core_registry_load_all();
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		const void *context = &core_registry_find(view, cases[i].name)->provider->context;

		assert_int_equal(*(const int *)context, cases[i].kind);
		assert_int_equal(((const uint8_t *)context)[4], cases[i].no_logging);
		assert_int_equal(((const uint8_t *)context)[5], cases[i].no_layering);
	}
	free(view);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CORE_TEST(newer_plugin_replaces_the_builtin),
		CORE_TEST(older_plugin_loses),
		CORE_TEST(ties_go_to_the_first_found),
		CORE_TEST(first_preferred_plugin_beats_newer_ones),
		CORE_TEST(file_found_twice_is_loaded_once_and_stays_preferred),
		CORE_TEST(at_sign_keeps_the_order_of_discovery),
		CORE_TEST(winner_that_is_too_old_has_no_fallback),
		CORE_TEST(broken_plugins_are_skipped_with_the_reason),
		CORE_TEST(bad_search_paths_are_reported),
		CORE_TEST(only_what_could_answer_is_loaded),
		CORE_TEST(excluded_file_of_any_name_is_not_loaded),
		CORE_TEST(entry_point_may_call_getinfo),
		CORE_TEST(unloading_cleans_up),
		CORE_TEST(context_tells_a_plugin_its_kind),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
