/* Collects the library's reasons for an empty fi_getinfo; see reasons.h. */
#include "reasons.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_errno.h>
#include <rdma/fi_ext.h>

#include "tool.h"

static const char marker[] = "no match: ";

/* The logging callbacks have no context argument. */
static struct reasons collected;
static bool collecting, showing_warnings;

static int on_enabled(const struct fi_provider *provider, enum fi_log_level level,
		      enum fi_log_subsys subsystem, uint64_t flags)
{
	return level == FI_LOG_WARN;
}

static int on_ready(const struct fi_provider *provider, enum fi_log_level level,
		    enum fi_log_subsys subsystem, uint64_t flags, uint64_t *showtime)
{
	return level == FI_LOG_WARN;
}

static void add_reason(const char *provider, const char *reason, int length)
{
	char **lines = realloc(collected.lines, (collected.count + 1) * sizeof(*lines));

	if (!lines || asprintf(&lines[collected.count], "%s: %.*s", provider, length, reason) < 0)
		fail(ENOMEM, "no memory for the library's reasons");
	collected.lines = lines;
	collected.count++;
}

static void on_log(const struct fi_provider *provider, enum fi_log_level level,
		   enum fi_log_subsys subsystem, const char *function, int line,
		   const char *message)
{
	bool is_reason = !strncmp(message, marker, strlen(marker));
	const char *text = is_reason ? message + strlen(marker) : message;
	int length = (int)strlen(text);

	if (length && text[length - 1] == '\n')
		length--;
	if (is_reason && collecting)
		add_reason(provider->name, text, length);
	else if (!is_reason && !collecting)
		fprintf(stderr, "%s: warning: %s: %.*s\n", program_invocation_short_name,
			provider->name, length, text);
}

static struct fi_ops_log operations = { sizeof(operations), on_enabled, on_ready, on_log };
static struct fid_logging logging = { .ops = &operations };

void reasons_show_warnings(void)
{
	if (!getenv("FI_LOG_LEVEL"))
		showing_warnings = !fi_import_log(API_VERSION, 0, &logging);
}

const struct reasons *reasons_collect(const char *node, const char *service, uint64_t flags,
				      const struct fi_info *hints)
{
	struct fi_info *found;

	while (collected.count)
		free(collected.lines[--collected.count]);
	if (!showing_warnings && fi_import_log(API_VERSION, 0, &logging))
		return &collected;
	collecting = true;
	if (!fi_getinfo(API_VERSION, node, service, flags, hints, &found))
		fi_freeinfo(found);
	collecting = false;
	if (!showing_warnings)
		fi_close(&logging.fid);
	return &collected;
}

void reasons_print(int error, const struct reasons *reasons)
{
	fprintf(stderr, "fi_getinfo: %d (%s)\n", error, fi_strerror(-error));
	for (size_t i = 0; i < reasons->count; i++)
		fprintf(stderr, "    %s\n", reasons->lines[i]);
}
