/*
 * Fuzzes the TCP link's own parser: headers and reports. An input is a script that feeds a
 * channel its peer's stream in pieces, gives it output to be confirmed, and replaces its socket.
 * However the stream is cut, the channel must deliver what a plain reading of the whole finds.
 *
 * It stands in for the engine, and the sockets are Unix pairs.
 */
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "fuzz.h"
#include "script.h"
#include "tcp/channel.h"

#define STEP_LIMIT 100
#define RUN_UNIT 257 /* a run of filler is a multiple of this */
#define STREAM_LIMIT (STEP_LIMIT * 255 * RUN_UNIT)

#define require(condition) ((condition) ? (void)0 : abort())

static struct {
	struct worker *worker;
	struct tcp_poller *poller;
	struct link link;
	struct tcp_channel *channel;
	int peer; /* the other socket of the channel's pair */
	bool interrupted;
	bool down;

	size_t size;   /* of the stream so far */
	size_t parsed; /* where the next frame or report starts */
	const uint8_t *expected;
	struct buffer buffer;
	struct sink sink;
} state;

static uint8_t stream[STREAM_LIMIT];

/* Steps over reports. False if the header of no further frame has been sent. */
static bool next_frame(struct tcp_header *header)
{
	while (state.parsed + sizeof(*header) <= state.size) {
		uint64_t control;

		memcpy(header, stream + state.parsed, sizeof(*header));
		control = le64toh(header->control);
		state.parsed += sizeof(*header);
		if (control & TCP_REPORT)
			continue;
		state.expected = stream + state.parsed;
		state.parsed += frame_length(control);
		return true;
	}
	return false;
}

static void expect_frame(uint64_t control, uint64_t tag, uint64_t data)
{
	struct tcp_header header;

	require(!state.buffer.address && next_frame(&header));
	require(control == le64toh(header.control) && tag == le64toh(header.tag) &&
		data == le64toh(header.data));
}

void link_receive(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
		  const void *payload)
{
	expect_frame(control, tag, data);
	require(state.parsed <= state.size &&
		!memcmp(payload, state.expected, frame_length(control)));
}

/* A frame with an odd tag finds room for only half of its payload. */
struct sink *link_receive_begin(struct channel *channel, uint64_t control, uint64_t tag,
				uint64_t data)
{
	size_t room = frame_length(control) >> (tag & 1);

	expect_frame(control, tag, data);
	state.buffer = host_buffer(malloc(room ? room : 1), room);
	require(state.buffer.address);
	state.sink =
		(struct sink){ .left = frame_length(control), .iov = &state.buffer, .count = 1 };
	return &state.sink;
}

void link_receive_end(struct channel *channel)
{
	require(state.buffer.address && !state.sink.left && state.parsed <= state.size);
	require(!memcmp(state.buffer.address, state.expected, state.buffer.length));
	free(state.buffer.address);
	state.buffer.address = NULL;
}

void link_channel_down(struct channel *channel, int error)
{
	require(error == -FI_EPROTO);
	state.down = true;
}

void link_channel_interrupted(struct channel *channel, int error)
{
	state.interrupted = true;
}

void link_channel_writable(struct channel *channel)
{
}

void link_transfer_done(struct channel *channel, struct transfer *transfer)
{
	abort();
}

static struct tcp_channel *open_channel(void)
{
	union inet_address remote = { .any.sa_family = AF_INET };
	struct tcp_channel *channel;
	int fds[2];

	require(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds));
	channel = tcp_channel_new(&state.link, descriptor_adopt(fds[0]), TCP_PHASE_OPEN, &remote);
	require(channel && !tcp_channel_attach(channel, state.poller));
	state.peer = fds[1];
	return channel;
}

static void settle(void)
{
	char output[4096];

	for (int passes = 0; state.channel->taken < state.size; passes++) {
		require(passes < 1000);
		worker_progress_fully(state.worker);
	}
	while (read(state.peer, output, sizeof(output)) > 0)
		continue;
}

/* Sends what has been added to the stream from `start` on. */
static void feed(size_t start)
{
	require(write(state.peer, stream + start, state.size - start) ==
		(ssize_t)(state.size - start));
	settle();
}

static void add_header(struct script *script)
{
	uint64_t marks = take_byte(script), length = take_byte(script);
	struct tcp_header header;

	length = length < 128 ? length : (length - 128) * 2 * RUN_UNIT;
	header.control = htole64(frame_with_length(marks << FRAME_LINK_SHIFT, length));
	header.tag = htole64(take_byte(script));
	header.data = htole64(take_byte(script));
	memcpy(stream + state.size, &header, sizeof(header));
	state.size += sizeof(header);
}

static void add_output(size_t size)
{
	char *bytes = tcp_output_append(&state.channel->output, size + 1, 0);

	require(bytes);
	memset(bytes, 0, size + 1);
	tcp_flush(state.channel);
}

/* The peer claims to have that much of the output. */
static void reconnect(uint64_t position)
{
	const struct tcp_output *output = &state.channel->output;
	struct tcp_channel *fresh;
	bool possible;

	close(state.peer);
	for (int passes = 0; !state.interrupted; passes++) {
		require(passes < 1000);
		worker_progress_fully(state.worker);
	}
	require(tcp_position(&state.channel->base) == state.size);
	fresh = open_channel();
	possible = position >= output->confirmed && position <= output->end;
	require(tcp_resume(&state.channel->base, &fresh->base, position) ==
		(possible ? 0 : -FI_EPROTO));
	fresh->base.ops->close(&fresh->base);
	state.interrupted = false;
	state.down = !possible;
}

static void run(struct script *script)
{
	size_t fed = 0, size;

	for (int steps = 0; script->left && steps < STEP_LIMIT && !state.down; steps++) {
		uint8_t choice = take_byte(script);
		const uint8_t *bytes;

		switch (choice % 5) {
		case 0:
			add_header(script);
			break;
		case 1:
			bytes = take_bytes(script, &size);
			memcpy(stream + state.size, bytes, size);
			state.size += size;
			break;
		case 2:
			for (size = (size_t)take_byte(script) * RUN_UNIT; size; size--)
				stream[state.size++] = (uint8_t)(size % 251);
			break;
		case 3:
			add_output(take_byte(script));
			break;
		default:
			feed(fed);
			fed = state.size;
			if (!state.down)
				reconnect(take_byte(script));
		}
		/* With the top bit, what was added waits for more, within what a socket holds. */
		if (!state.down && (choice < 128 || state.size - fed > 8192)) {
			feed(fed);
			fed = state.size;
		}
	}
	state.size = fed;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct script script = { data, size };
	struct tcp_header header;

	memset(&state, 0, sizeof(state));
	require(!worker_create(clock_now, &state.worker));
	state.poller =
		tcp_poller_hold(state.worker, &(struct settings){ .peer_timeout = 30 * SECOND });
	require(state.poller);
	state.channel = open_channel();
	run(&script);
	/* Nothing is held back: only the last frame may be open, and only if it is incomplete. */
	require(state.buffer.address ? state.parsed > state.size : !next_frame(&header));
	require(state.channel->output.confirmed <= state.channel->output.written);
	state.channel->base.ops->close(&state.channel->base);
	close(state.peer);
	free(state.buffer.address);
	tcp_poller_release(state.poller);
	worker_release(state.worker);
	return 0;
}
