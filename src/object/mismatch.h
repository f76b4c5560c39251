/* Decides whether an offer can meet a program's hints, and gives the reason when it cannot. */
#ifndef WEFT_OBJECT_MISMATCH_H
#define WEFT_OBJECT_MISMATCH_H

#include <stdbool.h>

#include <rdma/providers/fi_prov.h>

#include "object/info.h"

#define MISMATCH_TEXT_SIZE 512

/* The first hint that an offer fails. */
struct mismatch {
	int rank; /* the checks made so far: a higher rank is a closer offer */
	const char *field;
	const char *cure;
	bool is_choice; /* other offers with this rank are alternatives worth listing */
	char asked[MISMATCH_TEXT_SIZE];
	char offered[MISMATCH_TEXT_SIZE];
};

/* Returns true, and fills in *found, if the offer cannot meet the hints. */
bool mismatch_find(struct mismatch *found, uint32_t version, const struct info_view *hints,
		   const struct info_view *offer);

/* Keeps the closer of the two in *closest, which starts out zeroed. */
void mismatch_keep_closest(struct mismatch *closest, const struct mismatch *found);

/* Logs the one line "no match: ...". */
void mismatch_log(const struct fi_provider *provider, const struct mismatch *closest);

/*
 * The mr_mode that answers the hints, for an offer that requires the given bits, or -1 if there is
 * none. FI_MR_BASIC and FI_MR_SCALABLE leave FI_MR_LOCAL to the mode bit FI_LOCAL_MR.
 */
int mismatch_mr_answer(uint32_t version, const struct info_view *hints, int required);

#endif
