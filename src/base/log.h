/* Logging through the core. The arguments are evaluated only when the line is wanted. */
#ifndef WEFT_BASE_LOG_H
#define WEFT_BASE_LOG_H

#include <rdma/fabric.h>
#include <rdma/providers/fi_log.h>

#define log_warn(provider, subsystem, ...) FI_WARN(provider, subsystem, __VA_ARGS__)
#define log_info(provider, subsystem, ...) FI_INFO(provider, subsystem, __VA_ARGS__)

/* Says why a call is refused, and is the negative error: `return refuse(p, s, -FI_EINVAL, ...)`. */
#define refuse(provider, subsystem, error, ...)                                                    \
	(fi_log_enabled(provider, FI_LOG_WARN, subsystem)                                          \
		 ? fi_log(provider, FI_LOG_WARN, subsystem, __func__, __LINE__, __VA_ARGS__)       \
		 : (void)0,                                                                        \
	 (error))

#endif
