/* Collects the library's warnings, through the logging object behind fi_open. */
#include "fixture.h"

#include <rdma/fi_ext.h>

char warnings[WARNINGS_SIZE];
int captured_level = FI_LOG_WARN;
static void (*take_warning)(const char *text);

static int wants(const struct fi_provider *provider, enum fi_log_level level,
		 enum fi_log_subsys subsystem, uint64_t flags)
{
	return (int)level <= captured_level;
}

static int is_ready(const struct fi_provider *provider, enum fi_log_level level,
		    enum fi_log_subsys subsystem, uint64_t flags, uint64_t *time)
{
	return 1;
}

static void pass_line(const struct fi_provider *provider, enum fi_log_level level,
		      enum fi_log_subsys subsystem, const char *function, int line,
		      const char *text)
{
	take_warning(text);
}

void divert_log(void (*take)(const char *warning))
{
	static struct fi_ops_log ops = { sizeof(ops), wants, is_ready, pass_line };
	static struct fid_logging log = { .ops = &ops };

	take_warning = take;
	OK(fi_import_log(API_VERSION, 0, &log));
}

static void keep_line(const char *text)
{
	strncat(warnings, text, sizeof(warnings) - strlen(warnings) - 1);
}

void capture_log(void)
{
	divert_log(keep_line);
}
