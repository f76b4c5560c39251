/*
 * Fuzzes the frames that follow a good handshake. An input is a script: frames from a raw peer on
 * the simulated link, between calls that the endpoint under test makes toward that peer. Whatever
 * the peer says, each call completes exactly once, and the endpoint goes on serving others.
 */
#include "../unit/simulated_host.h"
#include "fuzz.h"
#include "object/offer.h"
#include "script.h"

#define REGION_SIZE ((size_t)80 * 1024)
#define STEP_LIMIT 200

/* Those that the endpoint named last, which a fuzzer would be slow to guess. */
static uint64_t ids[4];
static struct job *last_receive;

static size_t take_size(struct script *script)
{
	uint8_t byte = take_byte(script);

	return byte < 128 ? byte : (size_t)(byte - 128) * 1024;
}

static uint64_t take_word(struct script *script)
{
	uint8_t form = take_byte(script);
	uint64_t word = 0;

	if (form < 128)
		return form;
	if (form < 192)
		return take_size(script);
	if (form < 224)
		return ids[form % ARRAY_SIZE(ids)];
	for (int i = 0; i <= form % 8; i++)
		word = word << 8 | take_byte(script);
	return form & 8 ? ~word : word;
}

/* Opcode, flags, acknowledgements, tag, data, and a payload of some words and then filler. */
static void write_frame(struct script *script)
{
	static uint64_t payload[(REGION_SIZE + 64 * 1024) / sizeof(uint64_t)];
	uint64_t control = take_byte(script), tag, data;
	size_t words;

	control |= (uint64_t)(take_byte(script) & 0xf) << 8;
	control |= (uint64_t)(take_byte(script) & 3) << FRAME_ACKS_SHIFT;
	tag = take_word(script);
	data = take_word(script);
	words = take_byte(script) % 20;
	for (size_t i = 0; i < words; i++)
		payload[i] = htole64(take_word(script));
	sim_raw_frame(control, tag, data, payload, words * sizeof(uint64_t) + take_size(script));
	memset(payload, 0, words * sizeof(uint64_t));
}

static void write_bytes(struct script *script)
{
	size_t size;
	const uint8_t *bytes = take_bytes(script, &size);

	sim_raw_write(bytes, size);
}

static void read_frames(void)
{
	struct wire_rts offer = { 0 };
	uint64_t words[3];

	while (sim_raw_read(words, &offer, sizeof(offer))) {
		enum opcode opcode = frame_opcode(words[0]);

		if (opcode == OP_RTS)
			ids[0] = le64toh(offer.id);
		else if (opcode == OP_CTS)
			ids[1] = words[2];
		else if (opcode == OP_READ || opcode == OP_ATOMIC)
			ids[2 + (opcode == OP_ATOMIC)] = words[1] >> ACCESS_ID_SHIFT;
	}
}

static void receive(uint8_t choice, size_t size)
{
	static const uint64_t flags[] = { 0, FI_MULTI_RECV, FI_PEEK | FI_CLAIM,
					  FI_PEEK | FI_DISCARD };
	struct job *last = last_receive;

	if (last && last->flags == (FI_RECV | FI_PEEK | FI_CLAIM) && last->done &&
	    !last->result.err)
		job_take_claimed(last, choice & 4 ? FI_DISCARD : 0);
	else
		last_receive = job_receive(0, choice & 4 ? RAW_PEER : FI_ADDR_UNSPEC, 0,
					   choice & 8 ? 0 : UINT64_MAX, size, flags[choice % 4]);
}

/* Cancels one of the operations that are open. All but a receive must end at once. */
static void cancel(size_t skipped)
{
	list_for_each(&cluster.jobs, struct job, job, entry) {
		if (job->done || skipped--)
			continue;
		require(!fi_cancel(&cluster.hosts[0].ep->fid, job));
		host_poll(0);
		require(job->done || (job->flags & FI_RECV));
		return;
	}
}

/* The close waits for the raw peer, and sends it the injects that it has held back. */
static void restart(void)
{
	host_close(0);
	host_open(0);
	last_receive = NULL;
}

static void call(struct script *script)
{
	static const uint64_t levels[] = { 0, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE, FI_FENCE };
	uint8_t choice = take_byte(script);
	size_t size = take_size(script);

	switch (choice / 16 % 8) {
	case 0:
		job_send(0, RAW_PEER, 1, size, levels[choice % 4]);
		break;
	case 1:
		job_write(0, RAW_PEER, REGION_KEY, 0, size, levels[choice % 4]);
		break;
	case 2:
		job_read(0, RAW_PEER, REGION_KEY, 0, size);
		break;
	case 3:
		job_xor(0, RAW_PEER, REGION_KEY, 0, min_size(size, ATOMIC_LIMIT),
			choice & 1 ? FI_READ : 0);
		break;
	case 6:
		if (choice % 16 == 15)
			restart();
		else
			job_inject(0, RAW_PEER, 1, min_size(size, OFFER_INJECT_SIZE));
		break;
	case 7:
		cancel(choice % 4);
		break;
	default:
		receive(choice, size);
	}
}

static void check_aftermath(void)
{
	struct job *sent, *received;

	sim_raw_close();
	sim_kill(SIM_RAW_ADDRESS);
	cluster_wait(20 * SECOND);
	list_for_each(&cluster.jobs, struct job, job, entry) {
		if (!job->done && (job->flags & FI_RECV))
			require(!fi_cancel(&cluster.hosts[0].ep->fid, job));
	}
	host_open(1);
	sent = job_send(1, 0, 0, 100, FI_DELIVERY_COMPLETE);
	received = job_receive(0, 1, 0, 0, 100, 0);
	cluster_settle();
	list_for_each(&cluster.jobs, struct job, job, entry)
		require(job->done);
	require(!sent->result.err && !received->result.err &&
		received->result.data == sent->number);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct script script = { .next = data, .left = size };
	uint8_t seed = take_byte(&script);

	memset(ids, 0, sizeof(ids));
	last_receive = NULL;
	cluster_start(seed, REGION_SIZE);
	if (seed)
		sim_choose_weather();
	host_open(0);
	if (seed & 1)
		cluster.hosts[0].settings->unexpected_size = 4096;
	sim_raw_connect(1);
	raw_greet(FI_EP_RDM, SIM_RAW_ADDRESS);
	cluster_settle();
	for (int steps = 0; script.left && steps < STEP_LIMIT && !sim_raw_dropped(); steps++) {
		uint8_t choice = take_byte(&script) % 8;

		if (choice < 3)
			write_frame(&script);
		else if (choice < 5)
			call(&script);
		else if (choice == 5)
			write_bytes(&script);
		else if (choice == 6)
			cluster_step();
		else
			cluster_settle();
		read_frames();
	}
	cluster_settle();
	check_aftermath();
	cluster_stop();
	return 0;
}
