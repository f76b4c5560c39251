/* The trials of fi_info --check --host, each between a process here and one on the other host. */
#ifndef WEFT_UTIL_INFO_TRIAL_H
#define WEFT_UTIL_INFO_TRIAL_H

#include "../common/tool_ep.h"

struct side {
	struct control control;
	bool remote;
	char *provider;
	char *domain; /* or NULL */
	size_t peers;
};

struct trial {
	const char *title;
	/* Runs on both sides. It prints what it finds to standard error, and exits if it fails. */
	void (*run)(struct side *side);
	enum fi_ep_type type; /* that the provider must have */
	const char *provider; /* the only one that it applies to, or NULL */
};

/* The list ends with a NULL title. */
extern const struct trial trials[];

/* Prints one finding, under the name of this host. */
void trial_note(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
