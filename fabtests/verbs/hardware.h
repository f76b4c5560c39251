/* What the cases on the double share. */
#ifndef VERBS_HARDWARE_H
#define VERBS_HARDWARE_H

#include <linux/capability.h>
#include <sys/syscall.h>

#include "double/double.h"
#include "logged.h"

static inline bool tiny(void)
{
	return device.limits.max_cqe < 100;
}

static inline bool shares_receives(void)
{
	return device.limits.max_srq && !device.iwarp;
}

/* With CAP_IPC_LOCK the provider would disregard the memlock limit. */
static inline void drop_capabilities(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	OK(syscall(SYS_capset, &header, none));
}

static inline struct pair connected_pair(struct options options)
{
	struct pair p = open_pair(options, options);

	EXCHANGE(p.a, p.b, .len = 8, .flags = FI_DELIVERY_COMPLETE);
	return p;
}

#endif
