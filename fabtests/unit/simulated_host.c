/* Opening and driving the simulated hosts, and posting their jobs. */
#include "simulated_host.h"

#include <stdlib.h>

#include "api/engine.h"
#include "object/fabric.h"
#include "object/offer.h"

#define PATTERNS 65521
/* With less than this, settling would end while stalls still hide work. */
#define QUIET_STEPS 2

struct cluster cluster;

static struct closing {
	uint64_t events;
	unsigned int quiet; /* passes since `events` last changed */
} closing;

const char *pattern(uint64_t number)
{
	static uint64_t words[(JOB_SIZE_LIMIT + PATTERNS) / sizeof(uint64_t) + 1];

	for (size_t i = words[0] ? ARRAY_SIZE(words) : 0; i < ARRAY_SIZE(words); i++)
		words[i] = hash_word(hash_word(i + 1));
	return (const char *)words + number * 257 % PATTERNS;
}

void cluster_start(uint64_t seed, size_t region_size)
{
	sim_reset(seed);
	cluster = (struct cluster){ .region_size = region_size };
	list_init(&cluster.jobs);
}

void cluster_stop(void)
{
	cluster.observe = NULL;
	sim_raw_close();
	for (int host = 0; host < HOSTS; host++) {
		if (cluster.hosts[host].ep)
			host_kill(host);
	}
	list_for_each_safe(&cluster.jobs, struct job, job, entry) {
		free(job->buffer);
		free(job);
	}
	list_init(&cluster.jobs);
	require(!sim.channels && !sim.registrations);
}

void cluster_step(void)
{
	for (int host = 0; host < HOSTS; host++) {
		if (cluster.hosts[host].ep && !cluster.hosts[host].asleep)
			host_poll(host);
	}
}

void cluster_settle(void)
{
	unsigned int stalls = sim.weather.stalls;

	for (int quiet = 0, steps = 0; quiet < QUIET_STEPS; steps++) {
		uint64_t events = sim.events;

		require(steps < 1000000);
		sim.weather.stalls = quiet ? 0 : stalls;
		cluster_step();
		quiet = sim.events == events ? quiet + 1 : 0;
	}
	sim.weather.stalls = stalls;
}

void cluster_wait(uint64_t duration)
{
	cluster_settle();
	for (int i = 0; i < 10; i++) {
		sim.now += duration / 10;
		cluster_settle();
	}
}

struct fi_info *host_info(int host, enum fi_ep_type type)
{
	struct fi_info *info = offer_new(type);

	require(info && (info->src_addr = malloc(sizeof(uint32_t))));
	*(uint32_t *)info->src_addr = (uint32_t)host + 1;
	info->src_addrlen = sizeof(uint32_t);
	if (cluster.keys[host]) {
		info->ep_attr->auth_key = (uint8_t *)strdup(cluster.keys[host]);
		info->ep_attr->auth_key_size = strlen(cluster.keys[host]);
	}
	info->caps &= ~(FI_SOURCE_ERR | FI_HMEM);
	info->domain_attr->threading = FI_THREAD_DOMAIN;
	info->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	return info;
}

void host_enable(int number, struct fid_ep *ep)
{
	struct host *host = &cluster.hosts[number];

	host->ep = ep;
	require(!fi_ep_bind(ep, &host->av->fid, 0));
	require(!fi_ep_bind(ep, &host->cq->fid, FI_TRANSMIT | FI_RECV));
	require(!fi_enable(ep));
}

void host_open(int number)
{
	static const uint32_t addresses[HOSTS + 1] = { 1, 2, 3, SIM_RAW_ADDRESS };
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED };
	struct fi_info *info = host_info(number, FI_EP_RDM);
	struct host *host = &cluster.hosts[number];
	struct fi_av_attr av_attr = { 0 };

	*host = (struct host){ .region = calloc(1, cluster.region_size) };
	settings_define();
	require(!engine_open_fabric(&sim_transport, NULL, &host->fabric, NULL));
	host->fabric->api_version = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION);
	host->settings = &container_of(host->fabric, struct fabric, fid)->settings;
	require(!fi_domain(host->fabric, info, &host->domain, NULL));
	require(!fi_av_open(host->domain, &av_attr, &host->av, NULL));
	require(fi_av_insert(host->av, addresses, HOSTS + 1, NULL, 0, NULL) == HOSTS + 1);
	require(!fi_cq_open(host->domain, &cq_attr, &host->cq, NULL));
	require(!fi_endpoint(host->domain, info, &host->ep, NULL));
	host_enable(number, host->ep);
	require(!fi_mr_reg(host->domain, host->region, cluster.region_size,
			   FI_REMOTE_READ | FI_REMOTE_WRITE, 0, REGION_KEY, 0, &host->mr, NULL));
	fi_freeinfo(info);
}

static void drop_buffer(struct job *job)
{
	if (job->buffer)
		explicit_bzero(job->buffer, job->size);
	free(job->buffer);
	job->buffer = NULL;
}

static void complete(struct host *host, const struct fi_cq_err_entry *result)
{
	struct job *job = result->op_context;

	sim.events++;
	if (!job) {
		require(result->err || (result->flags & FI_REMOTE_CQ_DATA));
		host->inject_errors += result->err != 0;
		host->receive_errors += result->err && (result->flags & FI_RECV);
		host->remote_events += !result->err;
		return;
	}
	require(!job->done && host == &cluster.hosts[job->host]);
	job->result = *result;
	job->done = !(job->flags & FI_MULTI_RECV) || (result->flags & FI_MULTI_RECV);
	if (job->flags & (FI_SEND | FI_WRITE))
		drop_buffer(job);
	if (cluster.observe)
		cluster.observe(job);
}

void host_poll(int number)
{
	struct host *host = &cluster.hosts[number];

	for (;;) {
		struct fi_cq_err_entry result = { 0 };
		struct fi_cq_tagged_entry entry;
		ssize_t count = fi_cq_readfrom(host->cq, &entry, 1, &result.src_addr);

		if (count == -FI_EAGAIN)
			return;
		if (count == 1)
			memcpy(&result, &entry, sizeof(entry));
		else
			require(count == -FI_EAVAIL && fi_cq_readerr(host->cq, &result, 0) == 1);
		if (result.err)
			fi_cq_strerror(host->cq, result.prov_errno, result.err_data,
				       host->error_text, sizeof(host->error_text));
		complete(host, &result);
	}
}

/* The clock moves slowly while anything else does, so that only a real wait reaches a limit. */
static void step_while_closing(void)
{
	cluster_step();
	closing.quiet = sim.events == closing.events ? closing.quiet + 1 : 0;
	closing.events = sim.events;
	sim.now += closing.quiet < 100 ? MICROSECOND : 100 * MILLISECOND;
}

void host_close(int number)
{
	struct host *host = &cluster.hosts[number];
	struct fid_ep *ep = host->ep;

	host->ep = NULL;
	closing = (struct closing){ 0 };
	sim.meanwhile = step_while_closing;
	require(!fi_close(&ep->fid));
	sim.meanwhile = NULL;
	host_poll(number);
	list_for_each(&cluster.jobs, struct job, job, entry) {
		if (job->host == number && !job->done) {
			job->done = true;
			job->result = (struct fi_cq_err_entry){ .err = FI_ESHUTDOWN };
			drop_buffer(job);
		}
	}
	require(!fi_close(&host->mr->fid) && !fi_close(&host->cq->fid));
	require(!fi_close(&host->av->fid) && !fi_close(&host->domain->fid));
	require(!fi_close(&host->fabric->fid));
	free(host->region);
}

void host_kill(int host)
{
	sim_kill((uint32_t)host + 1);
	cluster.hosts[host].settings->linger = cluster.hosts[host].settings->delivery_linger = 0;
	host_close(host);
}

static struct job *new_job(int host, fi_addr_t peer, uint64_t flags, size_t size)
{
	struct job *job = malloc(sizeof(*job));

	require(job && size <= JOB_SIZE_LIMIT);
	*job = (struct job){ .number = cluster.job_count++,
			     .host = host,
			     .peer = peer,
			     .flags = flags,
			     .buffer = malloc(size ? size : 1),
			     .size = size };
	require(job->buffer);
	if (flags & (FI_SEND | FI_WRITE))
		memcpy(job->buffer, pattern(job->number), size);
	list_append(&cluster.jobs, &job->entry);
	return job;
}

static size_t cut(const struct job *job, struct iovec iov[IOV_LIMIT])
{
	bool whole = cluster.whole_buffers || (job->flags & FI_MULTI_RECV) || sim_chance(70);
	size_t count = whole ? 1 : 1 + sim_random(IOV_LIMIT);

	for (size_t i = 0, offset = 0; i < count; offset += iov[i++].iov_len) {
		size_t left = job->size - offset;

		iov[i] = (struct iovec){ job->buffer + offset,
					 i + 1 < count ? sim_random(left + 1) : left };
	}
	return count;
}

static struct job *posted(struct job *job, ssize_t result)
{
	/* Only where addresses are translated can two endpoints claim one. */
	require(result == 0 || (result == -FI_EADDRINUSE && sim.raw_seen_as));
	if (result) {
		job->result.err = (int)-result;
		job->done = true;
	}
	if (job->flags & FI_INJECT)
		drop_buffer(job);
	return job;
}

static struct fid_ep *ep_of(const struct job *job)
{
	return cluster.hosts[job->host].ep;
}

struct job *job_send(int host, fi_addr_t to, uint64_t tag, size_t size, uint64_t flags)
{
	struct job *job = new_job(host, to, FI_SEND | flags, size);
	struct iovec iov[IOV_LIMIT];
	struct fi_msg_tagged msg = { iov, NULL, cut(job, iov), to, tag, 0, job, job->number };

	return posted(job, fi_tsendmsg(ep_of(job), &msg, flags | FI_REMOTE_CQ_DATA));
}

struct job *job_inject(int host, fi_addr_t to, uint64_t tag, size_t size)
{
	struct job *job = new_job(host, to, FI_SEND | FI_INJECT, size);

	job->result.err = (int)-fi_tinjectdata(ep_of(job), job->buffer, size, job->number, to, tag);
	job->done = true;
	drop_buffer(job);
	return job->result.err == FI_EAGAIN ? NULL : job;
}

static void post_receive(struct job *job, uint64_t tag, uint64_t ignore)
{
	struct iovec iov[IOV_LIMIT];
	struct fi_msg_tagged msg = { iov, NULL, cut(job, iov), job->peer, tag, ignore, job, 0 };

	posted(job, fi_trecvmsg(ep_of(job), &msg, job->flags & ~FI_RECV));
}

struct job *job_receive(int host, fi_addr_t from, uint64_t tag, uint64_t ignore, size_t size,
			uint64_t flags)
{
	struct job *job = new_job(host, from, FI_RECV | flags, size);

	post_receive(job, tag, ignore);
	return job;
}

void job_take_claimed(struct job *job, uint64_t flags)
{
	job->flags = FI_RECV | FI_CLAIM | flags;
	job->done = false;
	post_receive(job, 0, 0);
}

static struct job *access_region(struct job *job, uint64_t key, size_t offset, uint64_t flags)
{
	size_t first = sim_chance(70) ? job->size : sim_random(job->size + 1);
	struct fi_rma_iov ranges[] = { { offset, first, key },
				       { offset + first, job->size - first, key } };
	struct iovec iov[IOV_LIMIT];
	struct fi_msg_rma msg = { iov,	     NULL,   cut(job, iov),
				  job->peer, ranges, first < job->size ? 2 : 1,
				  job,	     0 };

	return posted(job,
		      (job->flags & FI_READ ? fi_readmsg : fi_writemsg)(ep_of(job), &msg, flags));
}

struct job *job_write(int host, fi_addr_t to, uint64_t key, size_t offset, size_t size,
		      uint64_t flags)
{
	return access_region(new_job(host, to, FI_WRITE | flags, size), key, offset, flags);
}

struct job *job_read(int host, fi_addr_t from, uint64_t key, size_t offset, size_t size)
{
	return access_region(new_job(host, from, FI_READ, size), key, offset, 0);
}

struct job *job_xor(int host, fi_addr_t to, uint64_t key, size_t offset, size_t size,
		    uint64_t flags)
{
	struct job *job = new_job(host, to, flags & FI_READ ? FI_READ : FI_WRITE, size);

	if (flags & FI_READ)
		return posted(job, fi_fetch_atomic(ep_of(job), pattern(job->number), size, NULL,
						   job->buffer, NULL, to, offset, key, FI_UINT8,
						   FI_BXOR, job));
	return posted(job, fi_atomic(ep_of(job), job->buffer, size, NULL, to, offset, key, FI_UINT8,
				     FI_BXOR, job));
}

void raw_greet(enum fi_ep_type type, uint32_t name)
{
	for (size_t i = 0; i < sizeof(cluster.raw_token); i++)
		cluster.raw_token.bytes[i] = (uint8_t)sim_random(256);
	raw_greet_again(type, name);
}

void raw_greet_again(enum fi_ep_type type, uint32_t name)
{
	struct wire_hello hello = { .token = cluster.raw_token,
				    .name_size = htole16(sizeof(uint32_t)),
				    .endpoint_type = htole16((uint16_t)type) };
	char payload[sizeof(hello) + sizeof(name)];

	memcpy(payload, &hello, sizeof(hello));
	memcpy(payload + sizeof(hello), &name, sizeof(name));
	sim_raw_frame(OP_HELLO, WIRE_MAGIC, WIRE_VERSION, payload, sizeof(payload));
}

void raw_resume(uint64_t position, uint32_t generation, uint32_t flags)
{
	struct wire_resume resume = { cluster.raw_token, htole64(position), htole32(generation),
				      htole32(flags) };

	sim_raw_frame(OP_RESUME, WIRE_MAGIC, WIRE_VERSION, &resume, sizeof(resume));
}

void raw_compute_proof(const char *key, const char *role,
		       const uint8_t nonces[2 * PROOF_NONCE_SIZE], uint8_t proof[SHA256_SIZE])
{
	struct iovec parts[] = { { (void *)role, strlen(role) },
				 { (void *)nonces, (size_t)2 * PROOF_NONCE_SIZE } };
	uint8_t hash[SHA256_SIZE];

	sha256(key, strlen(key), hash);
	hmac_sha256(hash, sizeof(hash), parts, ARRAY_SIZE(parts), proof);
}
