/* The upcalls of link/link.h, which also check that the link keeps its side of that. */
#include "engine.h"

#include <sched.h>
#include <stdlib.h>

#include "base/hash.h"
#include "tcp/tcp.h"

#define PATIENCE (60 * SECOND)
#define OFFSETS 4096

struct world world;

/* Payloads are windows on this noise. A frame's data word is the offset of its window. */
static char noise[FRAME_LENGTH_MAX + OFFSETS];
static uint64_t deadline;
static bool in_call;

static struct end *end_of(struct channel *channel)
{
	return (struct end *)channel->private_to_engine[0];
}

static struct end *add_end(struct channel *channel)
{
	struct end *end = &world.ends[world.end_count++];

	assert_true(world.end_count <= ARRAY_SIZE(world.ends));
	end->channel = channel;
	end->largest = 64;
	channel->private_to_engine[0] = (uintptr_t)end;
	return end;
}

int world_open(void **state)
{
	for (size_t i = 0; !deadline && i < sizeof(noise); i++)
		noise[i] = (char)hash_word(i);
	deadline = clock_now() + PATIENCE;
	world = (struct world){ .settings.peer_timeout = 30 * SECOND };
	rig_reset(state);
	return worker_create(clock_now, &world.worker);
}

void end_close(struct end *end)
{
	if (end->channel)
		end->channel->ops->close(end->channel);
	end->channel = NULL;
	free(end->pieces[0].address);
	end->pieces[0].address = NULL;
}

int world_close(void **state)
{
	struct worker *worker = world.worker;
	bool clean;

	for (size_t i = 0; i < world.end_count; i++)
		end_close(&world.ends[i]);
	for (size_t i = 0; i < world.link_count; i++)
		world.links[i]->ops->close(world.links[i]);
	clean = list_empty(&worker->pollers) && list_empty(&worker->tasks) &&
		heap_empty(&worker->timers);
	worker_release(worker);
	return clean ? 0 : -1;
}

struct link *world_link(const char *address, bool listen)
{
	union inet_address name;
	struct link_config config = { .provider = &rig.provider,
				      .settings = &world.settings,
				      .name = &name,
				      .listen = listen };
	struct link *link;

	assert_int_equal(inet_resolve(AF_UNSPEC, address, NULL, FI_NUMERICHOST, &name), 0);
	assert_int_equal(tcp_open_link(&config, &link), 0);
	world.links[world.link_count++] = link;
	link->worker = world.worker;
	assert_int_equal(link->ops->start(link), 0);
	return link;
}

struct end *world_connect(struct link *link, const void *address)
{
	struct channel *channel;

	assert_int_equal(link->ops->connect(link, address, &channel), 0);
	return add_end(channel);
}

struct end *world_pair(const char *address)
{
	struct link *link = world_link(address, true);
	struct end *end = world_connect(link, link->name);

	world.accepted = NULL;
	end_send(end, 1);
	world_until(world.accepted && world.accepted->received == 1);
	return end;
}

void world_pass(void)
{
	if (!worker_progress(world.worker))
		sched_yield();
	assert_true(clock_coarse() < deadline);
}

/* Sizes are spread evenly over the powers of two. */
static void describe_next(const struct end *end, struct transfer *frame)
{
	uint64_t dice = hash_word(hash_word(end->sent + 1));
	size_t length = dice % (end->largest + 1) >> (dice >> 32) % 20;
	char *payload = noise + (dice >> 40) % OFFSETS;

	*frame = (struct transfer){
		.control = frame_with_length(dice >> 60 ? FRAME_MAY_WAIT : 0, length),
		.tag = end->sent,
		.data = (uint64_t)(payload - noise),
		.iov = { host_buffer(payload, length / 3), host_buffer(NULL, 0),
			 host_buffer(payload + length / 3, length - length / 3) },
		.count = 3,
	};
}

size_t end_encode(struct end *end, char *bytes)
{
	struct transfer frame;
	uint64_t words[3];

	describe_next(end, &frame);
	end->sent++;
	words[0] = htole64(frame.control);
	words[1] = htole64(frame.tag);
	words[2] = htole64(frame.data);
	memcpy(bytes, words, sizeof(words));
	memcpy(bytes + sizeof(words), noise + frame.data, frame_length(frame.control));
	return sizeof(words) + frame_length(frame.control);
}

void end_send(struct end *end, uint64_t count)
{
	struct channel *channel = end->channel;

	end->goal += count;
	while (end->sent < end->goal && !end->refused &&
	       end->lent - end->returned < END_TRANSFERS) {
		struct transfer *frame = &end->transfers[end->lent % END_TRANSFERS];
		size_t length;
		int result;

		describe_next(end, frame);
		length = frame_length(frame->control);
		in_call = true;
		if (length <= channel->send_size && end->sent % 16 != 15)
			result = channel->ops->send(channel, frame->control, frame->tag,
						    frame->data, noise + frame->data, length);
		else
			result = channel->ops->post(channel, frame);
		in_call = false;
		end->refused = result == -FI_EAGAIN;
		assert_true(result == 0 || result == LINK_PENDING || end->refused);
		end->lent += result == LINK_PENDING;
		end->sent += !end->refused;
	}
}

void link_channel_accepted(struct channel *channel)
{
	world.accepted = add_end(channel);
}

void link_channel_writable(struct channel *channel)
{
	assert_false(in_call);
	end_of(channel)->refused = false;
	end_send(end_of(channel), 0);
}

void link_channel_down(struct channel *channel, int error)
{
	assert_int_equal(end_of(channel)->error, 0);
	assert_true(error < 0);
	end_of(channel)->error = error;
}

void link_channel_interrupted(struct channel *channel, int error)
{
	end_of(channel)->parked = !error;
	if (error)
		link_channel_down(channel, error);
}

void link_note_descriptor(struct link *link, int fd)
{
}

void link_transfer_done(struct channel *channel, struct transfer *transfer)
{
	struct end *end = end_of(channel);

	assert_false(in_call);
	assert_ptr_equal(transfer, &end->transfers[end->returned++ % END_TRANSFERS]);
	end_send(end, 0);
}

static void expect_frame(struct end *end, uint64_t tag, uint64_t data)
{
	assert_false(in_call);
	assert_int_equal(end->error, 0);
	assert_null(end->pieces[0].address);
	assert_int_equal(tag, end->received);
	assert_true(data < OFFSETS);
}

void link_receive(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
		  const void *payload)
{
	expect_frame(end_of(channel), tag, data);
	assert_true(memcmp(payload, noise + data, frame_length(control)) == 0);
	end_of(channel)->received++;
}

/* Every third sink is too short for its frame. */
struct sink *link_receive_begin(struct channel *channel, uint64_t control, uint64_t tag,
				uint64_t data)
{
	struct end *end = end_of(channel);
	size_t room = frame_length(control) / (tag % 3 ? 1 : 2);
	char *buffer = malloc(room + 1);

	expect_frame(end, tag, data);
	end->data = data;
	end->pieces[0] = host_buffer(buffer, room / 4);
	end->pieces[1] = host_buffer(buffer + room / 4, room - room / 4);
	end->sink = (struct sink){ .left = frame_length(control), .iov = end->pieces, .count = 2 };
	return &end->sink;
}

void link_receive_end(struct channel *channel)
{
	struct end *end = end_of(channel);

	assert_int_equal(end->sink.left, 0);
	assert_true(memcmp(end->pieces[0].address, noise + end->data,
			   buffer_length(end->pieces, 2)) == 0);
	free(end->pieces[0].address);
	end->pieces[0].address = NULL;
	end->received++;
}
