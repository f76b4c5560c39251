/*
 * The packet port: chooses PIO or SDMA for each packet, keeps jobs apart, and waits.
 *
 * The kernel's job key tells users apart, not jobs, so every packet also carries a hash of the
 * job's name. That guards against mix-ups such as a reused context, and not against an attacker.
 */
#include "opx/port.h"

#include <poll.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/log.h"
#include "opx/context.h"

/* With fewer bytes than this in a row, the system call costs more than the CPU's stores. */
#define SDMA_THRESHOLD ((size_t)16 * 1024)

/* A sleeping thread wakes this often, because a context that stops raises no interrupt. */
#define HEALTH_INTERVAL (500 * MILLISECOND)

#define CLOSE_TIMEOUT (200 * MILLISECOND)

struct opx_port {
	struct packet_port port;
	struct hfi_context context;
	struct worker *worker;
	struct watch watch;
	bool warned_of_job;
	/* Copies, so that the header queue's entries can go back at once. */
	struct {
		struct opx_address source;
		uint8_t header[PACKET_HEADER_SIZE];
	} lent[PACKET_BURST];
};

static struct opx_port *port_of(struct packet_port *port)
{
	return container_of(port, struct opx_port, port);
}

/*
 * How many of the next packets go by SDMA. PIO would overtake SDMA, so a peer that has packets in
 * the SDMA queue gets its next ones that way too.
 */
static size_t count_sdma_run(struct sdma *sdma, const struct outgoing_packet *packets, size_t count)
{
	size_t run = 0, bytes = 0;

	while (sdma->slots && run < count && packets[run].stable && packets[run].length)
		bytes += packets[run++].length;
	if (bytes >= SDMA_THRESHOLD ||
	    (run && sdma->in_flight && sdma_busy_with(sdma, packets->address)))
		return run;
	return 0;
}

/* Sends the first packet, or a run that starts with it. Returns how many it took. */
static size_t send_some(struct hfi_context *context, const struct outgoing_packet *packets,
			size_t count)
{
	size_t run = count_sdma_run(&context->sdma, packets, count);
	struct opx_head head;

	if (run) {
		ssize_t taken = sdma_send(context, packets, run);

		if (taken >= 0)
			return taken;
	}
	hfi_make_head(context, &head, packets);
	return pio_send(context, &head, packets);
}

static size_t port_send(struct packet_port *base, const struct outgoing_packet *packets,
			size_t count)
{
	struct hfi_context *context = &port_of(base)->context;
	size_t done = 0, taken = 1;

	if (unlikely(hfi_needs_recovery(context)))
		return 0;
	while (done < count && taken) {
		taken = send_some(context, packets + done, count - done);
		done += taken;
	}
	return done;
}

/* Logs the mismatch once, and returns the header to its sender as a refusal. */
static out_of_line void refuse_other_job(struct opx_port *port,
					 const struct incoming_packet *packet)
{
	struct hfi_context *context = &port->context;
	struct outgoing_packet reply = { .address = packet->address };
	struct opx_head head;

	if (!port->warned_of_job)
		log_warn(context->adapter.provider, FI_LOG_EP_DATA,
			 "the endpoint at LID %u, context %u belongs to another job; if it should "
			 "not, give both processes the same FI_OPX_UUID\n",
			 opx_address_lid(packet->address), opx_address_context(packet->address));
	port->warned_of_job = true;
	if (packet->refused || context->stopped)
		return;
	memcpy(reply.header, packet->header, PACKET_HEADER_SIZE);
	hfi_make_head(context, &head, &reply);
	head.header.origin |= htobe32(ORIGIN_REFUSAL);
	pio_send(context, &head, &reply);
}

/* Fills in `packet`, and tells whether it is one for the link. */
static bool admit(struct opx_port *port, const struct queue_entry *received, size_t slot,
		  struct incoming_packet *packet)
{
	const struct opx_header *header = received->header;
	uint32_t origin = be32toh(header->origin);
	size_t padding = origin >> ORIGIN_PADDING_SHIFT & ORIGIN_PADDING_MASK;

	if (unlikely(header->opcode != PACKET_OPCODE || padding > received->length))
		return false;
	port->lent[slot].source =
		opx_address(be16toh(header->source_lid), origin & ORIGIN_CONTEXT_MASK);
	memcpy(port->lent[slot].header, header->reliable, PACKET_HEADER_SIZE);
	*packet = (struct incoming_packet){
		.address = &port->lent[slot].source,
		.header = port->lent[slot].header,
		.payload = received->payload,
		.length = received->length - padding,
		.refused = origin & ORIGIN_REFUSAL,
	};
	if (likely(header->job == port->context.template.header.job))
		return true;
	refuse_other_job(port, packet);
	return packet->refused;
}

static int port_receive(struct packet_port *base, struct incoming_packet *packets, size_t count)
{
	struct opx_port *port = port_of(base);
	struct hfi_context *context = &port->context;
	size_t seen = 0, admitted = 0;

	assert(count <= PACKET_BURST);
	receive_queue_release(&context->queue);
	if (unlikely(hfi_needs_recovery(context))) {
		if (hfi_recover(context))
			return context->error;
		/* In the middle of a reset, our place in the queue may be wrong. */
		if (context->maybe_unfrozen)
			return 0;
	}
	for (; seen < count; seen++) {
		struct queue_entry received;
		enum entry_kind kind = receive_queue_take(&context->queue, &received);

		if (kind == ENTRY_NONE)
			break;
		if (kind == ENTRY_GOOD)
			admitted += admit(port, &received, admitted, &packets[admitted]);
	}
	if (seen)
		receive_queue_publish(&context->queue);
	return admitted;
}

/* The driver enables the interrupt when a poll finds the head register level with the tail. */
static bool port_arm(struct packet_port *base)
{
	struct opx_port *port = port_of(base);
	struct hfi_context *context = &port->context;
	struct pollfd device = { .fd = context->fd, .events = POLLIN };

	/* What is left in a lost context's queue would wake every sleeper for ever. */
	if (context->error) {
		worker_watch(port->worker, &port->watch, 0);
		return true;
	}
	return (context->stopped || !hfi_needs_recovery(context)) && poll(&device, 1, 0) == 0;
}

/* Waking is all that is needed: the link calls receive on every pass. */
static void device_ready(struct watch *watch, uint32_t events)
{
}

static int port_start(struct packet_port *base, struct worker *worker)
{
	struct opx_port *port = port_of(base);

	port->worker = worker;
	port->watch = (struct watch){ .fd = port->context.fd, .ready = device_ready };
	return worker_watch(worker, &port->watch, EPOLLIN);
}

static int port_print(struct packet_port *base, const void *address, char *text, size_t size)
{
	return opx_address_ops.print(FI_ADDR_OPX, address, text, size);
}

static void port_close(struct packet_port *base)
{
	struct opx_port *port = port_of(base);

	if (port->worker)
		worker_watch(port->worker, &port->watch, 0);
	hfi_close(&port->context);
	free(port);
}

static const struct packet_port_ops port_ops = {
	.start = port_start,
	.send = port_send,
	.receive = port_receive,
	.arm = port_arm,
	.print = port_print,
	.close = port_close,
};

/* One entry always stays empty, and the buffer that is being filled may have no room left. */
static size_t count_capacity(const struct hfi_context *context)
{
	const struct receive_queue *queue = &context->queue;

	return min_size(queue->queue_size / queue->entry_size - 1,
			(queue->buffer_count - 1) * (queue->buffer_size / context->mtu));
}

int opx_port_open(const struct adapter *adapter, const char *job, struct packet_port **result)
{
	struct opx_port *port = calloc(1, sizeof(*port));
	struct opx_address address;
	int error;

	if (!port)
		return -FI_ENOMEM;
	error = hfi_open(&port->context, adapter, hash_bytes(job, strlen(job)));
	if (error) {
		free(port);
		return error;
	}
	address = opx_address(adapter->lid, port->context.number);
	port->port = (struct packet_port){
		.ops = &port_ops,
		.kind = "opx",
		.address_size = sizeof(address),
		.mtu = port->context.mtu,
		.capacity = count_capacity(&port->context),
		.longest_sleep = HEALTH_INTERVAL,
		.close_timeout = CLOSE_TIMEOUT,
		.reads_later = port->context.sdma.slots != 0,
	};
	memcpy(port->port.address, &address, sizeof(address));
	*result = &port->port;
	return 0;
}
