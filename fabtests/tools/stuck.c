/*
 * One side of a job for fi_top to look at: stuck PROVIDER MANNER STEP...
 *
 * It prints its address in hexadecimal, reads the peer's, and takes the steps. Then it prints
 * "ready" and stays stuck in its MANNER: spin or sleep (in the library), or ignore or compute
 * (outside it). The peer may be the process itself. $STUCK_NAME renames the process.
 *
 *   send:TAG:BYTES   recv:TAG:BYTES   from:TAG:BYTES (a receive directed at the peer)
 *   pool:COUNT       posts untagged receives
 *   hear:COUNT       polls until that many messages have arrived
 *   extra:COUNT      opens further endpoints: one that nothing polls, or more on the same CQ
 *   close:0          closes the first endpoint
 *   churn:TAG        sends to itself for ever, with deep queues
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <rdma/fi_profile.h>
#include <rdma/fi_tagged.h>

#include "../../util/common/tool.h"
#include "../../util/common/tool_ep.h"

#define CHURN_DEPTH 20

static struct tool_ep ep;
static char buffer[16 << 20];

static void swap_names(void)
{
	_Alignas(max_align_t) char name[TOOL_EP_NAME_MAX];
	char line[2 * TOOL_EP_NAME_MAX + 2];
	size_t size = tool_ep_name(&ep, name);

	for (size_t i = 0; i < size; i++)
		printf("%02x", (unsigned char)name[i]);
	puts("");
	if (!fgets(line, sizeof(line), stdin))
		fail(1, "no address came");
	memset(name, 0, sizeof(name));
	for (size_t i = 0; i < strlen(line) / 2; i++)
		name[i] = (char)strtol((char[]){ line[2 * i], line[2 * i + 1], 0 }, NULL, 16);
	ep.peer = tool_ep_insert(&ep, name);
}

/* Errors are for fi_top to count. */
static size_t poll_once(bool sleep)
{
	struct fi_cq_tagged_entry entry;
	struct fi_cq_err_entry error = { 0 };
	ssize_t count = sleep ? fi_cq_sread(ep.completions, &entry, 1, NULL, -1)
			      : fi_cq_read(ep.completions, &entry, 1);

	if (count == -FI_EAVAIL)
		fi_cq_readerr(ep.completions, &error, 0);
	return count > 0;
}

static void hear(uint64_t wanted)
{
	struct fi_profile_desc variables[32];
	size_t count = COUNT_OF(variables), index = 0;
	struct fid_profile *profile = NULL;

	must(fi_profile_open(&ep.endpoint->fid, 0, &profile, NULL), "fi_profile_open");
	must(fi_profile_query_vars(profile, variables, &count), "fi_profile_query_vars");
	while (index < count - 1 && strcmp(variables[index].name, "received") != 0)
		index++;
	for (uint64_t heard = 0; heard < wanted; usleep(100)) {
		poll_once(false);
		must(fi_profile_read_u64(profile, variables[index].id, &heard), "fi_profile_read");
	}
}

static void open_extras(uint64_t count)
{
	struct fi_cq_attr attributes = { .format = FI_CQ_FORMAT_TAGGED };
	struct fid_cq *cq = ep.completions;
	struct fid_ep *endpoint;

	if (count == 1)
		must(fi_cq_open(ep.domain, &attributes, &cq, NULL), "fi_cq_open");
	while (count--) {
		must(fi_endpoint(ep.domain, ep.info, &endpoint, NULL), "fi_endpoint");
		must(fi_ep_bind(endpoint, &ep.addresses->fid, 0), "fi_ep_bind");
		must(fi_ep_bind(endpoint, &cq->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
		must(fi_enable(endpoint), "fi_enable");
	}
}

static void post(bool sends, uint64_t tag, size_t size, fi_addr_t peer)
{
	must(sends ? fi_tsend(ep.endpoint, buffer, size, NULL, peer, tag, buffer)
		   : fi_trecv(ep.endpoint, buffer, size, NULL, peer, tag, 0, buffer),
	     "posting");
}

static _Noreturn void churn(uint64_t tag)
{
	for (uint64_t round = 0;; round++) {
		for (int i = 0; i < 2 * CHURN_DEPTH; i++)
			post((i / CHURN_DEPTH + round) % 2, tag, 100, ep.peer);
		for (size_t done = 0; done < (size_t)2 * CHURN_DEPTH;)
			done += poll_once(false);
		if (!round)
			puts("ready");
	}
}

static void take_step(const char *step)
{
	char *rest;
	uint64_t number = strtoull(strchr(step, ':') + 1, &rest, 0);
	size_t size = *rest ? strtoull(rest + 1, NULL, 0) : 0;

	if (!strncmp(step, "hear", 4))
		hear(number);
	else if (!strncmp(step, "pool", 4))
		while (number--)
			must(fi_recv(ep.endpoint, buffer, 1, NULL, FI_ADDR_UNSPEC, buffer),
			     "fi_recv");
	else if (!strncmp(step, "extra", 5))
		open_extras(number);
	else if (!strncmp(step, "close", 5))
		must(fi_close(&ep.endpoint->fid), "fi_close");
	else if (!strncmp(step, "churn", 5))
		churn(number);
	else
		post(*step == 's', number, size, *step == 'r' ? FI_ADDR_UNSPEC : ep.peer);
}

int main(int argc, char **argv)
{
	struct fi_info *hints =
		tool_ep_hints(argv[1], NULL, FI_EP_RDM, FI_MSG | FI_TAGGED | FI_DIRECTED_RECV);

	setvbuf(stdout, NULL, _IOLBF, 0);
	if (getenv("STUCK_NAME"))
		prctl(PR_SET_NAME, getenv("STUCK_NAME"));
	time_limit(300, "nobody ended it");
	hints->domain_attr->threading = FI_THREAD_SAFE;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	tool_ep_open(&ep, tool_ep_find(hints, NULL, NULL), true);
	swap_names();
	for (int i = 3; i < argc; i++)
		take_step(argv[i]);
	puts("ready");
	for (;;) {
		if (!strcmp(argv[2], "ignore"))
			pause();
		if (strcmp(argv[2], "compute") != 0)
			poll_once(!strcmp(argv[2], "sleep"));
	}
}
