/* The proof of the auth key, over the simulated link. The raw end plays the stranger. */
#include <stdlib.h>

#include <rdma/fi_cm.h>

#include "situation.h"

#define KEY "a key that is long enough to search for"

/* As they follow each other in the two challenges. */
struct challenge {
	uint8_t nonces[2 * PROOF_NONCE_SIZE];
	uint8_t proof[SHA256_SIZE];
};

#define ANSWER_SIZE (PROOF_NONCE_SIZE + SHA256_SIZE)

/* What was sent to hosts 0 and 1. */
static struct recording {
	char bytes[4 * KIB];
	size_t size;
} recordings[2];

static void record(uint32_t to, const void *bytes, size_t size)
{
	struct recording *recording = &recordings[to - 1];

	require(recording->size + size <= sizeof(recording->bytes));
	memcpy(recording->bytes + recording->size, bytes, size);
	recording->size += size;
}

static bool is_untouched(int host)
{
	static const char zeros[64];

	return !memcmp(cluster.hosts[host].region, zeros, sizeof(zeros));
}

/* Host 0 connects to host 1, and each writes to the other. The writes are then undone. */
static void record_session(void)
{
	restart_with_sessions(1, KEY, KEY);
	memset(recordings, 0, sizeof(recordings));
	sim.tap = record;
	for (int host = 0; host < 2; host++) {
		job_write(host, !host, REGION_KEY, 0, 64, 0);
		cluster_settle();
		assert_false(is_untouched(!host));
		memset(cluster.hosts[!host].region, 0, 64);
	}
	sim.tap = NULL;
}

static void raw_write_region(void)
{
	struct {
		struct wire_range range;
		char bytes[8];
	} write = { { 0, htole64(8), htole64(REGION_KEY) }, "written" };

	sim_raw_frame(OP_WRITE, 1, 0, &write, sizeof(write));
}

static void raw_handshake_frame(enum opcode opcode, const void *payload, size_t size)
{
	sim_raw_frame(opcode, WIRE_MAGIC, WIRE_VERSION, payload, size);
}

/* Connects to host 0, and returns both nonces and that host's proof. */
static struct challenge raw_challenge(void)
{
	struct challenge challenge = { .nonces = "the opener" };

	sim_raw_connect(1);
	raw_handshake_frame(OP_CHALLENGE, challenge.nonces, PROOF_NONCE_SIZE);
	raw_expect(OP_CHALLENGE, challenge.nonces + PROOF_NONCE_SIZE, ANSWER_SIZE);
	return challenge;
}

static void raw_prove(const char *key)
{
	struct challenge challenge = raw_challenge();

	raw_compute_proof(key, "opener", challenge.nonces, challenge.proof);
	raw_handshake_frame(OP_PROOF, challenge.proof, sizeof(challenge.proof));
}

static void a_recorded_opener_gets_nowhere(void **state)
{
	record_session();
	/* At an endpoint that has not seen the recorded token. */
	restart_with_sessions(1, KEY, KEY);
	sim_raw_connect(2);
	sim_raw_write(recordings[1].bytes, recordings[1].size);
	raw_expect(OP_CHALLENGE, NULL, 0);
	raw_expect_goodbye(GOODBYE_WRONG_KEY);
	assert_true(is_untouched(1));
}

static void a_recorded_acceptor_gets_nowhere(void **state)
{
	struct job *send;

	record_session();
	restart_with_sessions(1, KEY, KEY);
	send = job_send(0, RAW_PEER, 0, 8, 0);
	raw_expect(OP_CHALLENGE, NULL, 0);
	sim_raw_write(recordings[0].bytes, recordings[0].size);
	raw_expect_goodbye(GOODBYE_WRONG_KEY);
	assert_ended(send, FI_EACCES);
	assert_true(is_untouched(0));
}

static void a_reflected_proof_fails(void **state)
{
	struct challenge challenge;

	restart_with_sessions(1, KEY, KEY);
	challenge = raw_challenge();
	raw_handshake_frame(OP_PROOF, challenge.proof, sizeof(challenge.proof));
	raw_expect_goodbye(GOODBYE_WRONG_KEY);

	job_send(0, RAW_PEER, 0, 8, 0);
	raw_expect(OP_CHALLENGE, challenge.nonces, PROOF_NONCE_SIZE);
	raw_compute_proof(KEY, "opener", challenge.nonces, challenge.proof);
	raw_handshake_frame(OP_CHALLENGE, challenge.nonces + PROOF_NONCE_SIZE, ANSWER_SIZE);
	raw_expect_goodbye(GOODBYE_WRONG_KEY);
}

static void no_frame_of_an_unproved_peer_is_acted_on(void **state)
{
	enum {
		SILENT,
		CHALLENGED,
		WRONG,
		CALLED,
		PROVED,
		STAGES
	};

	restart_with_sessions(1, KEY, KEY);
	for (int variant = 0; variant < 2 * STAGES; variant++) {
		int stage = variant / 2, greets = variant % 2;

		if (stage == SILENT) {
			sim_raw_connect(1);
		} else if (stage == CHALLENGED) {
			raw_challenge();
		} else if (stage == CALLED) {
			job_send(0, RAW_PEER, 0, 8, 0);
			raw_expect(OP_CHALLENGE, NULL, 0);
		} else {
			raw_prove(stage == WRONG ? "another key" : KEY);
		}
		if (greets)
			raw_greet(FI_EP_RDM, SIM_RAW_ADDRESS);
		raw_write_region();
		cluster_settle();
		assert_int_equal(sim_raw_dropped(), !(stage == PROVED && greets));
		assert_int_equal(is_untouched(0), sim_raw_dropped());
		assert_int_equal(sim.frames[OP_HELLO], !sim_raw_dropped());
		sim_raw_close();
	}
}

static void neither_the_key_nor_its_hash_crosses_the_wire(void **state)
{
	uint8_t hash[SHA256_SIZE];

	record_session();
	sim.tap = record;
	sim_cut(1, 2);
	cluster_wait(SECOND);
	assert_int_equal(sim.resumptions, 2);
	sha256(KEY, strlen(KEY), hash);
	for (int host = 0; host < 2; host++) {
		const struct recording *seen = &recordings[host];

		for (size_t i = 0; i + 8 <= sizeof(hash); i++) {
			assert_null(memmem(seen->bytes, seen->size, &KEY[i], 8));
			assert_null(memmem(seen->bytes, seen->size, &hash[i], 8));
		}
	}
}

static void resuming_takes_the_proof_as_well_as_the_token(void **state)
{
	restart_with_sessions(1, KEY, KEY);
	sim.unreachable = 3;
	raw_prove(KEY);
	raw_greet(FI_EP_RDM, 3);
	raw_expect(OP_HELLO, NULL, 0);
	sim_raw_close();

	sim_raw_connect(1);
	raw_resume(0, 0, RESUME_FROM_OPENER);
	raw_expect_goodbye(GOODBYE_WRONG_KEY);
	raw_challenge();
	raw_resume(0, 0, RESUME_FROM_OPENER);
	raw_expect_goodbye(GOODBYE_WRONG_KEY);
	assert_int_equal(sim.resumptions, 0);

	raw_prove(KEY);
	raw_resume(0, 0, RESUME_FROM_OPENER);
	raw_expect(OP_RESUME, NULL, 0);
	assert_int_equal(sim.resumptions, 1);
}

/* The clock stands still, so no timeout has a part in it. */
static void assert_refused(void)
{
	struct host *host = &cluster.hosts[0];
	struct job *job = job_send(0, 1, 0, 8, 0);

	cluster_settle();
	assert_ended(job, FI_EACCES);
	assert_non_null(strstr(host->error_text, "auth key"));
	host->error_text[0] = 0;

	/* An inject is refused, or else it leaves behind the hello and gets an error entry. */
	job = NULL;
	for (int tries = 0; !job && tries < 3; tries++) {
		job = job_inject(0, 1, 0, 8);
		host_poll(0);
		if (tries)
			cluster_settle();
	}
	cluster_settle();
	require(job);
	if (job->result.err)
		assert_ended(job, FI_EACCES);
	else
		assert_non_null(strstr(host->error_text, "auth key"));
	assert_nothing_waits(1);
}

static void keys_that_differ_fail_a_send_at_once(void **state)
{
	static const char *const keys[][2] = { { KEY, "other" }, { KEY, NULL }, { NULL, KEY } };

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		restart_with_sessions(1, keys[i][0], keys[i][1]);
		assert_refused();
	}
}

static void the_default_key_is_proved_like_any_other(void **state)
{
	setenv("FI_WEFT_KEY", KEY, 1);
	restart_with_sessions(1, NULL, "other");
	assert_refused();
	restart_with_sessions(1, NULL, KEY);
	exchange(0, 1, 8);
	unsetenv("FI_WEFT_KEY");
	host_close(1);
	cluster.keys[1] = NULL;
	host_open(1);
	cluster_settle();
	assert_refused();
}

/* Each host in turn does all that it can alone, which is one trip across the network. */
static int count_trips(const char *key)
{
	struct job *receive;
	int trips = 0;

	restart_with_sessions(1, key, key);
	receive = job_receive(1, 0, ANY_TAG, 8, 0);
	job_send(0, 1, 0, 8, 0);
	for (; trips < 10; trips++) {
		cluster.hosts[trips % 2].asleep = false;
		cluster.hosts[!(trips % 2)].asleep = true;
		cluster_settle();
		if (receive->done)
			break;
	}
	return trips;
}

static void a_key_costs_a_first_message_one_round_trip(void **state)
{
	assert_int_equal(count_trips(NULL), 1);
	assert_int_equal(count_trips(KEY), 3);
}

/* Returns what fi_accept says to the raw end, which has proved the listener's key if it has one. */
static int accept_with(const char *listener_key, const char *endpoint_key)
{
	struct host *host = &cluster.hosts[0];
	struct challenge challenge = { 0 };
	struct fi_eq_cm_entry entry;
	struct fid_pep *passive;
	struct fi_info *info;
	struct fid_eq *eq;
	struct fid_ep *ep;
	uint32_t event;
	int result;

	restart_with_sessions(1, NULL, NULL);
	cluster.keys[2] = listener_key;
	info = host_info(2, FI_EP_MSG);
	require(!fi_eq_open(host->fabric, &(struct fi_eq_attr){ 0 }, &eq, NULL));
	require(!fi_passive_ep(host->fabric, info, &passive, NULL));
	require(!fi_pep_bind(passive, &eq->fid, 0) && !fi_listen(passive));
	fi_freeinfo(info);
	sim_raw_connect(3);
	if (listener_key) {
		raw_handshake_frame(OP_CHALLENGE, challenge.nonces, PROOF_NONCE_SIZE);
		require(fi_eq_read(eq, &event, &entry, sizeof(entry), 0) == -FI_EAGAIN);
		raw_expect(OP_CHALLENGE, challenge.nonces + PROOF_NONCE_SIZE, ANSWER_SIZE);
		raw_compute_proof(listener_key, "opener", challenge.nonces, challenge.proof);
		raw_handshake_frame(OP_PROOF, challenge.proof, sizeof(challenge.proof));
	}
	raw_greet(FI_EP_MSG, SIM_RAW_ADDRESS);
	require(fi_eq_read(eq, &event, &entry, sizeof(entry), 0) > 0 && event == FI_CONNREQ);

	cluster.keys[2] = endpoint_key;
	info = host_info(2, FI_EP_MSG);
	info->handle = entry.info->handle;
	require(!fi_endpoint(host->domain, info, &ep, NULL) && !fi_ep_bind(ep, &eq->fid, 0));
	require(!fi_ep_bind(ep, &host->cq->fid, FI_TRANSMIT | FI_RECV));
	result = fi_accept(ep, NULL, 0);
	raw_write_region();
	cluster_settle();
	assert_int_equal(is_untouched(0), result != 0);
	require(!result || !fi_reject(passive, info->handle, NULL, 0));
	sim_raw_close();
	require(!fi_close(&ep->fid) && !fi_close(&passive->fid) && !fi_close(&eq->fid));
	fi_freeinfo(entry.info);
	fi_freeinfo(info);
	return result;
}

static void an_endpoint_accepts_only_a_peer_that_has_proved_its_key(void **state)
{
	assert_int_equal(accept_with(KEY, KEY), 0);
	assert_int_equal(accept_with(KEY, NULL), 0);
	assert_int_equal(accept_with(NULL, KEY), -FI_EACCES);
	assert_int_equal(accept_with("other", KEY), -FI_EACCES);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_recorded_opener_gets_nowhere),
		TEST(a_recorded_acceptor_gets_nowhere),
		TEST(a_reflected_proof_fails),
		TEST(no_frame_of_an_unproved_peer_is_acted_on),
		TEST(neither_the_key_nor_its_hash_crosses_the_wire),
		TEST(resuming_takes_the_proof_as_well_as_the_token),
		TEST(keys_that_differ_fail_a_send_at_once),
		TEST(the_default_key_is_proved_like_any_other),
		TEST(a_key_costs_a_first_message_one_round_trip),
		TEST(an_endpoint_accepts_only_a_peer_that_has_proved_its_key),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
