/* fi_info's command line: the filters make a query, and one option chooses the report. */
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "../common/reasons.h"
#include "config.h"
#include "info.h"

enum {
	PEERS_MAX = 16384
};

static const char usage[] =
	"Usage: fi_info [OPTIONS]\n"
	"Lists the fabric interfaces that match. If none does, says why and exits with 61.\n"
	"\n"
	"Filters\n"
	"  -p, --provider NAME     a provider, such as tcp; lnx is listed only on request\n"
	"  -t, --ep_type TYPE      FI_EP_RDM, FI_EP_MSG or FI_EP_DGRAM\n"
	"  -c, --caps 'A|B'        capabilities that are needed, such as FI_TAGGED\n"
	"  -m, --mode 'A|B'        modes that the program can serve (default: all)\n"
	"  -a, --addr_format NAME  an address format, such as FI_SOCKADDR_IN\n"
	"  -d, --domain NAME       a domain, such as an interface or a device\n"
	"  -f, --fabric NAME       a fabric, such as a subnet\n"
	"  -n, --node NAME         a host or address to reach\n"
	"  -s, --src_addr NAME     a local host name or address, instead of --node\n"
	"  -P, --port PORT         a port, for either\n"
	"Reports\n"
	"  -v, --verbose           every attribute of each interface\n"
	"  -i, --info TEXT         the same, for the interfaces whose attributes contain TEXT\n"
	"  -l, --list              the providers; with -v, where each came from and what it hid\n"
	"  -e, --env               the FI_* variables, with their current values\n"
	"  -g, --getenv TEXT       the FI_* variables whose names contain TEXT\n"
	"      --features          a table of providers and capabilities\n"
	"      --topology          which CPUs are near each device\n"
	"      --hmem              which runtimes for device memory were found, and why not\n"
	"      --check             pass checked messages through each provider; 1 if one fails\n"
	"      --host NAME         with --check: try one provider between this host and that\n"
	"      --shell PROGRAM     with --host: what logs in there (default: ssh)\n"
	"      --peers N           with --host: endpoints that connect at once (default: 64)\n"
	"      --json              JSON, for the interfaces, --list and --env\n"
	"      --version           the versions, and the library's file\n"
	"  -h, --help              show this text\n";

enum {
	OPTION_FEATURES = 256,
	OPTION_TOPOLOGY,
	OPTION_HMEM,
	OPTION_CHECK,
	OPTION_HOST,
	OPTION_SHELL,
	OPTION_PEERS,
	OPTION_JSON,
	OPTION_VERSION
};

static const struct option long_options[] = {
	{ "provider", required_argument, NULL, 'p' },
	{ "ep_type", required_argument, NULL, 't' },
	{ "caps", required_argument, NULL, 'c' },
	{ "mode", required_argument, NULL, 'm' },
	{ "addr_format", required_argument, NULL, 'a' },
	{ "domain", required_argument, NULL, 'd' },
	{ "fabric", required_argument, NULL, 'f' },
	{ "node", required_argument, NULL, 'n' },
	{ "src_addr", required_argument, NULL, 's' },
	{ "port", required_argument, NULL, 'P' },
	{ "verbose", no_argument, NULL, 'v' },
	{ "info", required_argument, NULL, 'i' },
	{ "list", no_argument, NULL, 'l' },
	{ "env", no_argument, NULL, 'e' },
	{ "getenv", required_argument, NULL, 'g' },
	{ "features", no_argument, NULL, OPTION_FEATURES },
	{ "topology", no_argument, NULL, OPTION_TOPOLOGY },
	{ "hmem", no_argument, NULL, OPTION_HMEM },
	{ "check", no_argument, NULL, OPTION_CHECK },
	{ "host", required_argument, NULL, OPTION_HOST },
	{ "shell", required_argument, NULL, OPTION_SHELL },
	{ "peers", required_argument, NULL, OPTION_PEERS },
	{ "json", no_argument, NULL, OPTION_JSON },
	{ "version", no_argument, NULL, OPTION_VERSION },
	{ "help", no_argument, NULL, 'h' },
	{ 0 },
};

static int report_version(struct query *query)
{
	uint32_t version = fi_version();

	printf("%s: %s\n", program_invocation_short_name, PACKAGE_VERSION);
	printf("libfabric: %s\n", fi_tostr(&version, FI_TYPE_VERSION));
	printf("libfabric api: %s\n", version_text(version));
	printf("library: %s\n", library_path());
	return 0;
}

static int report_usage(struct query *query)
{
	fputs(usage, stdout);
	return 0;
}

static void replace(char **name, const char *text)
{
	free(*name);
	*name = duplicate(text);
}

static void set_node(struct query *query, uint64_t flags)
{
	if (query->node && query->flags != flags)
		fail(1, "give --node or --src_addr, not both");
	query->node = optarg;
	query->flags = flags;
}

static void parse_filter(struct query *query, int option)
{
	struct fi_info *hints = query->hints;

	switch (option) {
	case 'p':
		replace(&hints->fabric_attr->prov_name, optarg);
		break;
	case 't':
		hints->ep_attr->type = parse_enumerator("--ep_type", optarg, FI_TYPE_EP_TYPE);
		break;
	case 'c':
		hints->caps |= parse_flags("--caps", optarg, FI_TYPE_CAPS);
		break;
	case 'm':
		hints->mode = parse_flags("--mode", optarg, FI_TYPE_MODE);
		break;
	case 'a':
		hints->addr_format = parse_enumerator("--addr_format", optarg, FI_TYPE_ADDR_FORMAT);
		break;
	case 'd':
		replace(&hints->domain_attr->name, optarg);
		break;
	case 'f':
		replace(&hints->fabric_attr->name, optarg);
		break;
	case 'n':
		set_node(query, 0);
		break;
	case 's':
		set_node(query, FI_SOURCE);
		break;
	case 'P':
		query->service = optarg;
		break;
	default:
		fail(1, "--help lists the options");
	}
}

/* Returns the report that the option asks for, if it asks for one. */
static report_function *parse_option(struct query *query, int option)
{
	switch (option) {
	case 'v':
		query->verbose = true;
		return NULL;
	case OPTION_JSON:
		query->json = true;
		return NULL;
	case OPTION_HOST:
		if (!*optarg || *optarg == '-')
			fail(1, "--host takes the name of a host, not \"%s\"", optarg);
		query->host = optarg;
		return report_check;
	case OPTION_SHELL:
		query->shell = optarg;
		return NULL;
	case OPTION_PEERS:
		query->peers = parse_count("--peers", optarg, 1, PEERS_MAX);
		return NULL;
	case 'i':
		query->containing = optarg;
		query->verbose = true;
		return report_interfaces;
	case 'g':
		query->containing = optarg;
		return report_variables;
	case 'e':
		return report_variables;
	case 'l':
		return report_providers;
	case OPTION_FEATURES:
		return report_features;
	case OPTION_TOPOLOGY:
		return report_topology;
	case OPTION_HMEM:
		return report_runtimes;
	case OPTION_CHECK:
		return report_check;
	case OPTION_VERSION:
		return report_version;
	case 'h':
		return report_usage;
	default:
		parse_filter(query, option);
		return NULL;
	}
}

static report_function *parse_options(struct query *query, int argc, char **argv)
{
	report_function *report = NULL;
	int option;

	while ((option = getopt_long(argc, argv, "p:t:c:m:a:d:f:n:s:P:vi:leg:h", long_options,
				     NULL)) != -1) {
		report_function *asked = parse_option(query, option);

		if (asked == report_usage)
			return asked;
		if (asked && report && asked != report)
			fail(1, "the options ask for two reports; run fi_info once for each");
		report = asked ? asked : report;
	}
	if (optind < argc)
		fail(1, "did not expect \"%s\"; a provider is chosen with -p", argv[optind]);
	if ((query->shell || query->peers) && !query->host)
		fail(1, "--shell and --peers go with --host");
	report = report ? report : report_interfaces;
	if (query->json && report != report_interfaces && report != report_providers &&
	    report != report_variables)
		fail(1, "--json works for the interfaces, --list and --env only");
	return report;
}

int main(int argc, char **argv)
{
	static struct query query;
	report_function *report;
	int status;

	if (argc == 2 && !strcmp(argv[1], "--serve"))
		return serve_trial();
	reasons_show_warnings();
	query.hints = fi_allocinfo();
	if (!query.hints)
		fail_call(-ENOMEM, "fi_allocinfo");
	/* Accept whatever a provider may demand. The two lowest mr_mode bits are the old API's. */
	query.hints->mode = ~(uint64_t)0;
	query.hints->domain_attr->mode = ~(uint64_t)0;
	query.hints->domain_attr->mr_mode = ~(FI_MR_BASIC | FI_MR_SCALABLE);
	report = parse_options(&query, argc, argv);
	if (report != report_usage && report != report_version)
		warn_of_unknown_variables();
	/* These two cover every provider, and lnx is listed only on request. */
	if ((report == report_check && !query.host) || report == report_features)
		setenv("FI_LNX_PROV_LINKS", "shm", 0);
	status = report(&query);
	fi_freeinfo(query.hints);
	return finish_output(status);
}
