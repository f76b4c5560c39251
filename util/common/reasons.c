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

static void on_log(const struct fi_provider *provider, enum fi_log_level level,
		   enum fi_log_subsys subsystem, const char *function, int line,
		   const char *message)
{
	char **lines, *reason;

	if (strncmp(message, marker, strlen(marker)) != 0)
		return;
	message += strlen(marker);
	if (asprintf(&reason, "%s: %.*s", provider->name, (int)strcspn(message, "\n"), message) < 0)
		fail(ENOMEM, "no memory for the library's reasons");
	lines = realloc(collected.lines, (collected.count + 1) * sizeof(*lines));
	if (!lines)
		fail(ENOMEM, "no memory for the library's reasons");
	lines[collected.count++] = reason;
	collected.lines = lines;
}

const struct reasons *reasons_collect(const char *node, const char *service, uint64_t flags,
				      const struct fi_info *hints)
{
	static struct fi_ops_log operations = { sizeof(operations), on_enabled, on_ready, on_log };
	static struct fid_logging logging = { .ops = &operations };
	uint32_t version = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION);
	struct fi_info *found;

	if (fi_import_log(version, 0, &logging))
		return &collected;
	if (!fi_getinfo(version, node, service, flags, hints, &found))
		fi_freeinfo(found);
	fi_close(&logging.fid);
	return &collected;
}

void reasons_print(int error, const struct reasons *reasons)
{
	fprintf(stderr, "fi_getinfo: %d (%s)\n", error, fi_strerror(-error));
	for (size_t i = 0; i < reasons->count; i++)
		fprintf(stderr, "    %s\n", reasons->lines[i]);
}
