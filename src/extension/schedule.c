/*
 * Schedules for any number of members. Small data takes a logarithmic number of rounds. Large data
 * is cut into a block for each member, so that nobody sends or receives much more than it must.
 */
#include "extension/schedule.h"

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

static void add(struct schedule *schedule, enum step_kind kind, size_t partner, void *to,
		const void *from, size_t length)
{
	if (schedule->count == schedule->capacity && !schedule->failed) {
		size_t capacity = 2 * schedule->capacity + 16;
		struct step *steps = reallocarray(schedule->steps, capacity, sizeof(*steps));

		schedule->failed = !steps;
		if (steps) {
			schedule->steps = steps;
			schedule->capacity = capacity;
		}
	}
	if (!schedule->failed)
		schedule->steps[schedule->count++] =
			(struct step){ kind, (unsigned int)(partner % schedule->call.members), to,
				       from, length };
}

static void send_to(struct schedule *schedule, size_t partner, const void *from, size_t length)
{
	add(schedule, STEP_SEND, partner, NULL, from, length);
}

static void receive_from(struct schedule *schedule, size_t partner, void *to, size_t length)
{
	add(schedule, STEP_RECEIVE, partner, to, NULL, length);
}

static void end_round(struct schedule *schedule)
{
	add(schedule, STEP_WAIT, 0, NULL, NULL, 0);
}

static void copy(struct schedule *schedule, void *to, const void *from, size_t length)
{
	add(schedule, STEP_COPY, 0, to, from, to == from ? 0 : length);
}

static void reduce(struct schedule *schedule, void *to, const void *from, size_t length)
{
	add(schedule, STEP_REDUCE, 0, to, from, length);
}

static bool get_scratch(struct schedule *schedule, size_t size)
{
	schedule->scratch = malloc(size);
	schedule->failed |= !schedule->scratch;
	return schedule->scratch;
}

/* The bytes of `count` elements. */
static size_t call_length(const struct collective_call *call)
{
	return call->count * datatype_size(call->datatype);
}

/* Where a block starts in the whole vector. */
static size_t offset_of(const struct schedule *schedule, struct blocks blocks, size_t block)
{
	size_t members = schedule->call.members;

	return (block * (blocks.elements / members) + min_size(block, blocks.elements % members)) *
	       datatype_size(schedule->call.datatype);
}

static char *address_of(const struct schedule *schedule, struct blocks blocks, size_t block)
{
	size_t lap = block < blocks.first ? offset_of(schedule, blocks, schedule->call.members) : 0;

	return blocks.base + (lap + offset_of(schedule, blocks, block) -
			      offset_of(schedule, blocks, blocks.first));
}

/*
 * Steps for `count` blocks from `first` on: two if they wrap around the vector's end. What is
 * reduced into them comes from `operand`, which holds them without a gap.
 */
static void add_blocks(struct schedule *schedule, enum step_kind kind, size_t partner,
		       struct blocks blocks, size_t first, size_t count, const char *operand)
{
	size_t members = schedule->call.members;

	for (first %= members; count; first = 0) {
		size_t run = min_size(count, members - first);
		size_t length = offset_of(schedule, blocks, first + run) -
				offset_of(schedule, blocks, first);
		char *bytes = address_of(schedule, blocks, first);

		if (kind == STEP_REDUCE) {
			reduce(schedule, bytes, operand, length);
			operand += length;
		} else {
			add(schedule, kind, partner, bytes, bytes, length);
		}
		count -= run;
	}
}

/* Dissemination barrier: each round doubles the number of members that are known to have arrived.
 */
static void barrier(struct schedule *schedule)
{
	size_t rank = schedule->call.rank, members = schedule->call.members;

	for (size_t distance = 1; distance < members; distance *= 2) {
		receive_from(schedule, rank + members - distance, NULL, 0);
		send_to(schedule, rank + distance, NULL, 0);
		end_round(schedule);
	}
}

static size_t half_up(size_t count)
{
	return (count + 1) / 2;
}

/* Room for what one round of reduce_blocks() receives. */
static size_t operand_size(const struct schedule *schedule, struct blocks blocks)
{
	return offset_of(schedule, blocks, schedule->call.members / 2);
}

/*
 * Reduce-scatter by recursive halving: leaves each member with the reduction of its own block. A
 * member holds `held` blocks from its own on, and each round sends the far half to the owner of the
 * first of those.
 */
static void reduce_blocks(struct schedule *schedule, struct blocks blocks, char *operand)
{
	size_t rank = schedule->call.rank, members = schedule->call.members;
	struct blocks incoming = { operand, rank, blocks.elements };

	for (size_t held = members; held > 1; held = half_up(held)) {
		size_t kept = half_up(held), given = held - kept;

		add_blocks(schedule, STEP_RECEIVE, rank + members - kept, incoming, rank, given,
			   NULL);
		add_blocks(schedule, STEP_SEND, rank + kept, blocks, rank + kept, given, NULL);
		add_blocks(schedule, STEP_REDUCE, 0, blocks, rank, given, operand);
	}
}

/*
 * Allgather: each round doubles the run of blocks that a member holds. `origin`
 * is a member that has them all and must not be written to, or NOBODY.
 */
static void share_blocks(struct schedule *schedule, struct blocks blocks, size_t origin)
{
	size_t rank = schedule->call.rank, members = schedule->call.members;

	for (size_t held = 1; held < members; held *= 2) {
		size_t count = min_size(held, members - held), taker = rank + members - held;

		if (rank != origin)
			add_blocks(schedule, STEP_RECEIVE, rank + held, blocks, rank + held, count,
				   NULL);
		if (taker % members != origin)
			add_blocks(schedule, STEP_SEND, taker, blocks, rank, count, NULL);
		end_round(schedule);
	}
}

/* A member's place in the binomial tree. Its children are 1, 2, 4 and so on ranks after it. */
struct branch {
	bool is_root;
	size_t parent;
	size_t size;	 /* the members of its subtree, which starts with itself */
	size_t farthest; /* the distance to its last child, or 0 */
};

static struct branch branch_of(const struct collective_call *call)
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
static void add_children(struct schedule *schedule, enum step_kind kind, struct blocks blocks)
{
	struct branch branch = branch_of(&schedule->call);

	for (size_t distance = branch.farthest; distance; distance /= 2) {
		size_t child = schedule->call.rank + distance;

		add_blocks(schedule, kind, child, blocks, child,
			   min_size(distance, branch.size - distance), NULL);
	}
	end_round(schedule);
}

static void add_parent(struct schedule *schedule, enum step_kind kind, struct blocks blocks)
{
	struct branch branch = branch_of(&schedule->call);

	if (!branch.is_root)
		add_blocks(schedule, kind, branch.parent, blocks, schedule->call.rank, branch.size,
			   NULL);
	end_round(schedule);
}

static void scatter_blocks(struct schedule *schedule, struct blocks blocks)
{
	add_parent(schedule, STEP_RECEIVE, blocks);
	add_children(schedule, STEP_SEND, blocks);
}

static void gather_blocks(struct schedule *schedule, struct blocks blocks)
{
	add_children(schedule, STEP_RECEIVE, blocks);
	add_parent(schedule, STEP_SEND, blocks);
}

/* Between two members, cutting a vector saves no traffic. */
static bool is_large(const struct collective_call *call)
{
	return call_length(call) >= LARGE_VECTOR && call->members > 2;
}

static void broadcast(struct schedule *schedule)
{
	const struct collective_call *call = &schedule->call;
	struct blocks blocks = { call->output, 0, call->count };
	struct branch branch = branch_of(call);

	if (is_large(call)) {
		scatter_blocks(schedule, blocks);
		share_blocks(schedule, blocks, call->root);
		return;
	}
	if (!branch.is_root)
		receive_from(schedule, branch.parent, call->output, call_length(call));
	end_round(schedule);
	for (size_t distance = branch.farthest; distance; distance /= 2)
		send_to(schedule, call->rank + distance, call->output, call_length(call));
}

static void reduce_to_root(struct schedule *schedule)
{
	const struct collective_call *call = &schedule->call;
	struct branch branch = branch_of(call);
	struct blocks blocks = { NULL, 0, call->count };
	size_t length = call_length(call);
	size_t room = is_large(call) ? operand_size(schedule, blocks) : length;

	if (!is_large(call) && !branch.farthest && !branch.is_root) {
		send_to(schedule, branch.parent, call->input, length);
		return;
	}
	if (!get_scratch(schedule, room + (branch.is_root ? 0 : length)))
		return;
	blocks.base = branch.is_root ? call->output : schedule->scratch + room;
	copy(schedule, blocks.base, call->input, length);
	if (is_large(call)) {
		reduce_blocks(schedule, blocks, schedule->scratch);
		gather_blocks(schedule, blocks);
		return;
	}
	for (size_t distance = 1; distance < branch.size; distance *= 2) {
		receive_from(schedule, call->rank + distance, schedule->scratch, length);
		reduce(schedule, blocks.base, schedule->scratch, length);
	}
	if (!branch.is_root)
		send_to(schedule, branch.parent, blocks.base, length);
}

/*
 * Recursive doubling: pairs swap and combine what they have. The members past the last power of two
 * send their data to a partner and get the result from it. Both of a pair put the lower rank's
 * operand first, so that all get the same bits even from NaNs and signed zeros.
 */
static void allreduce_by_doubling(struct schedule *schedule)
{
	const struct collective_call *call = &schedule->call;
	size_t rank = call->rank, length = call_length(call), core = 1;
	char *mine = call->output, *theirs;

	while (2 * core <= call->members)
		core *= 2;
	if (rank >= core) {
		send_to(schedule, rank - core, call->input, length);
		end_round(schedule);
		receive_from(schedule, rank - core, call->output, length);
		return;
	}
	if (!get_scratch(schedule, length))
		return;
	theirs = schedule->scratch;
	copy(schedule, mine, call->input, length);
	if (rank + core < call->members) {
		receive_from(schedule, rank + core, theirs, length);
		reduce(schedule, mine, theirs, length);
	}
	for (size_t bit = 1; bit < core; bit *= 2) {
		char *lower = rank & bit ? theirs : mine, *upper = rank & bit ? mine : theirs;

		receive_from(schedule, rank ^ bit, theirs, length);
		send_to(schedule, rank ^ bit, mine, length);
		reduce(schedule, lower, upper, length);
		mine = lower;
		theirs = upper;
	}
	copy(schedule, call->output, mine, length);
	if (rank + core < call->members)
		send_to(schedule, rank + core, call->output, length);
}

static void allreduce(struct schedule *schedule)
{
	const struct collective_call *call = &schedule->call;
	struct blocks blocks = { call->output, 0, call->count };

	if (!is_large(call)) {
		allreduce_by_doubling(schedule);
	} else if (get_scratch(schedule, operand_size(schedule, blocks))) {
		copy(schedule, call->output, call->input, call_length(call));
		reduce_blocks(schedule, blocks, schedule->scratch);
		share_blocks(schedule, blocks, NOBODY);
	}
}

/* A buffer with a slice for each member. */
static struct blocks slices(const struct collective_call *call, const void *base)
{
	return (struct blocks){ (char *)base, 0, call->count * call->members };
}

static void allgather(struct schedule *schedule)
{
	const struct collective_call *call = &schedule->call;
	struct blocks blocks = slices(call, call->output);

	copy(schedule, address_of(schedule, blocks, call->rank), call->input, call_length(call));
	share_blocks(schedule, blocks, NOBODY);
}

static void reduce_scatter(struct schedule *schedule)
{
	const struct collective_call *call = &schedule->call;
	struct blocks blocks = slices(call, NULL);
	size_t total = call_length(call) * call->members;

	if (!get_scratch(schedule, total + operand_size(schedule, blocks)))
		return;
	blocks.base = schedule->scratch;
	copy(schedule, blocks.base, call->input, total);
	reduce_blocks(schedule, blocks, schedule->scratch + total);
	copy(schedule, call->output, address_of(schedule, blocks, call->rank), call_length(call));
}

/* The root's messages to or from each of the others. */
static void add_direct(struct schedule *schedule, enum step_kind kind, struct blocks blocks)
{
	for (size_t distance = 1; distance < schedule->call.members; distance++) {
		size_t partner = schedule->call.rank + distance;

		add_blocks(schedule, kind, partner, blocks, partner, 1, NULL);
		if (distance % SCHEDULE_WINDOW == 0)
			end_round(schedule);
	}
}

/* Where a member keeps its subtree's slices: the root in `whole`, the others in scratch. */
static bool hold_subtree(struct schedule *schedule, const void *whole, struct blocks *blocks)
{
	const struct collective_call *call = &schedule->call;

	*blocks = slices(call, whole);
	if (call->rank == call->root)
		return true;
	if (!get_scratch(schedule, branch_of(call).size * call_length(call)))
		return false;
	blocks->base = schedule->scratch;
	blocks->first = call->rank;
	return true;
}

static void scatter(struct schedule *schedule)
{
	const struct collective_call *call = &schedule->call;
	size_t length = call_length(call);
	struct blocks blocks;

	if (length >= LARGE_SLICE && call->rank != call->root) {
		receive_from(schedule, call->root, call->output, length);
	} else if (hold_subtree(schedule, call->input, &blocks)) {
		if (length >= LARGE_SLICE)
			add_direct(schedule, STEP_SEND, blocks);
		else
			scatter_blocks(schedule, blocks);
		copy(schedule, call->output, address_of(schedule, blocks, call->rank), length);
	}
}

static void gather(struct schedule *schedule)
{
	const struct collective_call *call = &schedule->call;
	size_t length = call_length(call);
	struct blocks blocks;

	if (length >= LARGE_SLICE && call->rank != call->root) {
		send_to(schedule, call->root, call->input, length);
	} else if (hold_subtree(schedule, call->output, &blocks)) {
		copy(schedule, address_of(schedule, blocks, call->rank), call->input, length);
		if (length >= LARGE_SLICE)
			add_direct(schedule, STEP_RECEIVE, blocks);
		else
			gather_blocks(schedule, blocks);
	}
}

/* Copies the slices whose index has this bit into a message, or back. Returns the message's size.
 */
static size_t pack(struct schedule *schedule, char *all, char *message, size_t bit, bool back)
{
	size_t members = schedule->call.members, length = call_length(&schedule->call), packed = 0;

	for (size_t first = bit; first < members; first += 2 * bit) {
		size_t run = min_size(bit, members - first) * length;

		if (back)
			copy(schedule, all + first * length, message + packed, run);
		else
			copy(schedule, message + packed, all + first * length, run);
		packed += run;
	}
	return packed;
}

/* Bruck's algorithm: a slice that must go `i` ranks on makes one hop for each bit of `i`. */
static void alltoall_by_hops(struct schedule *schedule)
{
	const struct collective_call *call = &schedule->call;
	size_t rank = call->rank, members = call->members, length = call_length(call);
	size_t total = members * length, before = rank * length;
	char *all, *leaving, *arriving;

	if (!get_scratch(schedule, 2 * total))
		return;
	all = schedule->scratch;
	leaving = all + total;
	arriving = leaving + members / 2 * length;
	copy(schedule, all, (const char *)call->input + before, total - before);
	copy(schedule, all + total - before, call->input, before);
	for (size_t bit = 1; bit < members; bit *= 2) {
		size_t size = pack(schedule, all, leaving, bit, false);

		receive_from(schedule, rank + members - bit, arriving, size);
		send_to(schedule, rank + bit, leaving, size);
		pack(schedule, all, arriving, bit, true);
	}
	for (size_t i = 0; i < members; i++)
		copy(schedule, (char *)call->output + (rank + members - i) % members * length,
		     all + i * length, length);
}

static void alltoall(struct schedule *schedule)
{
	const struct collective_call *call = &schedule->call;
	size_t rank = call->rank, members = call->members, length = call_length(call);
	struct blocks from = slices(call, call->input), to = slices(call, call->output);

	if (length < LARGE_SLICE) {
		alltoall_by_hops(schedule);
		return;
	}
	if (call->input == call->output) {
		if (!get_scratch(schedule, members * length))
			return;
		from.base = schedule->scratch;
		copy(schedule, from.base, call->input, members * length);
	}
	copy(schedule, address_of(schedule, to, rank), address_of(schedule, from, rank), length);
	for (size_t distance = 1; distance < members; distance++) {
		size_t source = rank + members - distance;

		add_blocks(schedule, STEP_RECEIVE, source, to, source, 1, NULL);
		add_blocks(schedule, STEP_SEND, rank + distance, from, rank + distance, 1, NULL);
		if (distance % (SCHEDULE_WINDOW / 2) == 0)
			end_round(schedule);
	}
}

int schedule_make(struct schedule *schedule, const struct collective_call *call)
{
	/* Where data flows only to or from a root, a barrier makes everyone wait for everyone. */
	static const struct {
		void (*move)(struct schedule *schedule);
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

	*schedule = (struct schedule){ .call = *call };
	if (has_data) {
		algorithms[call->kind].move(schedule);
		end_round(schedule);
	}
	if (!has_data || algorithms[call->kind].needs_barrier)
		barrier(schedule);
	end_round(schedule);
	return schedule->failed ? -FI_ENOMEM : 0;
}

void schedule_free(struct schedule *schedule)
{
	free(schedule->steps);
	free(schedule->scratch);
}

struct buffer schedule_buffer(const struct schedule *schedule, const void *address, size_t length)
{
	const struct collective_call *call = &schedule->call;
	struct buffer buffer = host_buffer(address, length);

	if (call->regions)
		buffer.region = region_of(call->regions, call->output_desc, address, length);
	if (call->regions && !buffer.region)
		buffer.region = region_of(call->regions, call->input_desc, address, length);
	return buffer;
}

int schedule_compute(const struct schedule *schedule, const struct step *step,
		     struct device_error *error)
{
	const struct collective_call *call = &schedule->call;
	struct buffer to = schedule_buffer(schedule, step->to, step->length);
	struct buffer from = schedule_buffer(schedule, step->from, step->length);

	if (!step->length)
		return 0;
	if (call->hmem && (hmem_classify(call->hmem, &to, 1, call->may_ask) |
			   hmem_classify(call->hmem, &from, 1, call->may_ask)))
		return hmem_combine(call->datatype, step->kind == STEP_REDUCE ? call->op : FI_NOOP,
				    &to, &from, error);
	if (step->kind == STEP_REDUCE)
		arithmetic_reduce(call->datatype, call->op, buffer_host_address(&to),
				  buffer_host_address(&from),
				  step->length / datatype_size(call->datatype));
	else
		memmove(buffer_host_address(&to), buffer_host_address(&from), step->length);
	return 0;
}
