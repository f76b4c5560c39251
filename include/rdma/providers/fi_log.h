/*
 * The log, as providers write to it. FI_LOG_LEVEL, FI_LOG_PROV and FI_LOG_SUBSYS in the
 * environment choose what is shown. The macros leave errno as it was.
 */
#ifndef RDMA_PROVIDERS_FI_LOG_H
#define RDMA_PROVIDERS_FI_LOG_H

#include <errno.h>

#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The part that a message is about. */
enum fi_log_subsys {
	FI_LOG_CORE,
	FI_LOG_FABRIC,
	FI_LOG_DOMAIN,
	FI_LOG_EP_CTRL,
	FI_LOG_EP_DATA,
	FI_LOG_AV,
	FI_LOG_CQ,
	FI_LOG_EQ,
	FI_LOG_MR,
	FI_LOG_CNTR,
};

/* Levels, from the least verbose up. */
enum fi_log_level {
	FI_LOG_WARN,
	FI_LOG_TRACE,
	FI_LOG_INFO,
	FI_LOG_DEBUG,
};

/* Whether such messages are shown. */
int fi_log_enabled(const struct fi_provider *prov, enum fi_log_level level,
		   enum fi_log_subsys subsys);

/* Whether they are shown and *showtime has come, which it then moves on. */
int fi_log_ready(const struct fi_provider *prov, enum fi_log_level level, enum fi_log_subsys subsys,
		 uint64_t *showtime);

/* Writes a message, without asking whether it is enabled. */
void fi_log(const struct fi_provider *prov, enum fi_log_level level, enum fi_log_subsys subsys,
	    const char *func, int line, const char *fmt, ...) FI_FORMAT_PRINTF(6, 7);

/* Logs a printf message, whose arguments are evaluated only if `condition` holds. */
#define FI_LOG_WHEN(condition, prov, level, subsystem, ...)                                        \
	do {                                                                                       \
		int fi_saved_errno = errno;                                                        \
		if (condition)                                                                     \
			fi_log(prov, level, subsystem, __func__, __LINE__, __VA_ARGS__);           \
		errno = fi_saved_errno;                                                            \
	} while (0)

#define FI_LOG(prov, level, subsystem, ...)                                                        \
	FI_LOG_WHEN(fi_log_enabled(prov, level, subsystem), prov, level, subsystem, __VA_ARGS__)

/* Logs at a limited rate for each place of use. */
#define FI_LOG_SPARSE(prov, level, subsystem, ...)                                                 \
	do {                                                                                       \
		static uint64_t fi_next_time;                                                      \
		FI_LOG_WHEN(fi_log_ready(prov, level, subsystem, &fi_next_time), prov, level,      \
			    subsystem, __VA_ARGS__);                                               \
	} while (0)

#define FI_WARN(prov, subsystem, ...) FI_LOG(prov, FI_LOG_WARN, subsystem, __VA_ARGS__)
#define FI_WARN_SPARSE(prov, subsystem, ...)                                                       \
	FI_LOG_SPARSE(prov, FI_LOG_WARN, subsystem, __VA_ARGS__)
#define FI_TRACE(prov, subsystem, ...) FI_LOG(prov, FI_LOG_TRACE, subsystem, __VA_ARGS__)
#define FI_INFO(prov, subsystem, ...) FI_LOG(prov, FI_LOG_INFO, subsystem, __VA_ARGS__)

/* Warns once for each place of use. */
#define FI_WARN_ONCE(prov, subsystem, ...)                                                         \
	do {                                                                                       \
		static int fi_warned;                                                              \
		FI_LOG_WHEN(!fi_warned && fi_log_enabled(prov, FI_LOG_WARN, subsystem) &&          \
				    !fi_warned++,                                                  \
			    prov, FI_LOG_WARN, subsystem, __VA_ARGS__);                            \
	} while (0)

/* These compile to nothing unless ENABLE_DEBUG is true. */
#if defined(ENABLE_DEBUG) && ENABLE_DEBUG
#define FI_DBG(prov, subsystem, ...) FI_LOG(prov, FI_LOG_DEBUG, subsystem, __VA_ARGS__)
#define FI_DBG_TRACE(prov, subsystem, ...) FI_TRACE(prov, subsystem, __VA_ARGS__)
#else
#define FI_DBG(prov, subsystem, ...) ((void)0)
#define FI_DBG_TRACE(prov, subsystem, ...) ((void)0)
#endif

#ifdef __cplusplus
}
#endif

#endif
