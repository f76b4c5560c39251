/*
 * Times the first exchange between two endpoints: from the first send until its reply has come.
 *
 * usage: contact PROVIDER --listen --source ADDRESS
 *        contact PROVIDER ADDRESS
 * The second form is the client, which prints the seconds.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>

#define PORT "47594"
#define CHECK(call) check(call, #call)

static struct fid_ep *endpoint;
static struct fid_av *av;
static struct fid_cq *cq;

static void check(ssize_t result, const char *call)
{
	if (result < 0)
		errx(1, "%s: %s", call, fi_strerror((int)-result));
}

static struct fi_info *open_endpoint(const char *provider, const char *node, uint64_t flags)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;

	hints->caps = FI_MSG;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup(provider);
	CHECK(fi_getinfo(FI_VERSION(2, 6), node, PORT, flags, hints, &info));
	CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK(fi_domain(fabric, info, &domain, NULL));
	CHECK(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &av, NULL));
	CHECK(fi_cq_open(domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_CONTEXT }, &cq,
			 NULL));
	CHECK(fi_endpoint(domain, info, &endpoint, NULL));
	CHECK(fi_ep_bind(endpoint, &av->fid, 0));
	CHECK(fi_ep_bind(endpoint, &cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(endpoint));
	return info;
}

static void send_name(const char *name)
{
	ssize_t result;

	while ((result = fi_send(endpoint, name, FI_NAME_MAX, NULL, 0, NULL)) == -FI_EAGAIN)
		fi_cq_read(cq, NULL, 0);
	check(result, "fi_send");
}

static void await(const void *context)
{
	struct fi_cq_entry entry;
	ssize_t count;

	while ((count = fi_cq_read(cq, &entry, 1)) != 1 || entry.op_context != context)
		check(count == -FI_EAGAIN ? 0 : count, "fi_cq_read");
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

int main(int argc, char **argv)
{
	_Alignas(8) char ours[FI_NAME_MAX] = "", theirs[FI_NAME_MAX];
	struct fi_info *info;
	double start;

	if (argc != 3 && argc != 5)
		errx(1, "usage: contact PROVIDER [--listen --source] ADDRESS");
	info = open_endpoint(argv[1], argv[argc - 1], argc == 5 ? FI_SOURCE : 0);
	CHECK(fi_getname(&endpoint->fid, ours, &(size_t){ sizeof(ours) }));
	CHECK(fi_recv(endpoint, theirs, sizeof(theirs), NULL, FI_ADDR_UNSPEC, theirs));
	if (argc == 5)
		await(theirs);
	CHECK(fi_av_insert(av, argc == 5 ? theirs : info->dest_addr, 1, NULL, 0, NULL));
	start = now();
	send_name(ours);
	/* The server gets no second message, and so polls until it is killed. */
	await(theirs);
	printf("%.9f\n", now() - start);
	fflush(stdout);
	_Exit(0);
}
