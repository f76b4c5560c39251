/*
 * Both MPIs, as they run by default, name the source by its address and leave it out of the tag:
 *
 *   MPICH 4 and 5     bits 0-30 the tag, 31-50 the context, from 51 the protocol. A context's
 *                     lowest bit marks a collective, and from its fifth it is the communicator.
 *   Open MPI 4 and 5  bits 0-31 the tag, negative in a collective; 32 a synchronous send; 33 its
 *                     acknowledgement; from 34 the communicator.
 *
 * Settings can change either layout, so one is used only where the endpoint bears it out.
 */
#include "tags.h"

#include <inttypes.h>
#include <string.h>

#include "top.h"

#define BIT(number) (UINT64_C(1) << (number))
#define ANY_TAG (BIT(31) - 1) /* the ignored bits, in both */

#define MPICH_PROTOCOL_SHIFT 51
#define MPICH_ACKNOWLEDGEMENT 1
/* The protocol bits that a receive ignores, from release 4.2 and in 4.0. */
#define MPICH_SEND_MODES (UINT64_C(0x18) << MPICH_PROTOCOL_SHIFT)
#define MPICH_OLD_SEND_MODES (UINT64_C(0xe) << MPICH_PROTOCOL_SHIFT)

#define OPEN_MPI_SYNCHRONOUS BIT(32)
#define OPEN_MPI_ACKNOWLEDGEMENT BIT(33)

const char *const layout_names[LAYOUTS] = { NULL, "MPICH", "Open MPI" };

static const struct {
	const char *name;
	int32_t tags[LAYOUTS]; /* 0: none */
} collectives[] = {
	{ "barrier", { 0, 1, -16 } },	 { "bcast", { 0, 2, -17 } },
	{ "gather", { 0, 3, -19 } },	 { "gatherv", { 0, 4, -20 } },
	{ "scatter", { 0, 5, -25 } },	 { "scatterv", { 0, 6, -26 } },
	{ "allgather", { 0, 7, -10 } },	 { "allgatherv", { 0, 8, -11 } },
	{ "alltoall", { 0, 9, -13 } },	 { "alltoallv", { 0, 10, -14 } },
	{ "alltoallw", { 0, 25, -15 } }, { "reduce", { 0, 11, -21 } },
	{ "allreduce", { 0, 14, -12 } }, { "reduce_scatter", { 0, 17, -22 } },
	{ "scan", { 0, 20, -24 } },	 { "reduce_scatter_block", { 0, 28, -23 } },
	{ "exscan", { 0, 24, -18 } },
};

/* Another client in the same process has other caps, or other receives. */
static bool looks_like_open_mpi(const struct snapshot *snapshot)
{
	if ((snapshot->endpoint.caps & (FI_TAGGED | FI_DIRECTED_RECV | FI_RMA)) !=
	    (FI_TAGGED | FI_DIRECTED_RECV))
		return false;
	for (size_t i = 0; i < snapshot->endpoint.operation_count; i++) {
		const struct snapshot_operation *operation = &snapshot->operations[i];

		if ((operation->flags & FI_TAGGED) &&
		    !strcmp(operation->state, SNAPSHOT_AWAITS_MESSAGE) &&
		    !(operation->tag & OPEN_MPI_ACKNOWLEDGEMENT) &&
		    (operation->ignore & ~ANY_TAG) != OPEN_MPI_SYNCHRONOUS)
			return false;
	}
	return true;
}

/* MPICH tells the provider, in mem_tag_format, which bits it may ignore. */
enum tag_layout tag_layout_of(const struct snapshot *snapshot, bool has_open_mpi)
{
	uint64_t format = snapshot->endpoint.tag_format;

	if ((snapshot->endpoint.caps & FI_DIRECTED_RECV) &&
	    (format == (MPICH_SEND_MODES | ANY_TAG) || format == (MPICH_OLD_SEND_MODES | ANY_TAG)))
		return LAYOUT_MPICH;
	return has_open_mpi && looks_like_open_mpi(snapshot) ? LAYOUT_OPEN_MPI : LAYOUT_UNKNOWN;
}

static struct tag decode_mpich(uint64_t bits)
{
	uint64_t protocol = (bits & ~MPICH_SEND_MODES) >> MPICH_PROTOCOL_SHIFT;
	uint32_t context = bits >> 31 & (BIT(20) - 1);
	struct tag tag = { .use = context & 1 ? TAG_COLLECTIVE : TAG_MESSAGE,
			   .number = bits & ANY_TAG,
			   .communicator = context >> 4 };

	if (protocol)
		tag.use = protocol == MPICH_ACKNOWLEDGEMENT && tag.use == TAG_MESSAGE
				  ? TAG_ACKNOWLEDGEMENT
				  : TAG_RAW;
	return tag;
}

static struct tag decode_open_mpi(uint64_t bits)
{
	struct tag tag = { .use = TAG_MESSAGE,
			   .number = (uint32_t)bits,
			   .communicator = (uint32_t)(bits >> 34) };

	if (bits & BIT(31))
		tag.use = TAG_COLLECTIVE;
	else if (bits & OPEN_MPI_ACKNOWLEDGEMENT)
		tag.use = TAG_ACKNOWLEDGEMENT;
	return tag;
}

static const char *collective_name(enum tag_layout layout, uint32_t number)
{
	for (size_t i = 0; i < COUNT_OF(collectives); i++) {
		if ((uint32_t)collectives[i].tags[layout] == number)
			return collectives[i].name;
	}
	return "collective";
}

static void describe_raw(struct tag *tag, const struct snapshot_operation *operation)
{
	int length = snprintf(tag->text, sizeof(tag->text), "raw tag 0x%" PRIx64, operation->tag);

	if (operation->ignore)
		snprintf(tag->text + length, sizeof(tag->text) - (size_t)length,
			 " ignoring 0x%" PRIx64, operation->ignore);
}

struct tag tag_decode(enum tag_layout layout, const struct snapshot_operation *operation)
{
	struct tag tag = { .use = TAG_RAW };
	int length;

	if (!operation_has_tag(operation))
		return tag;
	if (layout != LAYOUT_UNKNOWN && !(operation->flags & FI_COLLECTIVE))
		tag = layout == LAYOUT_MPICH ? decode_mpich(operation->tag)
					     : decode_open_mpi(operation->tag);
	if (tag.use == TAG_RAW) {
		describe_raw(&tag, operation);
		return tag;
	}
	tag.any = (operation->ignore & ANY_TAG) == ANY_TAG;
	if (tag.use == TAG_COLLECTIVE)
		length = snprintf(tag.text, sizeof(tag.text), "%s",
				  collective_name(layout, tag.number));
	else if (tag.any)
		length = snprintf(tag.text, sizeof(tag.text), "any tag");
	else
		length = snprintf(tag.text, sizeof(tag.text), "tag %" PRIu32, tag.number);
	if (tag.communicator)
		snprintf(tag.text + length, sizeof(tag.text) - (size_t)length,
			 ", communicator %" PRIu32, tag.communicator);
	return tag;
}
