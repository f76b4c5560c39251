/*
 * Runs a test program once for each provider, endpoint type and group of settings, a few at a time.
 *
 * Each run leads a process group of its own, which is killed at the time limit, when the run ends,
 * and when the launcher is told to stop. No other process is ever signalled. A run's output is held
 * back and printed in one piece.
 */
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <uv.h>

#define MAX_CHOICES 32	       /* targets, and groups of settings */
#define MAX_OUTPUT (256 << 10) /* kept of one run: its end */
#define DRAIN_MS 1000	       /* for output still on its way when a run has ended */

static const char usage[] =
	"usage: launcher [OPTION]... PROGRAM [ARGUMENT]...\n"
	"Runs PROGRAM -p PROVIDER -e TYPE ARGUMENT... for each target with each group of "
	"settings.\n"
	"  -p PROVIDER[/TYPE]  a target; TYPE is rdm (default), msg or dgram\n"
	"  -s [TARGET:]GROUP   NAME=VALUE settings with blanks between, or none for the defaults;\n"
	"                      TARGET limits them to targets that start so\n"
	"  -j COUNT            runs at a time (default: 2)\n"
	"  -t SECONDS          the limit for one run (default: 120), times $SUITE_TIME_SCALE\n"
	"  -v                  prints the output of runs that pass too\n";

struct run {
	const char *target, *settings;
	uv_process_t process;
	uv_pipe_t pipe;
	uv_timer_t timer;
	uint64_t started;
	bool running, timed_out, failed;
	int signal;
	char *output;
	size_t output_len;
};

static struct {
	char **command;
	size_t command_len;
	unsigned long jobs, seconds;
	bool verbose, stopping;
	struct run runs[MAX_CHOICES * MAX_CHOICES];
	size_t count, next, active;
	int passed, failed;
} all = { .jobs = 2, .seconds = 120 };

static void start_runs(void);

__attribute__((noreturn)) static void refuse(const char *what, const char *text)
{
	fprintf(stderr, "launcher: %s%s\n%s", what, text, usage);
	exit(2);
}

static void *checked(void *memory)
{
	if (!memory) {
		fputs("launcher: out of memory\n", stderr);
		exit(2);
	}
	return memory;
}

static const char *last_line(struct run *run)
{
	const char *line;

	while (run->output_len && run->output[run->output_len - 1] == '\n')
		run->output_len--;
	run->output[run->output_len] = 0;
	line = strrchr(run->output, '\n');
	return line ? line + 1 : run->output;
}

static void report(struct run *run)
{
	const char *summary = last_line(run);

	if ((run->failed || all.verbose) && summary != run->output)
		fwrite(run->output, 1, (size_t)(summary - run->output), stdout);
	printf("%s %s%s%s: %s", run->failed ? "FAIL" : "pass", run->target,
	       *run->settings ? " " : "", run->settings, summary);
	if (run->timed_out || run->signal)
		printf(" [%s]", run->timed_out ? "out of time" : strsignal(run->signal));
	printf(" (%.1f s)\n", (double)(uv_now(uv_default_loop()) - run->started) / 1000);
	fflush(stdout);
	all.failed += run->failed;
	all.passed += !run->failed;
}

/* Called once the process has ended and its output has, or has been waited for long enough. */
static void finish(struct run *run)
{
	uv_close((uv_handle_t *)&run->process, NULL);
	uv_close((uv_handle_t *)&run->pipe, NULL);
	uv_close((uv_handle_t *)&run->timer, NULL);
	report(run);
	free(run->output);
	all.active--;
}

static void kill_group(const struct run *run)
{
	if (run->running)
		uv_kill(-run->process.pid, SIGKILL);
}

static void on_timer(uv_timer_t *timer)
{
	struct run *run = timer->data;

	if (run->running) {
		run->timed_out = true;
		kill_group(run);
		return;
	}
	finish(run);
	start_runs();
}

static void on_process_exit(uv_process_t *process, int64_t status, int signal)
{
	struct run *run = process->data;

	kill_group(run);
	run->running = false;
	run->failed = status || signal;
	run->signal = signal;
	uv_timer_start(&run->timer, on_timer,
		       uv_is_active((uv_handle_t *)&run->pipe) ? DRAIN_MS : 0, 0);
}

static void lend_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buf)
{
	struct run *run = handle->data;

	if (run->output_len == MAX_OUTPUT) {
		run->output_len = MAX_OUTPUT / 2;
		memcpy(run->output, run->output + MAX_OUTPUT / 2, MAX_OUTPUT / 2);
	}
	*buf = uv_buf_init(run->output + run->output_len, MAX_OUTPUT - run->output_len);
}

static void on_output(uv_stream_t *stream, ssize_t len, const uv_buf_t *buf)
{
	struct run *run = stream->data;

	if (len >= 0) {
		run->output_len += (size_t)len;
		return;
	}
	uv_read_stop(stream);
	if (!run->running)
		uv_timer_start(&run->timer, on_timer, 0, 0);
}

static bool is_set_by(const char *variable, char *const *settings, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!strncmp(variable, settings[i], strcspn(settings[i], "=") + 1))
			return true;
	return false;
}

/* The settings, which are split in place, and then whatever they do not replace. */
static char **make_environment(char *settings)
{
	size_t inherited = 0, count = 0, set;
	char **variables, *rest;

	while (environ[inherited])
		inherited++;
	variables = checked(calloc(inherited + strlen(settings) + 1, sizeof(*variables)));
	for (char *word = strtok_r(settings, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
		variables[count++] = word;
	set = count;
	for (size_t i = 0; i < inherited; i++)
		if (!is_set_by(environ[i], variables, set))
			variables[count++] = environ[i];
	return variables;
}

static int spawn(struct run *run, int output)
{
	char *provider = checked(strdup(run->target)), *settings = checked(strdup(run->settings));
	char *slash = strchr(provider, '/');
	char *head[] = { all.command[0], "-p", provider, "-e", slash ? slash + 1 : "rdm" };
	uv_stdio_container_t streams[] = { { .flags = UV_IGNORE },
					   { .flags = UV_INHERIT_FD, .data.fd = output },
					   { .flags = UV_INHERIT_FD, .data.fd = output } };
	uv_process_options_t options = {
		.exit_cb = on_process_exit,
		.file = all.command[0],
		.args = checked(malloc(sizeof(head) + all.command_len * sizeof(char *))),
		.env = make_environment(settings),
		.flags = UV_PROCESS_DETACHED,
		.stdio_count = 3,
		.stdio = streams,
	};
	int status;

	if (slash)
		*slash = 0;
	memcpy(mempcpy(options.args, head, sizeof(head)), all.command + 1,
	       all.command_len * sizeof(char *));
	status = uv_spawn(uv_default_loop(), &run->process, &options);
	free(options.args);
	free(options.env);
	free(settings);
	free(provider);
	return status;
}

static void start(struct run *run)
{
	uv_loop_t *loop = uv_default_loop();
	int ends[2], status = uv_pipe(ends, UV_NONBLOCK_PIPE, 0);

	if (status) {
		fprintf(stderr, "launcher: cannot make a pipe: %s\n", uv_strerror(status));
		all.failed++;
		return;
	}
	all.active++;
	run->output = checked(malloc(MAX_OUTPUT + 1));
	run->started = uv_now(loop);
	uv_pipe_init(loop, &run->pipe, 0);
	uv_pipe_open(&run->pipe, ends[0]);
	uv_timer_init(loop, &run->timer);
	status = spawn(run, ends[1]);
	close(ends[1]);
	run->process.data = run->pipe.data = run->timer.data = run;
	if (status) {
		snprintf(run->output, MAX_OUTPUT, "cannot run %s: %s", all.command[0],
			 uv_strerror(status));
		run->output_len = strlen(run->output);
		run->failed = true;
		finish(run);
		return;
	}
	run->running = true;
	uv_read_start((uv_stream_t *)&run->pipe, lend_buffer, on_output);
	uv_timer_start(&run->timer, on_timer, all.seconds * 1000, 0);
}

static void start_runs(void)
{
	while (!all.stopping && all.next < all.count && all.active < all.jobs)
		start(&all.runs[all.next++]);
}

static void on_signal(uv_signal_t *handle, int number)
{
	all.stopping = true;
	for (size_t i = 0; i < all.next; i++)
		kill_group(&all.runs[i]);
}

static unsigned long parse_number(const char *text)
{
	char *end;
	unsigned long value = strtoul(text, &end, 10);

	if (*end || value < 1 || value > 1000000)
		refuse("not a number from 1 to 1000000: ", text);
	return value;
}

static void plan(const char *target, const char *group)
{
	size_t prefix = strcspn(group, ":=");
	const char *settings = group[prefix] == ':' ? group + prefix + 1 : group;

	for (const char *word = settings; *(word += strspn(word, " ")); word += strcspn(word, " "))
		if (word[strcspn(word, "= ")] != '=')
			refuse("a setting must be NAME=VALUE: ", word);
	if (settings == group || !strncmp(target, group, prefix))
		all.runs[all.count++] = (struct run){ .target = target, .settings = settings };
}

static void parse_options(int argc, char **argv)
{
	const char *targets[MAX_CHOICES], *groups[MAX_CHOICES] = { "" };
	const char *scale = getenv("SUITE_TIME_SCALE");
	size_t target_count = 0, group_count = 0;
	int option;

	while ((option = getopt(argc, argv, "+p:s:j:t:vh")) != -1) {
		if (option == 'p' && target_count < MAX_CHOICES)
			targets[target_count++] = optarg;
		else if (option == 's' && group_count < MAX_CHOICES)
			groups[group_count++] = optarg;
		else if (option == 'j')
			all.jobs = parse_number(optarg);
		else if (option == 't')
			all.seconds = parse_number(optarg);
		else if (option == 'v')
			all.verbose = true;
		else if (option == 'h')
			exit(fputs(usage, stdout) < 0);
		else
			refuse(option == '?' ? "bad option" : "more than 32 targets or groups", "");
	}
	all.command = argv + optind;
	all.command_len = (size_t)(argc - optind);
	all.seconds *= scale ? parse_number(scale) : 1;
	for (size_t group = 0; group == 0 || group < group_count; group++)
		for (size_t target = 0; target < target_count; target++)
			plan(targets[target], groups[group]);
	if (!all.command_len || !all.count)
		refuse("nothing to run", "");
}

int main(int argc, char **argv)
{
	static const int stops[] = { SIGINT, SIGTERM, SIGHUP };
	static uv_signal_t handles[sizeof(stops) / sizeof(*stops)];

	parse_options(argc, argv);
	for (size_t i = 0; i < sizeof(stops) / sizeof(*stops); i++) {
		uv_signal_init(uv_default_loop(), &handles[i]);
		uv_signal_start(&handles[i], on_signal, stops[i]);
		uv_unref((uv_handle_t *)&handles[i]);
	}
	start_runs();
	uv_run(uv_default_loop(), UV_RUN_DEFAULT);
	printf("%d passed, %d failed, %zu skipped\n", all.passed, all.failed, all.count - all.next);
	return all.failed || all.stopping ? EXIT_FAILURE : EXIT_SUCCESS;
}
