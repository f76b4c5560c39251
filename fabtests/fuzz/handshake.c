/*
 * Fuzzes the start of a connection. An input's first byte picks who hears it, with or without a key
 * and sessions; the second sets the size of the pieces; the rest is a script for a stranger on the
 * simulated link. Its steps make well-formed frames, with the right proofs and the real token, and
 * may then spoil them. The endpoint must tell nothing to one that has not proved the key, come to a
 * verdict, keep no channel, and go on serving others.
 */
#include <rdma/fi_cm.h>

#include "../unit/simulated_host.h"
#include "fuzz.h"
#include "protocol/session/handshake.h"
#include "script.h"

enum listener {
	RDM_ACCEPTS,
	RDM_CONNECTS,
	MSG_ACCEPTS,
	MSG_CONNECTS,
	MSG_REJECTS,
	MSG_IGNORES,
	LISTENERS
};

enum step {
	STEP_BYTES,
	STEP_HELLO,
	STEP_CHALLENGE,
	STEP_PROOF,
	STEP_RESUME,
	STEP_GOODBYE,
	STEP_MESSAGE,
	STEP_WAIT,
	/* For connectionless endpoints only. */
	STEP_HANG_UP,
	STEP_CONNECT,
	STEP_SEND,
	STEP_PARK,
	STEP_MOVE,    /* the next connection comes from another address */
	STEP_ALIASES, /* a hello with another name, and with aliases */
	STEP_RECEIVE,
	STEPS
};

#define WITH_KEY 0x40
#define WITH_SESSIONS 0x80
#define KEY "key"
#define MSG_HOST 1
#define STEP_LIMIT 40

static struct stranger {
	struct script script;
	bool opener; /* of its present connection */
	bool has_proved;
	uint8_t nonces[2][PROOF_NONCE_SIZE]; /* the opener's and the acceptor's */
} stranger;

struct connected {
	enum listener listener;
	struct fid_eq *eq;
	struct fid_pep *passive;
	struct fid_ep *ep;
	size_t verdicts; /* FI_SHUTDOWN, or an error */
};

static void open_active(struct connected *side, struct fi_info *info)
{
	const struct host *host = &cluster.hosts[0];

	require(!side->ep && !fi_endpoint(host->domain, info, &side->ep, NULL));
	require(!fi_ep_bind(side->ep, &side->eq->fid, 0));
	require(!fi_ep_bind(side->ep, &host->cq->fid, FI_TRANSMIT | FI_RECV));
}

static void answer(struct connected *side, struct fi_info *info)
{
	if (side->listener == MSG_ACCEPTS) {
		open_active(side, info);
		require(!fi_accept(side->ep, "yes", 3));
	} else if (side->listener == MSG_REJECTS) {
		require(!fi_reject(side->passive, info->handle, "no", 2));
	} else {
		require(!fi_close(info->handle));
	}
	fi_freeinfo(info);
}

static void read_events(struct connected *side)
{
	_Alignas(8) char buffer[sizeof(struct fi_eq_cm_entry) + PRIVATE_DATA_LIMIT + 1];
	struct fi_eq_err_entry error = { 0 };
	uint32_t event;
	ssize_t size = fi_eq_read(side->eq, &event, buffer, sizeof(buffer), 0);

	require(size < (ssize_t)sizeof(buffer));
	if (size == -FI_EAVAIL)
		require(fi_eq_readerr(side->eq, &error, 0) > 0 &&
			error.err_data_size <= PRIVATE_DATA_LIMIT);
	else if (size > 0 && event == FI_CONNREQ)
		answer(side, ((struct fi_eq_cm_entry *)buffer)->info);
	side->verdicts += size == -FI_EAVAIL || (size > 0 && event == FI_SHUTDOWN);
	sim.events += size != -FI_EAGAIN;
}

/* `side` is NULL for a connectionless endpoint. */
static void settle(struct connected *side)
{
	uint64_t events;

	do {
		events = sim.events;
		if (side)
			read_events(side);
		cluster_step();
	} while (sim.events != events);
}

/* Takes the nonce and the token from what the endpoint has sent. */
static void listen_to_endpoint(void)
{
	union {
		struct wire_hello hello;
		uint8_t nonce[PROOF_NONCE_SIZE];
	} payload;
	uint64_t words[3];

	while (sim.raw && sim_raw_read(words, &payload, sizeof(payload))) {
		require(!cluster.keys[0] || stranger.has_proved || frame_needs_no_proof(words[0]));
		if (frame_opcode(words[0]) == OP_CHALLENGE)
			memcpy(stranger.nonces[stranger.opener], payload.nonce, PROOF_NONCE_SIZE);
		else if (frame_opcode(words[0]) == OP_HELLO && !stranger.opener)
			cluster.raw_token = payload.hello.token;
	}
}

/* The script says how many bytes to add or take away, and which to change, the header's included.
 */
static void say(enum opcode opcode, uint64_t data, const void *payload, size_t size)
{
	struct script *script = &stranger.script;
	struct {
		uint64_t words[3];
		uint8_t payload[HELLO_LIMIT + 512];
	} frame = { 0 };
	long length = (long)size + (int8_t)take_byte(script);
	uint8_t changes = take_byte(script);

	length = (length < 0 ? 0 : length) + (changes & 0x80 ? PRIVATE_DATA_LIMIT : 0);
	frame.words[0] = htole64(frame_with_length(opcode, (size_t)length));
	frame.words[1] = htole64(WIRE_MAGIC);
	frame.words[2] = htole64(data);
	copy_bytes(frame.payload, payload, size);
	for (changes %= 8; changes; changes--) {
		uint8_t place = take_byte(script);

		((uint8_t *)&frame)[place] ^= take_byte(script);
	}
	if (sim.raw)
		sim_raw_write(&frame, sizeof(frame.words) + (size_t)length);
}

static void say_hello(enum fi_ep_type type)
{
	struct wire_hello hello = { .incarnation = htole64(5),
				    .token = cluster.raw_token,
				    .name_size = htole16(sizeof(uint32_t)),
				    .endpoint_type = htole16((uint16_t)type) };
	uint32_t name = SIM_RAW_ADDRESS;
	char payload[sizeof(hello) + sizeof(name)];

	memcpy(payload, &hello, sizeof(hello));
	memcpy(payload + sizeof(hello), &name, sizeof(name));
	say(OP_HELLO, WIRE_VERSION, payload, sizeof(payload));
}

/* Few enough that they often meet: the stranger's own, hosts that are not there, and loopback. */
static uint32_t take_address(void)
{
	static const uint32_t hosts[] = { SIM_RAW_ADDRESS, 3, 50, 127 };
	uint8_t choice = take_byte(&stranger.script);

	return hosts[choice % ARRAY_SIZE(hosts)] | (choice / ARRAY_SIZE(hosts) % 2) << 8;
}

/* Each has a token of its own, so that the sessions of earlier ones stay beside it. */
static void say_hello_with_aliases(void)
{
	struct {
		struct wire_hello hello;
		uint32_t addresses[1 + ALIAS_LIMIT];
	} payload = { .hello = { .name_size = htole16(sizeof(uint32_t)),
				 .endpoint_type = htole16(FI_EP_RDM) } };
	size_t count = take_byte(&stranger.script) % (ALIAS_LIMIT + 1);

	cluster.raw_token.bytes[0]++;
	payload.hello.token = cluster.raw_token;
	payload.hello.incarnation = htole64(1 + take_byte(&stranger.script) % 4);
	payload.hello.alias_count = (uint8_t)count;
	for (size_t i = 0; i <= count; i++)
		payload.addresses[i] = take_address();
	say(OP_HELLO, WIRE_VERSION, &payload,
	    sizeof(payload.hello) + (1 + count) * sizeof(uint32_t));
}

static void say_challenge(void)
{
	uint8_t payload[PROOF_NONCE_SIZE + SHA256_SIZE];

	memcpy(payload, stranger.nonces[!stranger.opener], PROOF_NONCE_SIZE);
	raw_compute_proof(KEY, "acceptor", (uint8_t *)stranger.nonces, payload + PROOF_NONCE_SIZE);
	stranger.has_proved |= !stranger.opener;
	say(OP_CHALLENGE, WIRE_VERSION, payload,
	    stranger.opener ? PROOF_NONCE_SIZE : sizeof(payload));
}

static void say_proof(void)
{
	uint8_t proof[SHA256_SIZE];

	raw_compute_proof(KEY, "opener", (uint8_t *)stranger.nonces, proof);
	stranger.has_proved = true;
	say(OP_PROOF, WIRE_VERSION, proof, sizeof(proof));
}

static void say_resume(void)
{
	struct wire_resume resume = { .token = cluster.raw_token };

	resume.position = htole64(take_byte(&stranger.script));
	resume.generation = htole32(take_byte(&stranger.script));
	resume.flags = htole32(take_byte(&stranger.script));
	say(OP_RESUME, WIRE_VERSION, &resume, sizeof(resume));
}

static void hang_up(void)
{
	sim_raw_close();
	stranger.opener = stranger.has_proved = false;
}

static void call(uint32_t address)
{
	hang_up();
	sim_raw_connect(address);
	stranger.opener = true;
}

static void take_step(enum step step, enum fi_ep_type type)
{
	struct script *script = &stranger.script;
	const uint8_t *bytes;
	size_t size;

	switch (step) {
	case STEP_BYTES:
		bytes = take_bytes(script, &size);
		if (sim.raw)
			sim_raw_write(bytes, size);
		break;
	case STEP_HELLO:
		say_hello(type);
		break;
	case STEP_CHALLENGE:
		say_challenge();
		break;
	case STEP_PROOF:
		say_proof();
		break;
	case STEP_RESUME:
		say_resume();
		break;
	case STEP_GOODBYE:
		say(OP_GOODBYE, take_byte(script), NULL, 0);
		break;
	case STEP_MESSAGE:
		say(OP_MESSAGE, 0, NULL, 0);
		break;
	case STEP_WAIT:
		sim.now += MILLISECOND << take_byte(script) % 19;
		break;
	case STEP_HANG_UP:
		hang_up();
		break;
	case STEP_CONNECT:
		call(1);
		break;
	case STEP_SEND:
		job_send(0, RAW_PEER, 0, 8, 0);
		break;
	case STEP_MOVE:
		sim.raw_seen_as = take_address();
		break;
	case STEP_ALIASES:
		say_hello_with_aliases();
		break;
	case STEP_RECEIVE:
		job_receive(0, take_byte(script) % 2 ? RAW_PEER : 2, 0, 0, 8, 0);
		break;
	default:
		sim_run_short_of_descriptors(1);
		cluster_wait(300 * MILLISECOND);
	}
}

/* After a step with the top bit, the next follows before the endpoint has looked. */
static void play(struct connected *side)
{
	settle(side);
	listen_to_endpoint();
	for (int steps = 0; stranger.script.left && steps < STEP_LIMIT; steps++) {
		uint8_t choice = take_byte(&stranger.script);

		take_step((choice & 0x7f) % (side ? STEP_HANG_UP : STEPS),
			  side ? FI_EP_MSG : FI_EP_RDM);
		if (choice & 0x80)
			continue;
		settle(side);
		listen_to_endpoint();
	}
	settle(side);
	listen_to_endpoint();
	hang_up();
	sim_kill(SIM_RAW_ADDRESS);
	settle(side);
}

static void try_connected(enum listener listener)
{
	struct fi_info *info = host_info(MSG_HOST, FI_EP_MSG);
	struct connected side = { .listener = listener };
	struct fid_fabric *fabric = cluster.hosts[0].fabric;
	struct fi_eq_attr attr = { 0 };
	uint32_t address = SIM_RAW_ADDRESS;

	require(!fi_eq_open(fabric, &attr, &side.eq, NULL));
	if (listener == MSG_CONNECTS) {
		open_active(&side, info);
		require(!fi_connect(side.ep, &address, NULL, 0));
	} else {
		require(!fi_passive_ep(fabric, info, &side.passive, NULL));
		require(!fi_pep_bind(side.passive, &side.eq->fid, 0) && !fi_listen(side.passive));
		call(MSG_HOST + 1);
	}
	play(&side);
	require(side.verdicts == (side.ep != NULL) && !sim.channels);
	require(!side.ep || !fi_close(&side.ep->fid));
	require(!side.passive || !fi_close(&side.passive->fid));
	require(!fi_close(&side.eq->fid));
	fi_freeinfo(info);
}

static void try_connectionless(enum listener listener)
{
	struct job *sent;

	if (listener == RDM_CONNECTS)
		job_send(0, RAW_PEER, 0, 8, 0);
	else
		call(1);
	play(NULL);
	/* Long enough for a parked session to be probed. */
	cluster_wait(2000 * SECOND);
	require(!sim.channels);
	host_open(1);
	sent = job_send(1, 0, 0, 8, FI_DELIVERY_COMPLETE);
	cluster_settle();
	list_for_each(&cluster.jobs, struct job, job, entry)
		require(job->done || (job->flags & FI_RECV));
	require(!sent->result.err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	enum listener listener;

	if (size < 2)
		return 0;
	listener = (data[0] & ~(WITH_KEY | WITH_SESSIONS)) % LISTENERS;
	stranger = (struct stranger){ .script = { data + 2, size - 2 } };
	cluster_start(data[1], 1);
	cluster.keys[0] = cluster.keys[1] = data[0] & WITH_KEY ? KEY : NULL;
	sim.weather.resumes = data[0] & WITH_SESSIONS;
	if (data[1])
		sim.weather.piece = data[1];
	host_open(0);
	(listener <= RDM_CONNECTS ? try_connectionless : try_connected)(listener);
	cluster_stop();
	return 0;
}
