/* fi_pingpong: bounces messages between a server and a client, as a first test of a network. */
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/exchange.h"
#include "common/tool.h"

enum {
	DEFAULT_PORT = 47592,
	SIZE_LIMIT = 1 << 30,
	CONNECT_SECONDS = 30,
	FIELD = 32
};

static const size_t default_sizes[] = { 64, 256, 1 << 10, 4 << 10, 64 << 10, 1 << 20 };
static const char *const type_names[] = { "dgram", "rdm", "msg", NULL };
static const enum fi_ep_type types[] = { FI_EP_DGRAM, FI_EP_RDM, FI_EP_MSG };
static const char *const mode_names[] = { "msg", "tagged", NULL };

static const char usage[] =
	"Usage: fi_pingpong [OPTIONS]          be the server\n"
	"       fi_pingpong [OPTIONS] SERVER   be the client\n"
	"Bounces messages between the two. Give both the same -p, -e, -m, -I, -S and -c.\n"
	"\n"
	"  -p PROVIDER  the provider (default: the first that fits)\n"
	"  -e TYPE      the endpoint type: dgram, rdm or msg (default: dgram)\n"
	"  -m KIND      msg or tagged transfers (default: msg)\n"
	"  -d DOMAIN    the domain, such as an interface or a device\n"
	"  -s ADDRESS   the local address\n"
	"  -I N         round trips for each size (default: 10)\n"
	"  -S SIZE      one size, such as 4096 or 4k, or all (default: all, 64 B to 1 MiB)\n"
	"  -c           check every payload, which takes time\n"
	"  -B PORT      the local control port (default: 47592 on the server, any on the client)\n"
	"  -P PORT      the server's control port, for the client (default: 47592)\n"
	"  -6           use IPv6 for the control connection\n"
	"  -v           describe the chosen interface on standard error\n"
	"  -h, --help   show this text\n";

struct options {
	const char *provider, *domain, *source, *server;
	int type, mode, family;
	unsigned local_port, server_port;
	uint64_t round_trips;
	size_t size;
	bool one_size, check, verbose;
};

static void parse_option(struct options *options, int option)
{
	switch (option) {
	case 'p':
		options->provider = optarg;
		break;
	case 'e':
		options->type = parse_choice("-e", optarg, type_names);
		break;
	case 'm':
		options->mode = parse_choice("-m", optarg, mode_names);
		break;
	case 'd':
		options->domain = optarg;
		break;
	case 's':
		options->source = optarg;
		break;
	case 'I':
		options->round_trips = parse_count("-I", optarg, 1, UINT32_MAX);
		break;
	case 'S':
		options->one_size = strcasecmp(optarg, "all") != 0;
		options->size = options->one_size ? parse_size("-S", optarg, SIZE_LIMIT) : 0;
		break;
	case 'c':
		options->check = true;
		break;
	case 'B':
		options->local_port = parse_count("-B", optarg, 1, UINT16_MAX);
		break;
	case 'P':
		options->server_port = parse_count("-P", optarg, 1, UINT16_MAX);
		break;
	case '6':
		options->family = AF_INET6;
		break;
	case 'v':
		options->verbose = true;
		break;
	case 'h':
		fputs(usage, stdout);
		exit(finish_output(0));
	default:
		fail(1, "--help lists the options");
	}
}

static void parse_options(struct options *options, int argc, char **argv)
{
	static const struct option long_options[] = { { "help", no_argument, NULL, 'h' }, { 0 } };
	int option;

	*options = (struct options){ .family = AF_INET,
				     .server_port = DEFAULT_PORT,
				     .round_trips = 10 };
	while ((option = getopt_long(argc, argv, "p:e:m:d:s:I:S:cB:P:6vh", long_options, NULL)) !=
	       -1)
		parse_option(options, option);
	if (optind < argc)
		options->server = argv[optind++];
	if (optind < argc)
		fail(1, "did not expect \"%s\"; --help shows the usage", argv[optind]);
}

static void meet(struct control *control, const struct options *options)
{
	if (!options->server)
		control_accept(control, NULL,
			       options->local_port ? options->local_port : DEFAULT_PORT,
			       options->family);
	time_limit(CONNECT_SECONDS, "meeting the other side");
	if (options->server)
		control_connect(control, options->server, options->server_port, options->local_port,
				options->family);
}

static void agree(struct control *control, const struct options *options,
		  const struct fi_info *info)
{
	char settings[256], size[FIELD] = "all";

	if (options->one_size)
		snprintf(size, sizeof(size), "%zu", options->size);
	snprintf(settings, sizeof(settings), "fi_pingpong -p %s -e %s -m %s -I %" PRIu64 " -S %s%s",
		 info->fabric_attr->prov_name, type_names[options->type], mode_names[options->mode],
		 options->round_trips, size, options->check ? " -c" : "");
	control_agree(control, settings);
}

/* Such as 20m, or with a decimal for a single digit, 1.2k. step is 1000 or 1024. */
static const char *abbreviate(char text[FIELD], uint64_t value, uint64_t step, bool decimal)
{
	static const char *const suffixes[] = { "", "k", "m", "g" };
	uint64_t unit = 1;
	size_t power = 0;
	unsigned tenths;

	for (; value / unit >= step && power + 1 < COUNT_OF(suffixes); power++)
		unit *= step;
	tenths = value % unit * 10 / unit;
	if (decimal && tenths && value / unit < 10)
		snprintf(text, FIELD, "%" PRIu64 ".%u%s", value / unit, tenths, suffixes[power]);
	else
		snprintf(text, FIELD, "%" PRIu64 "%s", value / unit, suffixes[power]);
	return text;
}

static void run_size(struct exchange *exchange, size_t size, uint64_t round_trips)
{
	double seconds = exchange_run(exchange, size, round_trips);
	double transfers = 2 * (double)round_trips;
	char bytes[FIELD], count[FIELD], total[FIELD];

	abbreviate(count, round_trips, 1000, false);
	/* A lost reply ends the run, so the acknowledgements always equal the messages sent. */
	printf("%-8s%-8s=%-8s%-8s%8.2fs%10.2f%11.2f%11.2f\n", abbreviate(bytes, size, 1024, true),
	       count, count, abbreviate(total, 2 * round_trips * size, 1024, true), seconds,
	       transfers * (double)size / seconds / 1e6, seconds / transfers * 1e6,
	       transfers / seconds / 1e6);
	fflush(stdout);
}

static void run(struct exchange *exchange, struct fi_info *info, const struct options *options)
{
	const size_t *sizes = options->one_size ? &options->size : default_sizes;
	size_t count = options->one_size ? 1 : COUNT_OF(default_sizes);

	exchange_open(exchange, info, sizes[count - 1]);
	if (sizes[0] > exchange->capacity)
		fail(FI_EMSGSIZE, "%zu bytes is over this endpoint's limit of %zu; try -e rdm",
		     sizes[0], exchange->capacity);
	puts("bytes   #sent   #ack     total       time     MB/sec    usec/xfer   Mxfers/sec");
	for (size_t i = 0; i < count && sizes[i] <= exchange->capacity; i++)
		run_size(exchange, sizes[i], options->round_trips);
	exchange_close(exchange);
}

int main(int argc, char **argv)
{
	struct exchange exchange = { 0 };
	struct sockaddr_storage near;
	struct options options;
	struct fi_info *hints, *info;

	parse_options(&options, argc, argv);
	exchange.server = !options.server;
	exchange.tagged = options.mode;
	exchange.check = options.check;
	hints = tool_ep_hints(options.provider, options.domain, types[options.type],
			      exchange.tagged ? FI_TAGGED : FI_MSG);
	hints->mode |= FI_MSG_PREFIX;
	/* A request that nothing can meet fails now, and not once a client has come. */
	fi_freeinfo(tool_ep_find(hints, options.source, NULL));
	meet(&exchange.control, &options);
	control_local_address(&exchange.control, &near);
	info = tool_ep_find(hints, options.source, &near);
	fi_freeinfo(hints);
	if (options.verbose)
		fprintf(stderr, "library: %s\n%s", library_path(), fi_tostr(info, FI_TYPE_INFO));
	agree(&exchange.control, &options, info);
	run(&exchange, info, &options);
	return finish_output(0);
}
