/*
 * The leader's output. The table has a row for each size; CSV and JSON have a record for each test
 * and size, in seconds and bytes. Rows appear as they are measured.
 */
#include <inttypes.h>

#include "../common/json.h"
#include "bench.h"

enum quantity {
	MICROSECONDS,
	WORST_MICROSECONDS, /* shown with --computing */
	MILLIONS_A_SECOND,
	GIGABYTES_A_SECOND
};

static const struct column {
	const char *title;
	enum test test;
	enum quantity quantity;
} columns[] = {
	{ "latency us", TEST_LATENCY, MICROSECONDS },
	{ "rate M/s", TEST_STREAM, MILLIONS_A_SECOND },
	{ "stream GB/s", TEST_STREAM, GIGABYTES_A_SECOND },
	{ "duplex M/s", TEST_DUPLEX, MILLIONS_A_SECOND },
	{ "duplex GB/s", TEST_DUPLEX, GIGABYTES_A_SECOND },
	{ "send us", TEST_SEND, MICROSECONDS },
	{ "worst us", TEST_SEND, WORST_MICROSECONDS },
	{ "receive us", TEST_RECEIVE, MICROSECONDS },
	{ "worst us", TEST_RECEIVE, WORST_MICROSECONDS },
	{ "read us", TEST_READ, MICROSECONDS },
	{ "worst us", TEST_READ, WORST_MICROSECONDS },
	{ "write us", TEST_WRITE, MICROSECONDS },
	{ "worst us", TEST_WRITE, WORST_MICROSECONDS },
	{ "fetch-add us", TEST_FETCH_ADD, MICROSECONDS },
	{ "worst us", TEST_FETCH_ADD, WORST_MICROSECONDS },
	{ "idle us/s", TEST_IDLE, MICROSECONDS },
};

static bool is_shown(const struct options *options, const struct column *column)
{
	return options->tests[column->test] &&
	       (column->quantity != WORST_MICROSECONDS || options->computing);
}

static double rate_of(const struct result *result)
{
	return (double)result->operations / result->seconds;
}

static const char *provider_of(const struct bench *bench)
{
	static const char *const floors[] = { [FLOOR_MEMORY] = "bare memory",
					      [FLOOR_SOCKET] = "bare socket",
					      [FLOOR_CUDA] = "bare CUDA" };

	if (bench->options.floor)
		return floors[bench->options.floor];
	return bench->ep.info->fabric_attr->prov_name;
}

static void begin_table(const struct bench *bench)
{
	const struct options *options = &bench->options;

	if (options->floor) {
		printf("# %s, no library\n", provider_of(bench));
	} else {
		printf("# library: %s\n", library_path());
		printf("# provider: %s, domain %s\n", provider_of(bench),
		       bench->ep.info->domain_attr->name);
	}
	if (options->server)
		printf("# CPU %d here, and the server %s", options->cpus[0], options->server);
	else
		printf("# CPUs %d and %d", options->cpus[0], options->cpus[1]);
	printf(", %s\n", options->blocking ? "blocking waits" : "polling");
	if (options->uses_gpu)
		printf("# memory: %s\n", options_describe_memory(options));
	if (options->tests[TEST_STARTUP])
		printf("# start-up: %.3f ms\n", bench->startup * 1e3);
	if (!options->size_count)
		return;
	printf("%9s", "size");
	for (size_t i = 0; i < COUNT_OF(columns); i++)
		if (is_shown(options, &columns[i]))
			printf(" %13s", columns[i].title);
	putchar('\n');
}

static void begin_json(const struct bench *bench)
{
	const struct options *options = &bench->options;

	json_open(NULL, '{');
	json_text("library", options->floor ? NULL : library_path());
	json_text("provider", provider_of(bench));
	json_text("domain", options->floor ? NULL : bench->ep.info->domain_attr->name);
	json_text("settings", options_describe(options));
	json_open("cpus", '[');
	for (int i = 0; i < (options->server ? 1 : 2); i++)
		json_count(NULL, options->cpus[i]);
	json_close(']');
	json_open("results", '[');
}

static void put_csv_text(const char *text, char end)
{
	putchar('"');
	for (; *text; text++) {
		if (*text == '"')
			putchar('"');
		putchar(*text);
	}
	printf("\"%c", end);
}

static void put_record(const struct bench *bench, enum test test, const struct result *result)
{
	double rate = rate_of(result);

	if (bench->options.format == FORMAT_CSV) {
		printf("%s,%zu,%" PRIu64 ",%.6g,%.6g,%.6g,", test_names[test], result->size,
		       result->operations, 1 / rate, rate, rate * (double)result->size);
		put_csv_text(provider_of(bench), ',');
		put_csv_text(bench->options.floor ? "" : library_path(), '\n');
		return;
	}
	json_open(NULL, '{');
	json_text("test", test_names[test]);
	json_count("size", result->size);
	json_count("operations", result->operations);
	json_real("seconds_each", 1 / rate);
	json_real("per_second", rate);
	json_real("bytes_per_second", rate * (double)result->size);
	if (result->worst)
		json_real("seconds_worst", result->worst);
	json_close('}');
}

void report_begin(const struct bench *bench)
{
	enum format format = bench->options.format;

	if (format == FORMAT_TABLE)
		begin_table(bench);
	else if (format == FORMAT_JSON)
		begin_json(bench);
	else
		puts("test,size,operations,seconds_each,per_second,bytes_per_second,provider,"
		     "library");
	if (format != FORMAT_TABLE && bench->options.tests[TEST_STARTUP])
		put_record(bench, TEST_STARTUP,
			   &(struct result){ .operations = 1, .seconds = bench->startup });
	fflush(stdout);
}

static void put_cell(const struct result *result, enum quantity quantity)
{
	if (!result->operations)
		printf(" %13s", "-");
	else if (quantity == MICROSECONDS)
		printf(" %13.3f", 1e6 / rate_of(result));
	else if (quantity == WORST_MICROSECONDS)
		printf(" %13.3f", 1e6 * result->worst);
	else if (quantity == MILLIONS_A_SECOND)
		printf(" %13.4f", rate_of(result) / 1e6);
	else
		printf(" %13.3f", rate_of(result) * (double)result->size / 1e9);
}

static void put_row(const struct options *options, size_t size, const struct result *results)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB" };
	size_t unit = 0;

	for (; size && size % 1024 == 0 && unit + 1 < COUNT_OF(units); unit++)
		size /= 1024;
	printf("%5zu %-3s", size, units[unit]);
	for (size_t i = 0; i < COUNT_OF(columns); i++)
		if (is_shown(options, &columns[i]))
			put_cell(&results[columns[i].test], columns[i].quantity);
	putchar('\n');
}

void report_size(const struct bench *bench, size_t size, const struct result results[TESTS])
{
	if (bench->options.format == FORMAT_TABLE)
		put_row(&bench->options, size, results);
	else
		for (enum test test = 0; test < TESTS; test++)
			if (results[test].operations)
				put_record(bench, test, &results[test]);
	fflush(stdout);
}

void report_end(const struct bench *bench)
{
	if (bench->options.format != FORMAT_JSON)
		return;
	json_close(']');
	json_close('}');
}
