/* fi_top's command line, and its loop: take a sample, wait for answers, report, pause. */
#include <getopt.h>
#include <langinfo.h>
#include <limits.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>
#include <uv.h>

#include "job.h"

#define LISTEN_PAUSE_MS 2
#define FIRST_INTERVAL 0.2
#define STATUS_INCOMPLETE 2

static const char usage[] =
	"Usage: fi_top [OPTIONS] [PID...]\n"
	"       fi_top --merge [OPTIONS] [FILE...]\n"
	"Says what your running processes, or those named, wait for and why. Then it shows their\n"
	"endpoints: peers, paths, rates, queues, errors, and the oldest pending operations with\n"
	"their tags. A stuck process needs no restart or setting.\n"
	"\n"
	"  -1, --once              report once; exit with 2 if something could not be shown\n"
	"      --json              JSON, with all peers and more operations\n"
	"  -b, --brief             the diagnosis alone; as JSON, leave out the peers that are "
	"well\n"
	"      --merge             one report from the JSON of several hosts, in files or on "
	"input\n"
	"  -r, --rank RANK         show the endpoints of this rank only; may be repeated\n"
	"  -d, --interval SECONDS  between reports, and for rates (default: 1; 0.2 with --once)\n"
	"  -n, --limit COUNT       rows of each kind for an endpoint (default: 8); half as many\n"
	"                          lines of each kind in the diagnosis, twice as many processes\n"
	"      --ask               have each process describe itself; do not read its memory\n"
	"      --wait SECONDS      how long an answer may take (default: 1)\n"
	"  -h, --help              show this text\n";

struct top {
	bool once, json, ask, merge;
	double interval, wait;
	struct selection selection;
	pid_t *pids;
	size_t pid_count;

	uv_timer_t timer;
	uv_signal_t signals[2];
	struct sample sample, before;
	bool has_before;
	bool stopping;
	double deadline;
	int status;
};

static void parse(struct top *top, int argc, char **argv)
{
	static const struct option options[] = {
		{ "once", no_argument, NULL, '1' },
		{ "json", no_argument, NULL, 'j' },
		{ "brief", no_argument, NULL, 'b' },
		{ "merge", no_argument, NULL, 'm' },
		{ "rank", required_argument, NULL, 'r' },
		{ "interval", required_argument, NULL, 'd' },
		{ "limit", required_argument, NULL, 'n' },
		{ "ask", no_argument, NULL, 'a' },
		{ "wait", required_argument, NULL, 'w' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	struct selection *selection = &top->selection;

	selection->ranks = allocate((size_t)argc, sizeof(*selection->ranks));
	for (int option; (option = getopt_long(argc, argv, "1br:d:n:h", options, NULL)) != -1;) {
		top->once |= option == '1';
		top->json |= option == 'j';
		top->ask |= option == 'a';
		top->merge |= option == 'm';
		selection->brief |= option == 'b';
		if (option == 'r')
			selection->ranks[selection->rank_count++] =
				(int)parse_count("--rank", optarg, 0, INT_MAX);
		if (option == 'd')
			top->interval = parse_seconds("--interval", optarg, 86400);
		if (option == 'w')
			top->wait = parse_seconds("--wait", optarg, 3600);
		if (option == 'n')
			selection->limit = parse_count("--limit", optarg, 0, SNAPSHOT_PEER_LIMIT);
		if (option == '?')
			fail(1, "--help lists the options");
		if (option == 'h') {
			fputs(usage, stdout);
			exit(finish_output(0));
		}
	}
	if (selection->rank_count && (top->json || selection->brief))
		fail(1, "--rank chooses among the tables, which --json and --brief do not print");
	top->once |= top->merge;
	top->pids = allocate((size_t)argc, sizeof(*top->pids));
	while (!top->merge && optind < argc)
		top->pids[top->pid_count++] = (pid_t)parse_count("PID", argv[optind++], 1, INT_MAX);
	selection->all = top->pid_count;
}

/* Replaces the terminal's contents with as much of the report as fits. */
static void fill_screen(const char *text, size_t rows, size_t columns)
{
	size_t left = 0;

	fputs("\033[H\033[J", stdout);
	for (const char *line = text; *line; line = strchr(line, '\n') + 1) {
		size_t length = strcspn(line, "\n"), height = length / (columns + 1) + 1;

		if (left || rows < height + 2) {
			left++;
			continue;
		}
		rows -= height;
		fwrite(line, 1, length + 1, stdout);
	}
	if (left)
		printf("There is more, %zu lines: use --rank, --once or a lower --limit.\n", left);
}

static void show_text(const struct top *top, const struct job *job)
{
	bool utf8 = !strcmp(nl_langinfo(CODESET), "UTF-8");
	struct winsize window;
	struct draft draft;
	char *text;

	report_text(draft_open(&draft), job, &top->selection);
	text = draft_close(&draft);
	/* In another encoding, a byte of a harmless character may be a control. */
	for (char *at = text; !utf8 && *at; at++) {
		if ((unsigned char)*at > '~')
			*at = '?';
	}
	if (!top->once && !ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) && window.ws_row)
		fill_screen(text, window.ws_row, window.ws_col);
	else
		printf("%s%s", text, top->once ? "" : "\n");
	free(text);
}

static void report(struct top *top)
{
	struct job job;

	job_find_parties(&job, &top->sample);
	job_find_waits(&job);
	job_diagnose(&job);
	if (top->json)
		report_json(&job, top->selection.brief);
	else
		show_text(top, &job);
	job_free(&job);
	finish_output(0);
	for (size_t i = 0; top->once && i < top->sample.count; i++) {
		if (top->sample.processes[i].problem[0])
			top->status = STATUS_INCOMPLETE;
	}
}

/* Whether this report is the last: the only one, or one in which all that were named have ended. */
static bool is_last(const struct top *top)
{
	bool all_ended = top->pid_count;

	for (size_t i = 0; i < top->sample.count; i++)
		all_ended = all_ended && !strcmp(top->sample.processes[i].state, "ended");
	return top->once || all_ended;
}

static void stop(struct top *top)
{
	uv_close((uv_handle_t *)&top->timer, NULL);
	for (size_t i = 0; i < COUNT_OF(top->signals); i++)
		uv_close((uv_handle_t *)&top->signals[i], NULL);
}

static void begin_sample(uv_timer_t *timer);

/* The first sample is not reported: it is only what the first rates are measured from. */
static void end_sample(struct top *top)
{
	double pause = top->interval ? top->interval : top->has_before ? 1 : FIRST_INTERVAL;

	sample_rate(&top->sample, &top->before);
	if (top->has_before && !top->stopping) {
		report(top);
		top->stopping = is_last(top);
	}
	sample_free(&top->before);
	top->before = top->sample;
	top->has_before = true;
	top->deadline = 0;
	uv_update_time(top->timer.loop);
	if (top->stopping)
		stop(top);
	else
		uv_timer_start(&top->timer, begin_sample, (uint64_t)(pause * 1000) + 1, 0);
}

static void listen_for_answers(uv_timer_t *timer)
{
	struct top *top = timer->data;
	bool late = top->stopping || seconds_now() > top->deadline, done = true;

	for (size_t i = 0; i < top->sample.count; i++) {
		struct process *process = &top->sample.processes[i];

		for (size_t j = 0; j < process->source_count; j++) {
			done = source_listen(process, &process->sources[j]) && done;
			if (late)
				source_give_up(process, &process->sources[j]);
		}
	}
	if (done || late)
		end_sample(top);
}

static void begin_sample(uv_timer_t *timer)
{
	struct top *top = timer->data;

	sample_find(&top->sample, top->pids, top->pid_count);
	for (size_t i = 0; i < top->sample.count; i++) {
		struct process *process = &top->sample.processes[i];

		process_read_clock(process);
		for (size_t j = 0; j < process->source_count; j++)
			source_read(process, &process->sources[j], top->ask);
	}
	top->deadline = seconds_now() + top->wait;
	uv_timer_start(timer, listen_for_answers, 0, LISTEN_PAUSE_MS);
}

/* If a query is outstanding, the next timer tick withdraws it and then stops. */
static void interrupted(uv_signal_t *handle, int number)
{
	struct top *top = handle->data;

	top->stopping = true;
	if (top->once)
		top->status = 128 + number;
	if (!top->deadline)
		stop(top);
}

/* Asking holds two descriptors for each process. */
static void allow_all_descriptors(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

static void watch(struct top *top)
{
	static const int numbers[] = { SIGINT, SIGTERM };
	uv_loop_t loop;

	allow_all_descriptors();
	must(uv_loop_init(&loop), "uv_loop_init");
	for (size_t i = 0; i < COUNT_OF(numbers); i++) {
		must(uv_signal_init(&loop, &top->signals[i]), "uv_signal_init");
		top->signals[i].data = top;
		uv_signal_start(&top->signals[i], interrupted, numbers[i]);
	}
	uv_timer_init(&loop, &top->timer);
	top->timer.data = top;
	uv_timer_start(&top->timer, begin_sample, 0, 0);
	uv_run(&loop, UV_RUN_DEFAULT);
	uv_loop_close(&loop);
	sample_free(&top->before);
}

static void merge(struct top *top, char **paths)
{
	do
		sample_merge(&top->sample, *paths ? *paths++ : "-");
	while (*paths);
	sample_sort(&top->sample);
	report(top);
	sample_free(&top->sample);
}

int main(int argc, char **argv)
{
	struct top top = { .wait = 1, .selection.limit = 8 };

	setlocale(LC_CTYPE, "");
	parse(&top, argc, argv);
	if (top.merge)
		merge(&top, argv + optind);
	else
		watch(&top);
	free(top.selection.ranks);
	free(top.pids);
	return top.status;
}
