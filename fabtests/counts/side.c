#include "side.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#define BILLION 1000000000
#define COARSE_TICK 1000000

/* No timer of the kernel reaches a time this far ahead. */
static struct timespec fine = { .tv_sec = 1 << 30 }, coarse = { .tv_sec = 1 << 30 };

/* Takes the place of libc's, in the library too. */
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *now)
{
	*now = clock == CLOCK_MONOTONIC_COARSE ? coarse : fine;
	return 0;
}

void clock_advance(long nanoseconds)
{
	fine.tv_nsec += nanoseconds;
	if (fine.tv_nsec >= BILLION)
		fine = (struct timespec){ fine.tv_sec + 1, fine.tv_nsec - BILLION };
	if (fine.tv_sec != coarse.tv_sec || fine.tv_nsec - coarse.tv_nsec >= COARSE_TICK)
		coarse = fine;
}

void fail(const char *condition)
{
	fprintf(stderr, "counts: this is false: %s\n", condition);
	exit(1);
}

static void open_side(struct side *side, struct fid_fabric *fabric, struct fi_info *info,
		      const struct settings *settings)
{
	struct fi_cq_attr cq_attr = { .format = settings->format };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };

	require(!fi_domain(fabric, info, &side->domain, NULL));
	require(!fi_av_open(side->domain, &av_attr, &side->av, NULL));
	require(!fi_cq_open(side->domain, &cq_attr, &side->cq, NULL));
	require(!fi_endpoint(side->domain, info, &side->ep, NULL));
	require(!fi_ep_bind(side->ep, &side->av->fid, 0));
	require(!fi_ep_bind(side->ep, &side->cq->fid,
			    FI_TRANSMIT | FI_RECV | settings->bind_flags));
	if (settings->has_counter) {
		require(!fi_cntr_open(side->domain, &(struct fi_cntr_attr){ 0 }, &side->counter,
				      NULL));
		require(!fi_ep_bind(side->ep, &side->counter->fid, FI_READ | FI_WRITE));
	}
	require(!fi_enable(side->ep));
}

void open_sides(struct side *sides, int count, const struct settings *settings)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fid_fabric *fabric;

	require(hints && (hints->fabric_attr->prov_name = strdup(settings->provider)));
	hints->caps = settings->caps;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->op_flags = FI_COMPLETION | settings->tx_flags;
	hints->rx_attr->op_flags = FI_COMPLETION;
	hints->domain_attr->threading = settings->threading;
	hints->domain_attr->data_progress = settings->progress;
	require(!fi_getinfo(FI_VERSION(2, 0), NULL, NULL, 0, hints, &info));
	require(!fi_fabric(info->fabric_attr, &fabric, NULL));
	for (int i = 0; i < count; i++)
		open_side(&sides[i], fabric, info, settings);
	for (int i = 0; i < count; i++) {
		char name[256];
		size_t size = sizeof(name);

		require(!fi_getname(&sides[i].ep->fid, name, &size));
		for (int j = 0; j < count; j++)
			require(fi_av_insert(sides[j].av, name, 1, NULL, 0, NULL) == 1);
	}
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

void warm_up(struct side sides[2])
{
	for (int turn = 0; turn < 32; turn++) {
		fi_addr_t from = turn % 2, to = !from;
		struct fi_cq_tagged_entry entry;
		struct fi_context2 contexts[2];
		uint64_t words[2] = { 0 };
		int completions = 0;

		require(!fi_trecv(sides[to].ep, &words[to], 8, NULL, from, TAG, 0, &contexts[to]));
		require(!fi_tsend(sides[from].ep, &words[from], 8, NULL, to, TAG, &contexts[from]));
		for (int polls = 0; completions < 2; polls++) {
			require(polls < 100000);
			completions += fi_cq_read(sides[from].cq, &entry, 1) == 1;
			completions += fi_cq_read(sides[to].cq, &entry, 1) == 1;
		}
	}
}
