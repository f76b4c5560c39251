/* Reads the 64 bits of a tag as the MPI that made it means them. */
#ifndef WEFT_UTIL_TOP_TAGS_H
#define WEFT_UTIL_TOP_TAGS_H

#include "protocol/inspect/snapshot.h"

enum tag_layout {
	LAYOUT_UNKNOWN,
	LAYOUT_MPICH,
	LAYOUT_OPEN_MPI,
	LAYOUTS
};

/* NULL for the first. */
extern const char *const layout_names[LAYOUTS];

enum tag_use {
	TAG_RAW, /* the layout is unknown, or the MPI uses this tag for itself */
	TAG_MESSAGE,
	TAG_COLLECTIVE,
	TAG_ACKNOWLEDGEMENT /* tells a sender that its message has been matched */
};

struct tag {
	enum tag_use use;
	bool any;
	uint32_t number;
	uint32_t communicator; /* 0 is MPI_COMM_WORLD */
	/* "tag 7", "any tag, communicator 3", "barrier" or "raw tag 0x12"; empty if it has none. */
	char text[80];
};

enum tag_layout tag_layout_of(const struct snapshot *snapshot, bool has_open_mpi);
struct tag tag_decode(enum tag_layout layout, const struct snapshot_operation *operation);

#endif
