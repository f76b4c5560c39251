/* fi_bench's command line. Everything that can be refused is refused here, before the fork. */
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"

enum {
	DEFAULT_PORT = 47593,
	PARKED_MAX = 10000000,
	PEERS_MAX = 4096,
	CPU_MAX = 1 << 20
};

const char *const test_names[] = { "latency", "stream",	   "duplex", "send",	"receive", "read",
				   "write",   "fetch-add", "idle",   "startup", NULL };
/* In the order of enum fi_progress. */
static const char *const progress_names[] = { "any", "auto", "manual", NULL };
static const char *const floor_names[] = { "none", "memory", "socket", "cuda", NULL };
static const char *const memory_names[] = { "host", "pinned", "cuda", NULL };
static const char *const format_names[] = { "table", "csv", "json", NULL };

static const char usage[] =
	"Usage: fi_bench [OPTIONS]            both sides on this host, over loopback\n"
	"       fi_bench [OPTIONS] --listen   wait for one client\n"
	"       fi_bench [OPTIONS] SERVER     measure against a server given the same options\n"
	"Measures tagged messages on one provider. LD_LIBRARY_PATH selects the library.\n"
	"\n"
	"What to measure\n"
	"  -p, --provider NAME   the provider (default: shm here, the first found between hosts)\n"
	"  -t, --tests LIST      from latency, stream, duplex, send, receive, read, write,\n"
	"                        fetch-add, idle and startup (default: latency,stream)\n"
	"  -S, --sizes LIST      such as 8,4k,1m; 1:64m doubles from 1 B to 64 MiB\n"
	"                        (default: 8,64,512,4k,64k,1m)\n"
	"  -T, --time SECONDS    for each test and size (default: 0.1)\n"
	"  -w, --window N        messages between acknowledgements (default: 64)\n"
	"      --floor KIND      no library: bare memory, socket or cuda\n"
	"Conditions\n"
	"      --completions     never inject: every send has a completion\n"
	"      --delivery        ask for FI_DELIVERY_COMPLETE (implies --completions)\n"
	"      --thread-safe     ask for FI_THREAD_SAFE\n"
	"      --progress KIND   ask for manual (the default) or auto progress, or for any\n"
	"      --computing       the server computes and makes no call, in send, receive, read,\n"
	"                        write and fetch-add; gives the median and the longest time\n"
	"      --touch           write every message before sending, and read it on arrival\n"
	"      --offset N        start the buffers N bytes into a page, as malloc does with 16\n"
	"      --memory A[,B]    the client's and the server's buffers: host, pinned or cuda;\n"
	"                        cuda:1 is the second GPU (default: host)\n"
	"      --posted N        run behind N receives that match nothing\n"
	"      --unexpected N    run behind N messages that match nothing\n"
	"      --mask            give every receive a nonzero ignore mask, as MPI does\n"
	"      --peers N         connect N idle peers to each side\n"
	"      --distant         have lnx reach the idle peers through its network\n"
	"      --blocking        wait in fi_cq_sread instead of polling\n"
	"      --one-core        both processes on one CPU (implies --blocking)\n"
	"Placement and output\n"
	"      --cpus A,B        CPUs of the client and the server (default: neighbouring cores)\n"
	"  -d, --domain NAME     the domain, such as an interface or a device\n"
	"  -s, --source ADDRESS  the local address\n"
	"  -l, --listen          be the server\n"
	"  -P, --port N          the server's control port (default: 47593)\n"
	"  -f, --format KIND     table, csv or json\n"
	"      --limit SECONDS   give up on a step that stalls for this long (default: 30)\n"
	"  -h, --help            show this text\n";

enum {
	OPTION_FLOOR = 256,
	OPTION_COMPLETIONS,
	OPTION_DELIVERY,
	OPTION_THREAD_SAFE,
	OPTION_PROGRESS,
	OPTION_COMPUTING,
	OPTION_TOUCH,
	OPTION_OFFSET,
	OPTION_MEMORY,
	OPTION_POSTED,
	OPTION_UNEXPECTED,
	OPTION_MASK,
	OPTION_PEERS,
	OPTION_DISTANT,
	OPTION_BLOCKING,
	OPTION_ONE_CORE,
	OPTION_CPUS,
	OPTION_LIMIT,
};

static const struct option long_options[] = {
	{ "provider", required_argument, NULL, 'p' },
	{ "tests", required_argument, NULL, 't' },
	{ "sizes", required_argument, NULL, 'S' },
	{ "time", required_argument, NULL, 'T' },
	{ "window", required_argument, NULL, 'w' },
	{ "floor", required_argument, NULL, OPTION_FLOOR },
	{ "completions", no_argument, NULL, OPTION_COMPLETIONS },
	{ "delivery", no_argument, NULL, OPTION_DELIVERY },
	{ "thread-safe", no_argument, NULL, OPTION_THREAD_SAFE },
	{ "progress", required_argument, NULL, OPTION_PROGRESS },
	{ "computing", no_argument, NULL, OPTION_COMPUTING },
	{ "touch", no_argument, NULL, OPTION_TOUCH },
	{ "offset", required_argument, NULL, OPTION_OFFSET },
	{ "memory", required_argument, NULL, OPTION_MEMORY },
	{ "posted", required_argument, NULL, OPTION_POSTED },
	{ "unexpected", required_argument, NULL, OPTION_UNEXPECTED },
	{ "mask", no_argument, NULL, OPTION_MASK },
	{ "peers", required_argument, NULL, OPTION_PEERS },
	{ "distant", no_argument, NULL, OPTION_DISTANT },
	{ "blocking", no_argument, NULL, OPTION_BLOCKING },
	{ "one-core", no_argument, NULL, OPTION_ONE_CORE },
	{ "cpus", required_argument, NULL, OPTION_CPUS },
	{ "domain", required_argument, NULL, 'd' },
	{ "source", required_argument, NULL, 's' },
	{ "listen", no_argument, NULL, 'l' },
	{ "port", required_argument, NULL, 'P' },
	{ "format", required_argument, NULL, 'f' },
	{ "limit", required_argument, NULL, OPTION_LIMIT },
	{ "help", no_argument, NULL, 'h' },
	{ 0 },
};

static void add_size(struct options *options, size_t size)
{
	if (options->size_count == SIZES_MAX)
		fail(1, "--sizes takes at most %d sizes", SIZES_MAX);
	options->sizes[options->size_count++] = size;
}

static void add_sizes(struct options *options, char *item)
{
	size_t first = parse_size("--sizes", strsep(&item, ":"), SIZE_LIMIT);
	size_t last = item ? parse_size("--sizes", item, SIZE_LIMIT) : first;

	if (last < first)
		fail(1, "--sizes has a range that runs backwards, from %zu to %zu", first, last);
	for (size_t size = first; size <= last; size = size ? 2 * size : 1)
		add_size(options, size);
}

static void add_test(struct options *options, char *item)
{
	options->tests[parse_choice("--tests", item, test_names)] = true;
}

static void for_each_item(struct options *options, const char *list,
			  void (*add)(struct options *, char *))
{
	char *copy = duplicate(list);

	for (char *rest = copy; rest;)
		add(options, strsep(&rest, ","));
	free(copy);
}

static void parse_cpus(struct options *options, char *text)
{
	const char *first = strsep(&text, ",");

	if (!text)
		fail(1, "--cpus takes two CPU numbers, such as 0,1, not \"%s\"", first);
	options->cpus[0] = (int)parse_count("--cpus", first, 0, CPU_MAX);
	options->cpus[1] = (int)parse_count("--cpus", text, 0, CPU_MAX);
}

static void parse_memory(struct options *options, char *text)
{
	for (int side = 0; side < 2; side++) {
		struct memory *memory = &options->memory[side];
		char *item = strsep(&text, ",");

		*memory = options->memory[0];
		if (!item)
			break;
		memory->kind = parse_choice("--memory", strsep(&item, ":"), memory_names);
		memory->device = item ? (int)parse_count("--memory", item, 0, 1023) : 0;
	}
	if (text)
		fail(1, "--memory takes one kind, or the client's and the server's");
	options->uses_gpu = options->memory[0].kind || options->memory[1].kind;
}

/* Returns false if the option is not one of the conditions. */
static bool parse_condition(struct options *options, int option)
{
	switch (option) {
	case OPTION_DELIVERY:
		return options->delivery = options->completions = true;
	case OPTION_COMPLETIONS:
		return options->completions = true;
	case OPTION_THREAD_SAFE:
		return options->thread_safe = true;
	case OPTION_PROGRESS:
		options->progress = parse_choice("--progress", optarg, progress_names);
		return true;
	case OPTION_COMPUTING:
		return options->computing = true;
	case OPTION_TOUCH:
		return options->touch = true;
	case OPTION_MASK:
		return options->mask = true;
	case OPTION_ONE_CORE:
		return options->one_core = options->blocking = true;
	case OPTION_BLOCKING:
		return options->blocking = true;
	case OPTION_DISTANT:
		return options->distant = true;
	case OPTION_OFFSET:
		options->offset = parse_count("--offset", optarg, 0, PAGE - 1);
		return true;
	case OPTION_MEMORY:
		parse_memory(options, optarg);
		return true;
	case OPTION_POSTED:
		options->posted = parse_count("--posted", optarg, 0, PARKED_MAX);
		return true;
	case OPTION_UNEXPECTED:
		options->unexpected = parse_count("--unexpected", optarg, 0, PARKED_MAX);
		return true;
	case OPTION_PEERS:
		options->peers = parse_count("--peers", optarg, 0, PEERS_MAX);
		return true;
	default:
		return false;
	}
}

static void parse_option(struct options *options, int option)
{
	switch (option) {
	case 'p':
		options->provider = optarg;
		break;
	case 't':
		for_each_item(options, optarg, add_test);
		break;
	case 'S':
		for_each_item(options, optarg, add_sizes);
		break;
	case 'T':
		options->seconds = parse_seconds("--time", optarg, 3600);
		break;
	case 'w':
		options->window = parse_count("--window", optarg, 1, WINDOW_MAX);
		break;
	case OPTION_FLOOR:
		options->floor = parse_choice("--floor", optarg, floor_names);
		break;
	case OPTION_CPUS:
		parse_cpus(options, optarg);
		break;
	case 'd':
		options->domain = optarg;
		break;
	case 's':
		options->source = optarg;
		break;
	case 'l':
		options->listen = true;
		break;
	case 'P':
		options->port = parse_count("--port", optarg, 1, UINT16_MAX);
		break;
	case 'f':
		options->format = parse_choice("--format", optarg, format_names);
		break;
	case OPTION_LIMIT:
		options->limit = parse_count("--limit", optarg, 1, 86400);
		break;
	case 'h':
		fputs(usage, stdout);
		exit(finish_output(0));
	default:
		if (!parse_condition(options, option))
			fail(1, "--help lists the options");
	}
}

static void apply_defaults(struct options *options)
{
	bool *tests = options->tests;
	bool sized = false, has_word = false;

	if (!memchr(tests, true, sizeof(options->tests)))
		tests[TEST_LATENCY] = tests[TEST_STREAM] = true;
	for (enum test test = 0; test < TEST_FETCH_ADD; test++)
		sized |= tests[test];
	if (!sized)
		options->size_count = 0;
	else if (!options->size_count)
		for_each_item(options, "8,64,512,4k,64k,1m", add_sizes);
	for (size_t i = 0; i < options->size_count; i++)
		has_word |= options->sizes[i] == sizeof(uint64_t);
	if ((tests[TEST_FETCH_ADD] || tests[TEST_IDLE]) && !has_word)
		add_size(options, sizeof(uint64_t));
	if (!options->provider && !options->floor && !options->listen && !options->server)
		options->provider = "shm";
	if (options->floor == FLOOR_CUDA && !options->uses_gpu) {
		options->memory[0].kind = options->memory[1].kind = MEMORY_CUDA;
		options->uses_gpu = true;
	}
}

static void check_floor(const struct options *options)
{
	for (enum test test = 0; test < TESTS; test++)
		if (options->tests[test] && !floor_loops[test])
			fail(1, "--floor has the tests latency and stream, but not %s",
			     test_names[test]);
	if (options->provider || options->completions || options->thread_safe || options->touch ||
	    options->posted || options->unexpected || options->mask || options->peers ||
	    options->progress != FI_PROGRESS_MANUAL)
		fail(1, "--floor uses no library, so it takes no provider, and no condition but "
			"--offset, --blocking and --one-core");
	if (options->floor != FLOOR_SOCKET && (options->listen || options->server))
		fail(1, "--floor %s needs both sides on this host; drop the server or --listen",
		     floor_names[options->floor]);
	if (options->uses_gpu && options->floor != FLOOR_CUDA)
		fail(1, "--memory has one floor, which is cuda");
	if (options->floor == FLOOR_CUDA && options->memory[1].kind != MEMORY_CUDA)
		fail(1, "--floor cuda needs the server's buffers on a GPU, as in --memory "
			"pinned,cuda");
}

void options_parse(struct options *options, int argc, char **argv)
{
	int option;

	*options = (struct options){
		.port = DEFAULT_PORT,
		.seconds = 0.1,
		.limit = 30,
		.window = 64,
		.cpus = { -1, -1 },
		.progress = FI_PROGRESS_MANUAL,
	};
	while ((option = getopt_long(argc, argv, "p:t:S:T:w:d:s:lP:f:h", long_options, NULL)) != -1)
		parse_option(options, option);
	if (optind < argc && !options->listen)
		options->server = argv[optind++];
	if (optind < argc)
		fail(1, "did not expect \"%s\"; --help shows the usage", argv[optind]);
	if (options->distant && !options->peers)
		fail(1, "--distant is about idle peers; add --peers");
	if (options->uses_gpu && (options->touch || options->tests[TEST_FETCH_ADD]))
		fail(1, "--touch and the test fetch-add work in host memory only; drop --memory");
	apply_defaults(options);
	if (options->computing && memchr(options->tests, true, TEST_SEND))
		fail(1, "--computing needs --tests from send, receive, read, write and fetch-add");
	if (options->floor)
		check_floor(options);
}

const char *options_describe_memory(const struct options *options)
{
	const struct memory *memory = options->memory;
	static char text[64];

	snprintf(text, sizeof(text), "%s:%d,%s:%d", memory_names[memory[0].kind], memory[0].device,
		 memory_names[memory[1].kind], memory[1].device);
	return text;
}

const char *options_describe(const struct options *options)
{
	static char text[4000];
	const struct {
		const char *name;
		bool set;
	} flags[] = {
		{ "completions", options->completions },
		{ "delivery", options->delivery },
		{ "thread-safe", options->thread_safe },
		{ "computing", options->computing },
		{ "touch", options->touch },
		{ "mask", options->mask },
		{ "distant", options->distant },
		{ "blocking", options->blocking },
	};
	FILE *stream = fmemopen(text, sizeof(text) - 1, "w");
	const char *separator = " --tests ";

	if (!stream)
		fail_call(-FI_ENOMEM, "fmemopen");
	fprintf(stream, "fi_bench --time %g --window %zu", options->seconds, options->window);
	for (enum test test = 0; test < TESTS; test++)
		if (options->tests[test]) {
			fprintf(stream, "%s%s", separator, test_names[test]);
			separator = ",";
		}
	for (size_t i = 0; i < options->size_count; i++)
		fprintf(stream, "%s%zu", i ? "," : " --sizes ", options->sizes[i]);
	for (size_t i = 0; i < COUNT_OF(flags); i++)
		if (flags[i].set)
			fprintf(stream, " --%s", flags[i].name);
	if (options->posted || options->unexpected || options->peers)
		fprintf(stream, " --posted %zu --unexpected %zu --peers %zu", options->posted,
			options->unexpected, options->peers);
	if (options->progress != FI_PROGRESS_MANUAL)
		fprintf(stream, " --progress %s", progress_names[options->progress]);
	if (options->offset)
		fprintf(stream, " --offset %zu", options->offset);
	if (options->uses_gpu)
		fprintf(stream, " --memory %s", options_describe_memory(options));
	if (options->floor)
		fprintf(stream, " --floor %s", floor_names[options->floor]);
	if (options->provider)
		fprintf(stream, " --provider %s", options->provider);
	fclose(stream);
	return text;
}
