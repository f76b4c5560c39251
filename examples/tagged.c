/*
 * Two processes exchange tagged messages and check every byte. Each sends its messages in one
 * order and posts its receives in the opposite one, so only the tags can pair them up.
 *
 *   cc tagged.c -o tagged $(pkg-config --cflags --libs libfabric)
 *   ./tagged [PROVIDER]
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#define MESSAGES 6 /* of 1 byte, 16 bytes and so on up to 1 MiB, or the provider's limit */
#define TIME_LIMIT 30

struct port {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	fi_addr_t peer;
	int completed;
};

#define CHECK(call) check(call, #call)

static long check(long result, const char *call)
{
	if (result < 0) {
		fprintf(stderr, "%s: %s\n", call, fi_strerror((int)-result));
		exit(1);
	}
	return result;
}

static void open_port(struct port *port, const char *provider)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct fi_info *hints = fi_allocinfo();

	CHECK(hints ? 0 : -FI_ENOMEM);
	hints->caps = FI_TAGGED;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = provider ? strdup(provider) : NULL;
	/* Ask for the oldest API that has what you use: older plug-ins can then serve too. */
	CHECK(fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &port->info));
	fi_freeinfo(hints);

	CHECK(fi_fabric(port->info->fabric_attr, &port->fabric, NULL));
	CHECK(fi_domain(port->fabric, port->info, &port->domain, NULL));
	CHECK(fi_av_open(port->domain, &av_attr, &port->av, NULL));
	CHECK(fi_cq_open(port->domain, &cq_attr, &port->cq, NULL));
	CHECK(fi_endpoint(port->domain, port->info, &port->ep, NULL));
	CHECK(fi_ep_bind(port->ep, &port->av->fid, 0));
	CHECK(fi_ep_bind(port->ep, &port->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(port->ep));
}

static void close_port(struct port *port)
{
	CHECK(fi_close(&port->ep->fid));
	CHECK(fi_close(&port->cq->fid));
	CHECK(fi_close(&port->av->fid));
	CHECK(fi_close(&port->domain->fid));
	CHECK(fi_close(&port->fabric->fid));
	fi_freeinfo(port->info);
}

/* Reading the completion queue is also what moves the data. */
static void progress(struct port *port)
{
	struct fi_cq_err_entry failure = { 0 };
	struct fi_cq_tagged_entry entry;
	ssize_t result = fi_cq_read(port->cq, &entry, 1);

	if (result == -FI_EAVAIL && fi_cq_readerr(port->cq, &failure, 0) == 1)
		result = -failure.err;
	if (result == -FI_EAGAIN)
		sched_yield();
	else
		port->completed += (int)check(result, "fi_cq_read");
}

/* Swaps a few bytes with the other process outside the fabric, as a job launcher would. */
static void swap(struct port *port, int side_channel, void *bytes, size_t size)
{
	ssize_t received;

	CHECK(send(side_channel, bytes, size, MSG_NOSIGNAL) < 0 ? -errno : 0);
	while ((received = recv(side_channel, bytes, size, MSG_DONTWAIT)) < 0 && errno == EAGAIN)
		progress(port);
	check(received > 0 ? 0 : -FI_ECONNRESET, "the other process");
}

static size_t size_of(const struct port *port, int tag)
{
	size_t size = (size_t)1 << 4 * tag, limit = port->info->ep_attr->max_msg_size;

	return size < limit ? size : limit;
}

static char byte_at(size_t offset, int tag, int sender)
{
	return (char)(1 + offset % 251 + (size_t)(2 * tag + sender));
}

static void exchange(struct port *port, int me)
{
	char *out[MESSAGES], *in[MESSAGES];
	ssize_t result;

	for (int tag = MESSAGES - 1; tag >= 0; tag--) {
		in[tag] = calloc(1, size_of(port, tag));
		out[tag] = malloc(size_of(port, tag));
		CHECK(in[tag] && out[tag] ? 0 : -FI_ENOMEM);
		CHECK(fi_trecv(port->ep, in[tag], size_of(port, tag), NULL, FI_ADDR_UNSPEC, tag, 0,
			       NULL));
	}
	for (int tag = 0; tag < MESSAGES; tag++) {
		for (size_t i = 0; i < size_of(port, tag); i++)
			out[tag][i] = byte_at(i, tag, me);
		while ((result = fi_tsend(port->ep, out[tag], size_of(port, tag), NULL, port->peer,
					  tag, NULL)) == -FI_EAGAIN)
			progress(port);
		check(result, "fi_tsend");
	}
	while (port->completed < 2 * MESSAGES)
		progress(port);
	for (int tag = 0; tag < MESSAGES; tag++) {
		for (size_t i = 0; i < size_of(port, tag); i++)
			check(in[tag][i] == byte_at(i, tag, !me) ? 0 : -FI_ECRC, "a received byte");
		free(in[tag]);
		free(out[tag]);
	}
}

int main(int argc, char **argv)
{
	char address[256] = "";
	size_t length = sizeof(address);
	int sockets[2], status = 0, me;
	struct port port = { 0 };
	pid_t child;

	CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) ? -errno : 0);
	child = fork();
	CHECK(child < 0 ? -errno : 0);
	me = child == 0;
	close(sockets[!me]);
	alarm(TIME_LIMIT);

	open_port(&port, argc > 1 ? argv[1] : NULL);
	CHECK(fi_getname(&port.ep->fid, address, &length));
	swap(&port, sockets[me], address, sizeof(address));
	CHECK(fi_av_insert(port.av, address, 1, &port.peer, 0, NULL) == 1 ? 0 : -FI_EINVAL);
	exchange(&port, me);
	swap(&port, sockets[me], address, 1); /* neither closes while the other still needs it */

	if (child && waitpid(child, &status, 0) == child && status == 0)
		printf("%s %u.%u: exchanged %d messages each way\n",
		       port.info->fabric_attr->prov_name,
		       FI_MAJOR(port.info->fabric_attr->prov_version),
		       FI_MINOR(port.info->fabric_attr->prov_version), MESSAGES);
	close_port(&port);
	return status != 0;
}
