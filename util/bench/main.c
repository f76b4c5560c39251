/* fi_bench: latency, rate and bandwidth by size, for one provider or for the bare hardware. */
#include "bench.h"

static void run_size(struct bench *bench, size_t size)
{
	struct result results[TESTS] = { 0 };

	for (enum test test = 0; test < TEST_STARTUP; test++)
		if (bench->options.tests[test] &&
		    (test < TEST_FETCH_ADD || size == sizeof(uint64_t)))
			results[test] = measure(bench, test, size);
	if (bench->leader)
		report_size(bench, size, results);
}

int main(int argc, char **argv)
{
	static struct bench bench;
	const struct options *options = &bench.options;

	options_parse(&bench.options, argc, argv);
	process_start(&bench);
	setup_memory(&bench);
	if (!options->floor) {
		setup_fabric(&bench);
		load_start(&bench);
	}
	if (bench.leader)
		report_begin(&bench);
	for (size_t i = 0; i < options->size_count; i++)
		run_size(&bench, options->sizes[i]);
	if (!options->floor)
		load_finish(&bench);
	time_limit(options->limit, "closing; see --limit");
	setup_close(&bench);
	if (bench.leader)
		report_end(&bench);
	return finish_output(process_finish(&bench));
}
