/*
 * Fuzzes the start of a connection. An input's first byte picks who hears it, and how; the second
 * sets the size of the pieces; the rest is the stream that a stranger sends on the simulated link.
 * The endpoint must come to a verdict, keep no channel, and go on serving others.
 */
#include <rdma/fi_cm.h>

#include "../unit/simulated_host.h"
#include "fuzz.h"

enum listener {
	RDM_ACCEPTS,
	RDM_CONNECTS,
	MSG_ACCEPTS,
	MSG_CONNECTS,
	MSG_REJECTS,
	MSG_IGNORES,
	LISTENERS
};

#define MSG_HOST 1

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

static void settle(struct connected *side)
{
	uint64_t events;

	do {
		events = sim.events;
		read_events(side);
		cluster_step();
	} while (sim.events != events);
}

static void try_connected(enum listener listener, const uint8_t *data, size_t size)
{
	struct fi_info *info = host_info(MSG_HOST, FI_EP_MSG);
	struct connected side = { .listener = listener };
	struct fid_fabric *fabric = cluster.hosts[0].fabric;
	struct fi_eq_attr attr = { 0 };
	uint32_t stranger = SIM_RAW_ADDRESS;

	require(!fi_eq_open(fabric, &attr, &side.eq, NULL));
	if (listener == MSG_CONNECTS) {
		open_active(&side, info);
		require(!fi_connect(side.ep, &stranger, NULL, 0));
	} else {
		require(!fi_passive_ep(fabric, info, &side.passive, NULL));
		require(!fi_pep_bind(side.passive, &side.eq->fid, 0) && !fi_listen(side.passive));
		sim_raw_connect(MSG_HOST + 1);
	}
	settle(&side);
	sim_raw_write(data, size);
	settle(&side);
	sim_raw_close();
	settle(&side);
	require(side.verdicts == (side.ep != NULL) && !sim.channels);
	require(!side.ep || !fi_close(&side.ep->fid));
	require(!side.passive || !fi_close(&side.passive->fid));
	require(!fi_close(&side.eq->fid));
	fi_freeinfo(info);
}

static void try_connectionless(enum listener listener, const uint8_t *data, size_t size)
{
	struct job *first = listener == RDM_CONNECTS ? job_send(0, RAW_PEER, 0, 8, 0) : NULL;
	struct job *sent;

	if (!first)
		sim_raw_connect(1);
	cluster_settle();
	sim_raw_write(data, size);
	cluster_settle();
	sim_raw_close();
	cluster_settle();
	require((!first || first->done) && !sim.channels);
	host_open(1);
	sent = job_send(1, 0, 0, 8, FI_DELIVERY_COMPLETE);
	cluster_settle();
	require(sent->done && !sent->result.err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	enum listener listener;

	if (size < 2)
		return 0;
	listener = data[0] % LISTENERS;
	cluster_start(data[1], 1);
	if (data[1])
		sim.weather.piece = data[1];
	host_open(0);
	(listener <= RDM_CONNECTS ? try_connectionless : try_connected)(listener, data + 2,
									size - 2);
	cluster_stop();
	return 0;
}
