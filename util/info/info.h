/* fi_info: one query, built from the command line, and the reports that can be made of it. */
#ifndef WEFT_UTIL_INFO_INFO_H
#define WEFT_UTIL_INFO_INFO_H

#include "../common/tool.h"

struct query {
	struct fi_info *hints;
	const char *node, *service;
	uint64_t flags;
	const char *containing; /* of the interface's full description, or the variable's name */
	bool verbose, json;
	char *host, *shell; /* for a check between two hosts */
	size_t peers;
};

/* Each returns the exit status. */
typedef int report_function(struct query *query);

report_function report_interfaces; /* interfaces.c */
report_function report_providers;  /* providers.c */
report_function report_variables;  /* variables.c */
report_function report_features;   /* features.c */
report_function report_topology;   /* topology.c */
report_function report_runtimes;   /* runtimes.c */
report_function report_check;	   /* check.c */

/* interfaces.c */
/* Returns what matches. If nothing does, says why and exits with the error number. */
struct fi_info *query_interfaces(const struct query *query);
/* True unless an earlier entry of the list is the same by the given comparison. */
bool is_first(const struct fi_info *list, const struct fi_info *info,
	      bool (*same)(const struct fi_info *, const struct fi_info *));
bool same_domain(const struct fi_info *one, const struct fi_info *other);

/* check.c: two processes with a socket pair between them. */
/* Like fork(). The child closes the other side's socket, and does not outlive its parent. */
pid_t start_side(int other_socket);
/* Closes the sockets, and returns the wait status of the side that failed first, or 0. */
int await_sides(const int sockets[2], const pid_t sides[2]);
void put_verdict(int failure);

/* remote.c */
report_function check_with_host;
/* The other host's side of it. Call it before any call of the library. */
int serve_trial(void);

/* describe.c: one interface, as a JSON object. */
void describe_interface(const struct fi_info *info);

/* providers.c */
/* One entry for each provider, whether or not it has an interface here. */
struct fi_info *query_providers(void);
/* NULL under another libfabric.so.1. */
struct provider_view *open_provider_view(void);

/* variables.c: warns of FI_* variables in the environment that the library does not know. */
void warn_of_unknown_variables(void);

/* names.c */
/* "MAJOR.MINOR", until the next call. */
const char *version_text(uint32_t version);
/* These exit with EINVAL, and list the choices, for a name that is not known. */
uint64_t parse_flags(const char *option, const char *text, enum fi_type type);
uint32_t parse_enumerator(const char *option, const char *text, enum fi_type type);

#endif
