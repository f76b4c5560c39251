/*
 * Fuzzes what the shm link reads from memory that a peer can write: ring entries, both control
 * blocks, and the head of the segment. An input is a script that runs real traffic and copies over
 * one channel, and corrupts that memory between the steps.
 *
 * Neither end may crash, hang, or touch memory that the engine has not given it (see
 * fabtests/shm/rig.c). A second channel of one of the links must lose nothing.
 */
#include "../shm/rig.h"
#include "fuzz.h"
#include "script.h"

#define STEP_LIMIT 200
#define SEGMENT_WORDS (offsetof(struct segment, sources) + sizeof(struct iovec[COPY_IOV_LIMIT + 1]))

enum step {
	STEP_SEND,
	STEP_SEND_BURST,
	STEP_POLL,
	STEP_ARM,
	STEP_WAIT,
	STEP_OFFER,
	STEP_GET,
	STEP_REVOKE,
	STEP_PARK,
	STEP_CLOSE,
	STEP_BYSTANDER_SEND,
	STEP_FORGE_ENTRY,
	STEP_FORGE_RELAY,
	STEP_CORRUPT_LINE,
	STEP_CORRUPT_SIDE,
	STEP_CORRUPT_SEGMENT,
	STEP_COUNT,
};

static struct end *bystander;

/* Writes a header where the channel will read next. */
static void forge_entry(struct script *script, struct shm_channel *channel)
{
	struct line *line = &channel->in.lines[channel->in.index];
	uint64_t marks = (uint64_t)take_byte(script) << FRAME_LINK_SHIFT & ~ENTRY_LAP;

	line->control =
		frame_with_length(marks | channel->in.lap, take_number(script) & FRAME_LENGTH_MAX);
	line->piece.length = take_number(script);
	line->piece.offset = take_number(script);
}

/* Writes a request for a whole copy, and some answer to our next. Other steps can alter them. */
static void forge_relay(struct shm_channel *channel, struct copy *copy)
{
	struct relay *relay = &channel->theirs->relay;

	relay->count = 1;
	relay->epoch = copy->zcopy.remote.key;
	relay->ranges[0] = (struct iovec){ copy->source, copy->zcopy.length };
	relay->request += UINT64_C(1) << RELAY_SERIAL_SHIFT;
	channel->ours->relay.answer =
		(channel->relays_asked + 1) << RELAY_SERIAL_SHIFT | copy->zcopy.length << 6;
}

static struct copy *take_copy(struct script *script)
{
	return &rig.copies[take_byte(script) % COPY_LIMIT];
}

static void use_channel(struct script *script, enum step step, struct end *end)
{
	struct shm_channel *channel = shm_channel(end->channel);
	struct copy *copy;
	size_t index;

	switch (step) {
	case STEP_SEND:
		end_send(end, take_number(script) % FRAME_SIZE);
		break;
	case STEP_SEND_BURST:
		for (size_t count = take_byte(script), length = take_byte(script); count; count--)
			end_send(end, length);
		break;
	case STEP_OFFER:
		copy_offer(end, 1 + take_number(script) % COPY_SIZE, NULL);
		break;
	case STEP_GET:
		copy = take_copy(script);
		if (copy->state == COPY_OFFERED)
			copy_get(copy);
		break;
	case STEP_REVOKE:
		copy = take_copy(script);
		if (copy->handle)
			copy_revoke(copy);
		break;
	case STEP_PARK:
		end->channel->ops->park(end->channel);
		break;
	case STEP_CLOSE:
		end_close(end);
		break;
	case STEP_FORGE_ENTRY:
		forge_entry(script, channel);
		break;
	case STEP_FORGE_RELAY:
		forge_relay(channel, take_copy(script));
		break;
	case STEP_CORRUPT_LINE:
		index = (channel->in.index + take_byte(script)) % channel->in.capacity;
		corrupt(script, &channel->in.lines[index], sizeof(struct line));
		break;
	default:
		corrupt(script, channel->theirs, sizeof(struct side));
	}
}

static void take_step(struct script *script)
{
	uint8_t choice = take_byte(script);
	enum step step = choice / 2 % STEP_COUNT;
	struct end *end = &rig.ends[choice % 2];

	if (step == STEP_POLL)
		host_poll(end->host);
	else if (step == STEP_ARM)
		host_arm(end->host);
	else if (step == STEP_WAIT)
		rig.now += (take_byte(script) + UINT64_C(1)) * 10 * MILLISECOND;
	else if (step == STEP_BYSTANDER_SEND)
		end_send(bystander + choice % 2, take_number(script) % FRAME_SIZE);
	else if (step == STEP_CORRUPT_SEGMENT)
		corrupt(script, shm_link(end->host->link)->segment, SEGMENT_WORDS);
	else if (end->channel)
		use_channel(script, step, end);
}

static void expect_delivery(struct end *end)
{
	/* A peer can clear our doorbell, which delays others' frames until they ring it again. */
	shm_notify_frame(shm_channel(end->channel));
	for (int passes = 0; end->peer->received < end->sent; passes++) {
		require(passes < 10000);
		host_poll(end->host);
		host_poll(end->peer->host);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct script script = { data, size };
	struct end *end;

	rig_open(0);
	/* A link that has many large rings connects with small ones. */
	shm_link(rig.hosts[0].link)->large_count = take_byte(&script) % 2 * 100;
	end = rig_connect(&rig.hosts[0], &rig.hosts[1]);
	end->corrupt = end->peer->corrupt = true;
	bystander = rig_connect(&rig.hosts[0], &rig.hosts[2]);
	for (int steps = 0; script.left && steps < STEP_LIMIT; steps++)
		take_step(&script);
	expect_delivery(bystander);
	expect_delivery(bystander->peer);
	rig_close();
	return 0;
}
