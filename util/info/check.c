/*
 * Proves each provider, domain and endpoint type by bouncing checked messages between two new
 * processes on this host. A crash or a stall there is therefore one failed line, and the rest of
 * the report still appears.
 */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/exchange.h"
#include "../common/reasons.h"
#include "info.h"

enum {
	SMALL = 8,
	LARGE = 1 << 20,
	ROUND_TRIPS = 3,
	GRACE_MS = 500
};

static bool same_case(const struct fi_info *one, const struct fi_info *other)
{
	return same_domain(one, other) && one->ep_attr->type == other->ep_attr->type;
}

/* Asks afresh, since an address may belong to the process that asked. */
static _Noreturn void run_side(const struct query *query, const struct fi_info *info, int socket,
			       bool server)
{
	struct exchange exchange = { .control.socket = socket, .server = server, .check = true };
	struct fi_info *hints = tool_ep_hints(info->fabric_attr->prov_name, info->domain_attr->name,
					      info->ep_attr->type, FI_MSG);

	hints->mode |= FI_MSG_PREFIX;
	hints->addr_format = info->addr_format;
	exchange_open(&exchange, tool_ep_find(hints, query->node, NULL), LARGE);
	exchange_run(&exchange, SMALL, ROUND_TRIPS);
	exchange_run(&exchange, exchange.capacity, ROUND_TRIPS);
	exchange_close(&exchange);
	fi_freeinfo(hints);
	exit(0);
}

pid_t start_side(int other_socket)
{
	pid_t side = fork();

	if (side < 0)
		fail(errno, "cannot start a process: %s", strerror(errno));
	if (!side) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		close(other_socket);
	}
	return side;
}

static bool ends_soon(pid_t side)
{
	siginfo_t state = { 0 };

	for (int i = 0; i < GRACE_MS && !state.si_pid; i++) {
		usleep(1000);
		waitid(P_PID, (id_t)side, &state, WEXITED | WNOHANG | WNOWAIT);
	}
	return state.si_pid;
}

int await_sides(const int sockets[2], const pid_t sides[2])
{
	int status, failure = 0;

	close(sockets[0]);
	close(sockets[1]);
	for (int left = 2; left; left--) {
		pid_t ended = wait(&status);

		if (ended < 0)
			fail(errno, "cannot wait for a process: %s", strerror(errno));
		/* The other side may have failed first, and still have to say why. */
		if (status && left == 2 && !ends_soon(sides[ended == sides[0]]))
			kill(sides[ended == sides[0]], SIGTERM);
		failure = failure ? failure : status;
	}
	return failure;
}

void put_verdict(int failure)
{
	if (!failure)
		puts("ok");
	else if (WIFSIGNALED(failure))
		printf("FAILED: %s\n", strsignal(WTERMSIG(failure)));
	else
		printf("FAILED: %s\n", fi_strerror(WEXITSTATUS(failure)));
}

static int run_pair(const struct query *query, const struct fi_info *info)
{
	int sockets[2];
	pid_t sides[2];

	control_pair(sockets, false);
	fflush(stdout);
	for (int side = 0; side < 2; side++) {
		sides[side] = start_side(sockets[!side]);
		if (!sides[side])
			run_side(query, info, sockets[side], side);
	}
	return await_sides(sockets, sides);
}

static bool check_case(const struct query *query, const struct fi_info *info)
{
	int failure = run_pair(query, info);

	printf("%-14s %-11s %-16s ", info->fabric_attr->prov_name,
	       fi_tostr(&info->ep_attr->type, FI_TYPE_EP_TYPE), info->domain_attr->name);
	put_verdict(failure);
	return !failure;
}

static bool same_provider(const struct fi_info *one, const struct fi_info *other)
{
	return !strcmp(one->fabric_attr->prov_name, other->fabric_attr->prov_name);
}

static bool lists_provider(const struct fi_info *list, const struct fi_info *info)
{
	while (list && !same_provider(list, info))
		list = list->next;
	return list;
}

/* A provider without hardware is no failure, but the reader should see why it was left out. */
static void put_left_out(const struct query *query, char *name)
{
	const char *reason = "it has no interface that matches";
	const struct reasons *reasons;
	size_t length = strlen(name);

	query->hints->fabric_attr->prov_name = name;
	reasons = reasons_collect(query->node, NULL, query->flags, query->hints);
	query->hints->fabric_attr->prov_name = NULL;
	for (size_t i = reasons->count; i--;)
		if (!strncmp(reasons->lines[i], name, length) && reasons->lines[i][length] == ':')
			reason = reasons->lines[i] + length + strlen(": ");
	printf("%-14s not checked: %s\n", name, reason);
}

static void put_all_left_out(const struct query *query, const struct fi_info *checked)
{
	struct fi_info *providers = query_providers();

	for (const struct fi_info *info = providers; info; info = info->next)
		if (is_first(providers, info, same_provider) && !lists_provider(checked, info))
			put_left_out(query, info->fabric_attr->prov_name);
	fi_freeinfo(providers);
}

int report_check(struct query *query)
{
	unsigned passed = 0, failed = 0;
	struct utsname system;
	struct fi_info *list;

	if (query->host)
		return check_with_host(query);
	if (query->service || (query->node && !query->flags))
		fail(1, "--check stays on this host; --host names another");
	if (!query->node && !query->hints->domain_attr->name && !query->hints->fabric_attr->name)
		tool_ep_prefer_loopback();
	query->hints->caps |= FI_MSG;
	list = query_interfaces(query);
	printf("library: %s\n", library_path());
	if (!uname(&system))
		printf("system: %s %s %s\n", system.sysname, system.release, system.machine);
	signal(SIGCHLD, SIG_DFL);
	for (const struct fi_info *info = list; info; info = info->next)
		if (is_first(list, info, same_case))
			++*(check_case(query, info) ? &passed : &failed);
	if (!query->hints->fabric_attr->prov_name)
		put_all_left_out(query, list);
	printf("%u passed, %u failed\n", passed, failed);
	fi_freeinfo(list);
	return failed ? 1 : 0;
}
