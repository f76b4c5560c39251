/*
 * The main program of the suite and of the fault tests: reads the command line, runs each chosen
 * case in a child process, and counts. It never calls the library itself.
 */
#include "runner.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define CASE_SECONDS 30

static const char usage[] =
	"usage: %s -p PROVIDER [OPTION]... [[^]PREFIX]...\n"
	"Runs the cases whose names start with a PREFIX (default: all) and with no ^PREFIX.\n"
	"  -e TYPE     rdm (default), msg or dgram\n"
	"  -n NODE     the local address (default: $SUITE_NODE, else loopback on IP providers)\n"
	"  -d DOMAIN   the domain's name (default: the first offered)\n"
	"  -m MEMORY   of the buffers: host, override or cuda (default: $SUITE_MEMORY, else host)\n"
	"  -s SCALE    multiplies every time limit (default: $SUITE_TIME_SCALE, else 1)\n"
	"  -r SEED     seeds the random cases (default: 1)\n"
	"  -t SECONDS  how long the soak test runs (default: 3)\n"
	"  -l          lists the cases\n"
	"  -v          prints passed cases too\n";

struct configuration config = { .type = FI_EP_RDM, .scale = 1, .soak_seconds = 3, .seed = 1 };
const struct test *running_test;
static struct test *tests;

/* Sorted by name, so that the order does not depend on the linker. */
void add_test(struct test *test)
{
	struct test **link = &tests;

	while (*link && strcmp((*link)->name, test->name) < 0)
		link = &(*link)->next;
	test->next = *link;
	*link = test;
}

__attribute__((noreturn)) static void refuse(const char *what, const char *text)
{
	fprintf(stderr, "%s: %s%s\n", program_invocation_short_name, what, text);
	fprintf(stderr, usage, program_invocation_short_name);
	exit(2);
}

static unsigned parse_number(const char *text, unsigned most)
{
	char *end;
	unsigned long value = strtoul(text, &end, 10);

	if (*end || value < 1 || value > most)
		refuse("not a positive number, or too large: ", text);
	return (unsigned)value;
}

static enum fi_ep_type parse_type(const char *text)
{
	if (!strcmp(text, "rdm"))
		return FI_EP_RDM;
	if (!strcmp(text, "msg"))
		return FI_EP_MSG;
	if (!strcmp(text, "dgram"))
		return FI_EP_DGRAM;
	refuse("unknown endpoint type: ", text);
}

static enum memory parse_memory(const char *text)
{
	if (!strcmp(text, "host"))
		return HOST_MEMORY;
	if (!strcmp(text, "override"))
		return OVERRIDE_MEMORY;
	if (!strcmp(text, "cuda"))
		return CUDA_MEMORY;
	refuse("unknown kind of memory: ", text);
}

/* Returns whether to list the cases rather than run them. */
static bool parse_options(int argc, char **argv)
{
	const char *scale = getenv("SUITE_TIME_SCALE"), *memory = getenv("SUITE_MEMORY");
	bool list = false;
	int option;

	config.node = getenv("SUITE_NODE");
	while ((option = getopt(argc, argv, "p:e:n:d:m:s:r:t:lvh")) != -1) {
		if (option == 'p')
			config.provider = optarg;
		else if (option == 'e')
			config.type = parse_type(optarg);
		else if (option == 'n')
			config.node = optarg;
		else if (option == 'd')
			config.domain = optarg;
		else if (option == 'm')
			memory = optarg;
		else if (option == 's')
			scale = optarg;
		else if (option == 'r')
			config.seed = parse_number(optarg, UINT32_MAX);
		else if (option == 't')
			config.soak_seconds = parse_number(optarg, 1000000);
		else if (option == 'l')
			list = true;
		else if (option == 'v')
			config.verbose = true;
		else if (option == 'h')
			exit(printf(usage, program_invocation_short_name) < 0);
		else
			refuse("bad option", "");
	}
	if (memory)
		config.memory = parse_memory(memory);
	if (scale)
		config.scale = parse_number(scale, 1000);
	if (!config.provider && !list)
		refuse("name a provider with -p", "");
	return list;
}

static void stay_on_loopback(void)
{
	if (config.node)
		return;
	setenv("FI_TCP_IFACE", "lo", 0);
	setenv("FI_UDP_IFACE", "lo", 0);
	if (provider_is("tcp") || provider_is("udp") || provider_is("lnx"))
		config.node = "127.0.0.1";
}

static bool chosen(const struct test *test, char **filters)
{
	bool restricted = false, named = false;

	if (test->types == FRAMED && config.provider && on_bare_queue_pair())
		return false;
	for (; *filters; filters++) {
		bool negated = **filters == '^';
		const char *prefix = *filters + negated;
		bool matches = !strncmp(test->name, prefix, strlen(prefix));

		if (negated && matches)
			return false;
		restricted |= !negated;
		named |= matches;
	}
	return (test->types & (1U << config.type)) && (named || !restricted);
}

static long milliseconds(struct timeval time)
{
	return time.tv_sec * 1000 + time.tv_usec / 1000;
}

/* Returns 0, EXIT_SKIPPED, or anything else for a failure. */
static int run(const struct test *test)
{
	int64_t start = now_ms();
	struct rusage used;
	int status = 0;
	pid_t pid;

	fflush(stdout);
	pid = fork();
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		running_test = test;
		config.progress = test->progress;
		allow_seconds(CASE_SECONDS);
		test->run();
		close_nodes();
		exit(EXIT_SUCCESS);
	}
	if (pid < 0 || wait4(pid, &status, 0, &used) < 0) {
		printf("FAIL %s: %s\n", test->name, strerror(errno));
		return EXIT_FAILURE;
	}
	if (WIFSIGNALED(status)) {
		printf("FAIL %s: %s\n", test->name,
		       WTERMSIG(status) == SIGALRM ? "out of time" : strsignal(WTERMSIG(status)));
		return EXIT_FAILURE;
	}
	status = WEXITSTATUS(status);
	if (status != EXIT_SKIPPED && (status || config.verbose))
		printf("%s %s (%" PRId64 " ms; %ld ms of processor)\n", status ? "FAIL" : "pass",
		       test->name, now_ms() - start,
		       milliseconds(used.ru_utime) + milliseconds(used.ru_stime));
	return status;
}

int main(int argc, char **argv)
{
	bool list = parse_options(argc, argv);
	int passed = 0, failed = 0, skipped = 0;

	if (!list)
		stay_on_loopback();
	for (const struct test *test = tests; test; test = test->next) {
		int status;

		if (!chosen(test, argv + optind))
			continue;
		status = list ? puts(test->name) < 0 : run(test);
		passed += status == 0;
		skipped += status == EXIT_SKIPPED;
		failed += status != 0 && status != EXIT_SKIPPED;
	}
	if (!passed && !failed && !skipped)
		refuse("no case matches", "");
	if (!list)
		printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
