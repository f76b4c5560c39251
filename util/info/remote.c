/*
 * fi_info --check --host: runs each trial, and then fi_bench, between this host and another. The
 * other side is this program at the same path, started by a remote shell whose standard input and
 * output are the control channel. Settings travel there too, and so appear in no process list.
 */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../common/reasons.h"
#include "config.h"
#include "info.h"
#include "trial.h"

enum {
	START_SECONDS = 120,
	TEXT_LIMIT = 4096,
	DEFAULT_PEERS = 64
};

/* In place of a trial's number. */
#define BENCHMARK UINT64_MAX

static char *own_path(void)
{
	char *path = realpath("/proc/self/exe", NULL);

	if (!path)
		fail(errno, "cannot find this program's file: %s", strerror(errno));
	return path;
}

static char *benchmark_path(void)
{
	char *own = own_path(), *path;

	if (asprintf(&path, "%.*s/fi_bench", (int)(strrchr(own, '/') - own), own) < 0)
		fail(ENOMEM, "no memory");
	free(own);
	return path;
}

/* `last` is the server's name, or --listen. */
static _Noreturn void become_benchmark(const struct side *side, char *last)
{
	char *words[] = { benchmark_path(),
			  "--tests=latency,stream,read",
			  "--sizes=8,4k,256k",
			  "-p",
			  side->provider,
			  last,
			  side->domain ? "-d" : NULL,
			  side->domain,
			  NULL };

	execv(words[0], words);
	fail(errno, "cannot run %s: %s", words[0], strerror(errno));
}

/* The other host */

static char *receive_text(struct control *control)
{
	char text[TEXT_LIMIT + 1] = "";

	return control_receive_bytes(control, text, TEXT_LIMIT) ? duplicate(text) : NULL;
}

int serve_trial(void)
{
	static struct side side = { .remote = true };
	uint64_t number, count = 0;

	time_limit(START_SECONDS, "waiting for fi_info --check --host");
	control_use_standard_streams(&side.control);
	control_agree(&side.control, "fi_info " PACKAGE_VERSION);
	for (char *setting; (setting = receive_text(&side.control));)
		putenv(setting);
	side.provider = receive_text(&side.control);
	side.domain = receive_text(&side.control);
	side.peers = control_receive(&side.control);
	number = control_receive(&side.control);
	while (trials[count].title)
		count++;
	if (!side.provider || (number >= count && number != BENCHMARK))
		fail(EPROTO, "the other side asks for a trial that this one lacks");
	control_send(&side.control, 0);
	/* The time limit outlasts the exec, so a server whose client never comes does not stay. */
	if (number == BENCHMARK)
		become_benchmark(&side, "--listen");
	reasons_show_warnings();
	trials[number].run(&side);
	return 0;
}

/* This host */

static void put_quoted(FILE *file, const char *text)
{
	fputc('\'', file);
	for (; *text; text++) {
		if (*text == '\'')
			fputs("'\\'", file);
		fputc(*text, file);
	}
	fputs("' ", file);
}

static _Noreturn void become_shell(const struct query *query, int socket)
{
	const char *shell = query->shell ? query->shell : "ssh";
	const char *libraries = getenv("LD_LIBRARY_PATH");
	char *command = NULL;
	size_t size;
	FILE *file = open_memstream(&command, &size);

	if (!file)
		fail(ENOMEM, "no memory");
	fputs("exec env ", file);
	if (libraries) {
		fputs("LD_LIBRARY_PATH=", file);
		put_quoted(file, libraries);
	}
	put_quoted(file, own_path());
	fputs("--serve", file);
	fclose(file);
	dup2(socket, STDIN_FILENO);
	dup2(socket, STDOUT_FILENO);
	execlp(shell, shell, query->host, command, NULL);
	fail(errno, "cannot run %s: %s; name the remote shell with --shell", shell,
	     strerror(errno));
}

static void send_text(struct control *control, const char *text)
{
	control_send_bytes(control, text, text ? strlen(text) : 0);
}

static _Noreturn void lead_trial(const struct query *query, struct side *side, uint64_t number)
{
	char *at = strrchr(query->host, '@');

	time_limit(START_SECONDS, "starting fi_info on %s", query->host);
	control_agree(&side->control, "fi_info " PACKAGE_VERSION);
	for (char **setting = environ; *setting; setting++)
		if (!strncmp(*setting, "FI_", strlen("FI_")))
			send_text(&side->control, *setting);
	send_text(&side->control, NULL);
	send_text(&side->control, side->provider);
	send_text(&side->control, side->domain);
	control_send(&side->control, side->peers);
	control_send(&side->control, number);
	control_receive(&side->control);
	if (number == BENCHMARK)
		become_benchmark(side, at ? at + 1 : query->host);
	trials[number].run(side);
	exit(0);
}

/* Both sides' findings and errors go to standard output, so that one file has the whole report. */
static bool run_trial(const struct query *query, struct side *side, const char *title,
		      uint64_t number)
{
	int sockets[2], failure;
	pid_t sides[2];

	printf("%s\n", title);
	fflush(stdout);
	control_pair(sockets, false);
	side->control.socket = sockets[0];
	for (int i = 0; i < 2; i++) {
		sides[i] = start_side(sockets[!i]);
		if (sides[i])
			continue;
		dup2(STDOUT_FILENO, STDERR_FILENO);
		if (i)
			become_shell(query, sockets[1]);
		lead_trial(query, side, number);
	}
	failure = await_sides(sockets, sides);
	fputs("    ", stdout);
	put_verdict(failure);
	return !failure;
}

static bool applies(const struct trial *trial, const struct fi_info *list)
{
	const char *provider = list->fabric_attr->prov_name;

	for (const struct fi_info *info = list; info; info = info->next)
		if (info->ep_attr->type == trial->type &&
		    !strcmp(info->fabric_attr->prov_name, provider))
			return !trial->provider || !strcmp(trial->provider, provider);
	return false;
}

static void put_settings(void)
{
	for (char **setting = environ; *setting; setting++) {
		int name = (int)strcspn(*setting, "=");

		if (strncmp(*setting, "FI_", strlen("FI_")) != 0)
			continue;
		if (memmem(*setting, name, "KEY", strlen("KEY")))
			printf("setting: %.*s is set\n", name, *setting);
		else
			printf("setting: %s\n", *setting);
	}
}

int check_with_host(struct query *query)
{
	struct side side = { .domain = query->hints->domain_attr->name,
			     .peers = query->peers ? query->peers : DEFAULT_PEERS };
	char *benchmark = benchmark_path();
	unsigned counts[2] = { 0 };
	struct fi_info *list;

	if (query->node || query->service || query->hints->fabric_attr->name ||
	    query->hints->ep_attr->type)
		fail(1, "with --host, choose the interface by -p, -d and the FI_* variables");
	query->hints->caps |= FI_MSG | FI_REMOTE_COMM;
	list = query_interfaces(query);
	side.provider = list->fabric_attr->prov_name;
	printf("fi_info %s checks %s between this host and %s\n", PACKAGE_VERSION, side.provider,
	       query->host);
	put_settings();
	signal(SIGCHLD, SIG_DFL);
	/* If the first trial fails, the other host cannot be reached, or lacks the provider. */
	for (uint64_t i = 0; trials[i].title && (counts[true] || !counts[false]); i++)
		if (applies(&trials[i], list))
			counts[run_trial(query, &side, trials[i].title, i)]++;
	if (counts[true] && !access(benchmark, X_OK))
		counts[run_trial(query, &side, "fi_bench", BENCHMARK)]++;
	else if (counts[true])
		printf("fi_bench was not run: there is no %s\n", benchmark);
	printf("%u passed, %u failed\n", counts[true], counts[false]);
	free(benchmark);
	fi_freeinfo(list);
	return counts[false] ? 1 : 0;
}
