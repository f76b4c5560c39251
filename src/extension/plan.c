/*
 * Plans for any number of members. Small data takes a logarithmic number of rounds. Large data is
 * cut into a block for each member, so that nobody sends or receives much more than it must.
 */
#include "extension/plan.h"

#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"

/* From this many bytes on, a broadcast or a reduction is cut into blocks. */
#define LARGE_VECTOR ((size_t)64 * 1024)
/* From this many on, a slice goes straight to its member and is not passed along with others. */
#define LARGE_SLICE ((size_t)1024)
#define NOBODY SIZE_MAX

/* A vector cut as evenly as may be. Memory holds block `first` at `base`, and wraps around. */
struct blocks {
	char *base;
	size_t first;
	size_t elements;
};

static void add(struct plan *plan, enum step_kind kind, size_t partner, void *to, const void *from,
		size_t length)
{
	if (plan->count == plan->capacity && !plan->failed) {
		size_t capacity = 2 * plan->capacity + 16;
		struct step *steps = reallocarray(plan->steps, capacity, sizeof(*steps));

		plan->failed = !steps;
		if (steps) {
			plan->steps = steps;
			plan->capacity = capacity;
		}
	}
	if (!plan->failed)
		plan->steps[plan->count++] =
			(struct step){ kind, (unsigned int)(partner % plan->call.members), to, from,
				       length };
}

static void send_to(struct plan *plan, size_t partner, const void *from, size_t length)
{
	add(plan, STEP_SEND, partner, NULL, from, length);
}

static void receive_from(struct plan *plan, size_t partner, void *to, size_t length)
{
	add(plan, STEP_RECEIVE, partner, to, NULL, length);
}

static void end_round(struct plan *plan)
{
	add(plan, STEP_WAIT, 0, NULL, NULL, 0);
}

static void copy(struct plan *plan, void *to, const void *from, size_t length)
{
	add(plan, STEP_COPY, 0, to, from, to == from ? 0 : length);
}

static void reduce(struct plan *plan, void *to, const void *from, size_t length)
{
	add(plan, STEP_REDUCE, 0, to, from, length);
}

static bool get_scratch(struct plan *plan, size_t size)
{
	plan->scratch = malloc(size);
	plan->failed |= !plan->scratch;
	return plan->scratch;
}

/* The bytes of `count` elements. */
static size_t call_length(const struct call *call)
{
	return call->count * datatype_size(call->datatype);
}

/* Where a block starts in the whole vector. */
static size_t offset_of(const struct plan *plan, struct blocks blocks, size_t block)
{
	size_t members = plan->call.members;

	return (block * (blocks.elements / members) + min_size(block, blocks.elements % members)) *
	       datatype_size(plan->call.datatype);
}

static char *address_of(const struct plan *plan, struct blocks blocks, size_t block)
{
	size_t lap = block < blocks.first ? offset_of(plan, blocks, plan->call.members) : 0;

	return blocks.base +
	       (lap + offset_of(plan, blocks, block) - offset_of(plan, blocks, blocks.first));
}

/*
 * Steps for `count` blocks from `first` on: two if they wrap around the vector's end. What is
 * reduced into them comes from `operand`, which holds them without a gap.
 */
static void add_blocks(struct plan *plan, enum step_kind kind, size_t partner, struct blocks blocks,
		       size_t first, size_t count, const char *operand)
{
	size_t members = plan->call.members;

	for (first %= members; count; first = 0) {
		size_t run = min_size(count, members - first);
		size_t length =
			offset_of(plan, blocks, first + run) - offset_of(plan, blocks, first);
		char *bytes = address_of(plan, blocks, first);

		if (kind == STEP_REDUCE) {
			reduce(plan, bytes, operand, length);
			operand += length;
		} else {
			add(plan, kind, partner, bytes, bytes, length);
		}
		count -= run;
	}
}

/* In each round a member hears, at first or second hand, from twice as many. */
static void barrier(struct plan *plan)
{
	size_t rank = plan->call.rank, members = plan->call.members;

	for (size_t distance = 1; distance < members; distance *= 2) {
		receive_from(plan, rank + members - distance, NULL, 0);
		send_to(plan, rank + distance, NULL, 0);
		end_round(plan);
	}
}

static size_t half_up(size_t count)
{
	return (count + 1) / 2;
}

/* Room for what one round of reduce_blocks() receives. */
static size_t operand_size(const struct plan *plan, struct blocks blocks)
{
	return offset_of(plan, blocks, plan->call.members / 2);
}

/*
 * Leaves each member with the reduction of its own block. It answers for the `held` blocks from
 * its own on, and in each round hands the far half of them to the member with whom they start.
 */
static void reduce_blocks(struct plan *plan, struct blocks blocks, char *operand)
{
	size_t rank = plan->call.rank, members = plan->call.members;
	struct blocks incoming = { operand, rank, blocks.elements };

	for (size_t held = members; held > 1; held = half_up(held)) {
		size_t kept = half_up(held), given = held - kept;

		add_blocks(plan, STEP_RECEIVE, rank + members - kept, incoming, rank, given, NULL);
		add_blocks(plan, STEP_SEND, rank + kept, blocks, rank + kept, given, NULL);
		add_blocks(plan, STEP_REDUCE, 0, blocks, rank, given, operand);
	}
}

/*
 * Gives everyone the block that each member has, by doubling the run of those it holds. `sated`
 * is a member that has them all and must not be written to, or NOBODY.
 */
static void share_blocks(struct plan *plan, struct blocks blocks, size_t sated)
{
	size_t rank = plan->call.rank, members = plan->call.members;

	for (size_t held = 1; held < members; held *= 2) {
		size_t count = min_size(held, members - held), taker = rank + members - held;

		if (rank != sated)
			add_blocks(plan, STEP_RECEIVE, rank + held, blocks, rank + held, count,
				   NULL);
		if (taker % members != sated)
			add_blocks(plan, STEP_SEND, taker, blocks, rank, count, NULL);
		end_round(plan);
	}
}

/* A member's place in the binomial tree. Its children are 1, 2, 4 and so on ranks after it. */
struct branch {
	bool is_root;
	size_t parent;
	size_t size;	 /* the members of its subtree, which starts with itself */
	size_t farthest; /* the distance to its last child, or 0 */
};

static struct branch branch_of(const struct call *call)
{
	size_t place = (call->rank + call->members - call->root) % call->members;
	size_t reach = place ? place & -place : call->members;
	struct branch branch = { !place, call->rank + call->members - reach,
				 min_size(reach, call->members - place), 0 };

	for (size_t distance = 1; distance < branch.size; distance *= 2)
		branch.farthest = distance;
	return branch;
}

/* Moves each child's share of the blocks, to it or from it. */
static void add_children(struct plan *plan, enum step_kind kind, struct blocks blocks)
{
	struct branch branch = branch_of(&plan->call);

	for (size_t distance = branch.farthest; distance; distance /= 2) {
		size_t child = plan->call.rank + distance;

		add_blocks(plan, kind, child, blocks, child,
			   min_size(distance, branch.size - distance), NULL);
	}
	end_round(plan);
}

static void add_parent(struct plan *plan, enum step_kind kind, struct blocks blocks)
{
	struct branch branch = branch_of(&plan->call);

	if (!branch.is_root)
		add_blocks(plan, kind, branch.parent, blocks, plan->call.rank, branch.size, NULL);
	end_round(plan);
}

static void scatter_blocks(struct plan *plan, struct blocks blocks)
{
	add_parent(plan, STEP_RECEIVE, blocks);
	add_children(plan, STEP_SEND, blocks);
}

static void gather_blocks(struct plan *plan, struct blocks blocks)
{
	add_children(plan, STEP_RECEIVE, blocks);
	add_parent(plan, STEP_SEND, blocks);
}

/* Between two members, cutting a vector saves no traffic. */
static bool is_large(const struct call *call)
{
	return call_length(call) >= LARGE_VECTOR && call->members > 2;
}

static void broadcast(struct plan *plan)
{
	const struct call *call = &plan->call;
	struct blocks blocks = { call->output, 0, call->count };
	struct branch branch = branch_of(call);

	if (is_large(call)) {
		scatter_blocks(plan, blocks);
		share_blocks(plan, blocks, call->root);
		return;
	}
	if (!branch.is_root)
		receive_from(plan, branch.parent, call->output, call_length(call));
	end_round(plan);
	for (size_t distance = branch.farthest; distance; distance /= 2)
		send_to(plan, call->rank + distance, call->output, call_length(call));
}

static void reduce_to_root(struct plan *plan)
{
	const struct call *call = &plan->call;
	struct branch branch = branch_of(call);
	struct blocks blocks = { NULL, 0, call->count };
	size_t length = call_length(call);
	size_t room = is_large(call) ? operand_size(plan, blocks) : length;

	if (!is_large(call) && !branch.farthest && !branch.is_root) {
		send_to(plan, branch.parent, call->input, length);
		return;
	}
	if (!get_scratch(plan, room + (branch.is_root ? 0 : length)))
		return;
	blocks.base = branch.is_root ? call->output : plan->scratch + room;
	copy(plan, blocks.base, call->input, length);
	if (is_large(call)) {
		reduce_blocks(plan, blocks, plan->scratch);
		gather_blocks(plan, blocks);
		return;
	}
	for (size_t distance = 1; distance < branch.size; distance *= 2) {
		receive_from(plan, call->rank + distance, plan->scratch, length);
		reduce(plan, blocks.base, plan->scratch, length);
	}
	if (!branch.is_root)
		send_to(plan, branch.parent, blocks.base, length);
}

/*
 * Pairs swap and combine what they have. The members past the last power of two lend their data
 * to a partner and get the result from it. Both of a pair put the lower rank's operand first, so
 * that all get the same bits even from NaNs and signed zeros.
 */
static void allreduce_by_doubling(struct plan *plan)
{
	const struct call *call = &plan->call;
	size_t rank = call->rank, length = call_length(call), core = 1;
	char *mine = call->output, *theirs;

	while (2 * core <= call->members)
		core *= 2;
	if (rank >= core) {
		send_to(plan, rank - core, call->input, length);
		end_round(plan);
		receive_from(plan, rank - core, call->output, length);
		return;
	}
	if (!get_scratch(plan, length))
		return;
	theirs = plan->scratch;
	copy(plan, mine, call->input, length);
	if (rank + core < call->members) {
		receive_from(plan, rank + core, theirs, length);
		reduce(plan, mine, theirs, length);
	}
	for (size_t bit = 1; bit < core; bit *= 2) {
		char *lower = rank & bit ? theirs : mine, *upper = rank & bit ? mine : theirs;

		receive_from(plan, rank ^ bit, theirs, length);
		send_to(plan, rank ^ bit, mine, length);
		reduce(plan, lower, upper, length);
		mine = lower;
		theirs = upper;
	}
	copy(plan, call->output, mine, length);
	if (rank + core < call->members)
		send_to(plan, rank + core, call->output, length);
}

static void allreduce(struct plan *plan)
{
	const struct call *call = &plan->call;
	struct blocks blocks = { call->output, 0, call->count };

	if (!is_large(call)) {
		allreduce_by_doubling(plan);
	} else if (get_scratch(plan, operand_size(plan, blocks))) {
		copy(plan, call->output, call->input, call_length(call));
		reduce_blocks(plan, blocks, plan->scratch);
		share_blocks(plan, blocks, NOBODY);
	}
}

/* A buffer with a slice for each member. */
static struct blocks slices(const struct call *call, const void *base)
{
	return (struct blocks){ (char *)base, 0, call->count * call->members };
}

static void allgather(struct plan *plan)
{
	const struct call *call = &plan->call;
	struct blocks blocks = slices(call, call->output);

	copy(plan, address_of(plan, blocks, call->rank), call->input, call_length(call));
	share_blocks(plan, blocks, NOBODY);
}

static void reduce_scatter(struct plan *plan)
{
	const struct call *call = &plan->call;
	struct blocks blocks = slices(call, NULL);
	size_t total = call_length(call) * call->members;

	if (!get_scratch(plan, total + operand_size(plan, blocks)))
		return;
	blocks.base = plan->scratch;
	copy(plan, blocks.base, call->input, total);
	reduce_blocks(plan, blocks, plan->scratch + total);
	copy(plan, call->output, address_of(plan, blocks, call->rank), call_length(call));
}

/* The root's messages to or from each of the others. */
static void add_spokes(struct plan *plan, enum step_kind kind, struct blocks blocks)
{
	for (size_t distance = 1; distance < plan->call.members; distance++) {
		size_t partner = plan->call.rank + distance;

		add_blocks(plan, kind, partner, blocks, partner, 1, NULL);
		if (distance % PLAN_WINDOW == 0)
			end_round(plan);
	}
}

/* Where a member keeps its subtree's slices: the root in `whole`, the others in scratch. */
static bool hold_subtree(struct plan *plan, const void *whole, struct blocks *blocks)
{
	const struct call *call = &plan->call;

	*blocks = slices(call, whole);
	if (call->rank == call->root)
		return true;
	if (!get_scratch(plan, branch_of(call).size * call_length(call)))
		return false;
	blocks->base = plan->scratch;
	blocks->first = call->rank;
	return true;
}

static void scatter(struct plan *plan)
{
	const struct call *call = &plan->call;
	size_t length = call_length(call);
	struct blocks blocks;

	if (length >= LARGE_SLICE && call->rank != call->root) {
		receive_from(plan, call->root, call->output, length);
	} else if (hold_subtree(plan, call->input, &blocks)) {
		if (length >= LARGE_SLICE)
			add_spokes(plan, STEP_SEND, blocks);
		else
			scatter_blocks(plan, blocks);
		copy(plan, call->output, address_of(plan, blocks, call->rank), length);
	}
}

static void gather(struct plan *plan)
{
	const struct call *call = &plan->call;
	size_t length = call_length(call);
	struct blocks blocks;

	if (length >= LARGE_SLICE && call->rank != call->root) {
		send_to(plan, call->root, call->input, length);
	} else if (hold_subtree(plan, call->output, &blocks)) {
		copy(plan, address_of(plan, blocks, call->rank), call->input, length);
		if (length >= LARGE_SLICE)
			add_spokes(plan, STEP_RECEIVE, blocks);
		else
			gather_blocks(plan, blocks);
	}
}

/* Copies the slices whose index has this bit into a parcel, or back. Returns the parcel's size. */
static size_t pack(struct plan *plan, char *all, char *parcel, size_t bit, bool back)
{
	size_t members = plan->call.members, length = call_length(&plan->call), packed = 0;

	for (size_t first = bit; first < members; first += 2 * bit) {
		size_t run = min_size(bit, members - first) * length;

		if (back)
			copy(plan, all + first * length, parcel + packed, run);
		else
			copy(plan, parcel + packed, all + first * length, run);
		packed += run;
	}
	return packed;
}

/* Bruck's algorithm: a slice that must go `i` ranks on makes one hop for each bit of `i`. */
static void alltoall_by_hops(struct plan *plan)
{
	const struct call *call = &plan->call;
	size_t rank = call->rank, members = call->members, length = call_length(call);
	size_t total = members * length, before = rank * length;
	char *all, *leaving, *arriving;

	if (!get_scratch(plan, 2 * total))
		return;
	all = plan->scratch;
	leaving = all + total;
	arriving = leaving + members / 2 * length;
	copy(plan, all, (const char *)call->input + before, total - before);
	copy(plan, all + total - before, call->input, before);
	for (size_t bit = 1; bit < members; bit *= 2) {
		size_t size = pack(plan, all, leaving, bit, false);

		receive_from(plan, rank + members - bit, arriving, size);
		send_to(plan, rank + bit, leaving, size);
		pack(plan, all, arriving, bit, true);
	}
	for (size_t i = 0; i < members; i++)
		copy(plan, (char *)call->output + (rank + members - i) % members * length,
		     all + i * length, length);
}

static void alltoall(struct plan *plan)
{
	const struct call *call = &plan->call;
	size_t rank = call->rank, members = call->members, length = call_length(call);
	struct blocks from = slices(call, call->input), to = slices(call, call->output);

	if (length < LARGE_SLICE) {
		alltoall_by_hops(plan);
		return;
	}
	if (call->input == call->output) {
		if (!get_scratch(plan, members * length))
			return;
		from.base = plan->scratch;
		copy(plan, from.base, call->input, members * length);
	}
	copy(plan, address_of(plan, to, rank), address_of(plan, from, rank), length);
	for (size_t distance = 1; distance < members; distance++) {
		size_t source = rank + members - distance;

		add_blocks(plan, STEP_RECEIVE, source, to, source, 1, NULL);
		add_blocks(plan, STEP_SEND, rank + distance, from, rank + distance, 1, NULL);
		if (distance % (PLAN_WINDOW / 2) == 0)
			end_round(plan);
	}
}

int plan_make(struct plan *plan, const struct call *call)
{
	/* Where data flows only to or from a root, a barrier makes everyone wait for everyone. */
	static const struct {
		void (*move)(struct plan *plan);
		bool needs_barrier;
	} algorithms[] = {
		[FI_BROADCAST] = { broadcast, true },
		[FI_ALLTOALL] = { alltoall, false },
		[FI_ALLREDUCE] = { allreduce, false },
		[FI_ALLGATHER] = { allgather, false },
		[FI_REDUCE_SCATTER] = { reduce_scatter, false },
		[FI_REDUCE] = { reduce_to_root, true },
		[FI_SCATTER] = { scatter, true },
		[FI_GATHER] = { gather, true },
	};
	bool has_data = call->kind != FI_BARRIER && call->count;

	*plan = (struct plan){ .call = *call };
	if (has_data) {
		algorithms[call->kind].move(plan);
		end_round(plan);
	}
	if (!has_data || algorithms[call->kind].needs_barrier)
		barrier(plan);
	end_round(plan);
	return plan->failed ? -FI_ENOMEM : 0;
}

void plan_free(struct plan *plan)
{
	free(plan->steps);
	free(plan->scratch);
}

struct buffer plan_buffer(const struct plan *plan, const void *address, size_t length)
{
	const struct call *call = &plan->call;
	struct buffer buffer = host_buffer(address, length);

	if (call->regions)
		buffer.region = region_of(call->regions, call->output_desc, address, length);
	if (call->regions && !buffer.region)
		buffer.region = region_of(call->regions, call->input_desc, address, length);
	return buffer;
}

void plan_compute(const struct plan *plan, const struct step *step)
{
	const struct call *call = &plan->call;
	struct buffer to = plan_buffer(plan, step->to, step->length);
	struct buffer from = plan_buffer(plan, step->from, step->length);

	if (step->kind == STEP_REDUCE)
		arithmetic_reduce(call->datatype, call->op, buffer_host_address(&to),
				  buffer_host_address(&from),
				  step->length / datatype_size(call->datatype));
	else if (step->length)
		memmove(buffer_host_address(&to), buffer_host_address(&from), step->length);
}
