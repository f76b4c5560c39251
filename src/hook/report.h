/* What summary.c counts, and report.c prints. */
#ifndef WEFT_HOOK_REPORT_H
#define WEFT_HOOK_REPORT_H

#include "hook/hook.h"

#define CALL_ROWS 16
/* Up to 64 bytes, then each four times the last; the last has no end. */
#define SIZE_ROWS 11
#define FIRST_SIZE 64
#define PEER_ROWS 4096
#define PATH_SIZE 8

struct amount {
	uint64_t count;
	uint64_t bytes;
};

struct flow {
	struct amount sent;
	struct amount received;
};

struct call_row {
	const char *name; /* NULL past the last */
	struct amount accepted;
	uint64_t again; /* returned -FI_EAGAIN */
	uint64_t failed;
};

struct peer_row {
	uint64_t key;
	int rank;
	char path[PATH_SIZE];
	char address[64]; /* escaped */
	struct flow flow;
};

struct counts {
	uint64_t started_at;
	struct call_row calls[CALL_ROWS];
	struct flow sizes[SIZE_ROWS];
	uint64_t messages; /* that arrived */
	uint64_t unexpected;
	uint64_t polling;
	uint64_t blocked;
	uint64_t reads;
	uint64_t blocking_waits;
	struct {
		uint64_t count;
		char link[PATH_SIZE];
	} slow[SLOW_PATHS];
	struct flow unlisted; /* of the peers that found no row */
	size_t peer_count;
	struct peer_row peers[PEER_ROWS];
	uint16_t peer_index[2 * PEER_ROWS]; /* open addressing: a row's number plus one, or 0 */
};

/* Reorders the peers. */
void report_print(struct counts *counts, uint64_t now);

#endif
