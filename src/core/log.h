/* The log, as the rest of the core sees it. */
#ifndef CORE_LOG_H
#define CORE_LOG_H

#include <rdma/fi_ext.h>
#include <rdma/providers/fi_log.h>

#define CORE_WARN(...) FI_WARN(NULL, FI_LOG_CORE, __VA_ARGS__)
#define CORE_INFO(...) FI_INFO(NULL, FI_LOG_CORE, __VA_ARGS__)

/* A longer message is cut off, and ends in "...". */
#define CORE_LOG_MESSAGE_MAX 4096

struct log_line {
	const struct fi_provider *provider;
	enum fi_log_level level;
	enum fi_log_subsys subsystem;
	const char *function;
	int line;
	const char *message; /* escaped, and ending in its only newline */
};

/* Both give NULL for a value that has no name. */
const char *core_log_level_name(unsigned int level);
const char *core_log_subsystem_name(unsigned int subsystem);

bool core_log_provider_filtered(const char *name);

/* Hands a line to the imported logger, or else to stderr. */
void core_log_write(const struct log_line *line);

/* Makes this the logger until it is closed or another is imported. */
int core_log_import(struct fid_logging *logger);

/* Drops the imported logger, and reads the environment again at the next use. */
void core_log_reset(void);

#endif
