/* Runs the schedules of whole groups in lock step, and checks their results and what they cost. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/compiler.h"
#include "extension/schedule.h"

struct player {
	struct schedule schedule;
	uint32_t *input, *output;
	size_t first, next; /* the steps in between are sends and receives that have started */
	bool *finished;
	size_t sent, received;
};

static uint32_t element(size_t rank, size_t index)
{
	return (uint32_t)((rank + 1) * 2654435761U * (2 * index + 1) + index);
}

static uint32_t expected(const struct collective_call *call, size_t index)
{
	size_t own = call->rank * call->count, count = call->count;
	uint32_t sum = 0;

	if (call->kind == FI_BROADCAST || call->kind == FI_SCATTER)
		return element(call->root, call->kind == FI_SCATTER ? own + index : index);
	if (call->kind == FI_ALLTOALL)
		return element(index / count, own + index % count);
	if (call->kind == FI_GATHER || call->kind == FI_ALLGATHER)
		return element(index / count, index % count);
	for (size_t rank = 0; rank < call->members; rank++)
		sum += element(rank, call->kind == FI_REDUCE_SCATTER ? own + index : index);
	return sum;
}

static bool is_transfer(const struct step *step)
{
	return step->kind == STEP_SEND || step->kind == STEP_RECEIVE;
}

/* Returns true once the schedule has ended. */
static bool take_steps(struct player *player)
{
	for (; player->next < player->schedule.count; player->next++) {
		const struct step *step = &player->schedule.steps[player->next];

		if (is_transfer(step))
			continue;
		assert_true(player->next - player->first <= SCHEDULE_WINDOW);
		for (size_t i = player->first; i < player->next; i++) {
			if (!player->finished[i])
				return false;
		}
		schedule_compute(&player->schedule, step, NULL);
		player->first = player->next + 1;
	}
	return true;
}

/* A send ends only when its receive has started, as in a rendezvous. */
static bool deliver(struct player *from, size_t index, struct player *to)
{
	const struct step *send = &from->schedule.steps[index];

	for (size_t i = to->first; i < to->next; i++) {
		const struct step *receive = &to->schedule.steps[i];

		if (to->finished[i] || receive->kind != STEP_RECEIVE ||
		    receive->partner != from->schedule.call.rank)
			continue;
		assert_int_equal(receive->length, send->length);
		if (send->length)
			memcpy(receive->to, send->from, send->length);
		from->sent += send->length;
		to->received += send->length;
		from->finished[index] = to->finished[i] = true;
		return true;
	}
	return false;
}

/* Returns the number of rounds. */
static size_t play(struct player *players, size_t members)
{
	for (size_t rounds = 0;; rounds++) {
		bool ended = true, moved = false;

		for (size_t rank = 0; rank < members; rank++)
			ended = take_steps(&players[rank]) && ended;
		if (ended)
			return rounds;
		for (struct player *from = players; from < players + members; from++) {
			for (size_t i = from->first; i < from->next; i++) {
				const struct step *step = &from->schedule.steps[i];

				if (step->kind == STEP_SEND && !from->finished[i])
					moved |= deliver(from, i, &players[step->partner]);
			}
		}
		assert_true(moved);
	}
}

static bool has_slices(enum fi_collective_op kind)
{
	return kind != FI_BROADCAST && kind != FI_REDUCE && kind != FI_ALLREDUCE;
}

static void prepare(struct player *player, struct collective_call call, bool in_place)
{
	size_t size = call.count * (has_slices(call.kind) ? call.members : 1);
	bool is_source = call.kind == FI_BROADCAST && call.rank == call.root;

	call.input = player->input = calloc(size + 1, sizeof(uint32_t));
	call.output = player->output = calloc(size + 1, sizeof(uint32_t));
	if (in_place || is_source)
		call.output = player->input;
	for (size_t i = 0; i < size; i++)
		player->input[i] = element(call.rank, i);
	assert_int_equal(schedule_make(&player->schedule, &call), 0);
	player->finished = calloc(player->schedule.count, sizeof(bool));
}

static void check_and_free(struct player *player)
{
	const struct collective_call *call = &player->schedule.call;
	enum fi_collective_op kind = call->kind;
	size_t count = call->count;

	if (kind == FI_ALLTOALL || kind == FI_ALLGATHER || kind == FI_GATHER)
		count *= call->members;
	if (kind == FI_BARRIER ||
	    (call->rank != call->root && (kind == FI_GATHER || kind == FI_REDUCE)))
		count = 0;
	/* Sums are dear, so long vectors are sampled. */
	for (size_t i = count; i--; i -= i < 64 ? 0 : 36)
		assert_int_equal(((uint32_t *)call->output)[i], expected(call, i));
	schedule_free(&player->schedule);
	free(player->input);
	free(player->output);
	free(player->finished);
}

struct cost {
	size_t rounds;
	size_t bytes; /* the most that any member sent, or received */
};

static struct cost try(enum fi_collective_op kind, size_t members, size_t count)
{
	struct player *players = calloc(members, sizeof(*players));
	struct collective_call call = {
		kind, FI_UINT32, FI_SUM, count, .root = (kind + 3) * 7 % members, .members = members
	};
	struct cost cost = { 0 };

	for (call.rank = 0; call.rank < members; call.rank++)
		prepare(&players[call.rank], call, call.rank % 3 == 1);
	cost.rounds = play(players, members);
	for (struct player *player = players; player < players + members; player++) {
		cost.bytes = max_size(cost.bytes, max_size(player->sent, player->received));
		check_and_free(player);
	}
	free(players);
	return cost;
}

static void small_data_takes_few_rounds(void **state)
{
	for (size_t members = 1; members < 300; members += members < 34 ? 1 : 111) {
		size_t depth = 0;

		while ((size_t)1 << depth < members)
			depth++;
		for (enum fi_collective_op kind = FI_BARRIER; kind <= FI_GATHER; kind++)
			assert_in_range(try(kind, members, 1 + members % 3).rounds, 0, 2 * depth);
	}
}

static void large_data_moves_few_bytes(void **state)
{
	for (size_t members = 2; members < 80; members += members < 9 ? 1 : 29) {
		for (enum fi_collective_op kind = FI_BROADCAST; kind <= FI_GATHER; kind++) {
			size_t count = has_slices(kind) ? 257 : 20011, bytes = 4 * count;

			assert_in_range(try(kind, members, count).bytes, 1,
					has_slices(kind) ? (members - 1) * bytes : 2 * bytes);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(small_data_takes_few_rounds),
		cmocka_unit_test(large_data_moves_few_bytes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
