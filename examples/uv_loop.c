/*
 * Drives a completion queue from a libuv loop, which sleeps whenever there is nothing to do.
 *
 * usage: uv_loop [PROVIDER [NODE]]
 *
 * Two endpoints share one queue. A timer sends a number from the first, and the second sends it
 * back. The queue's descriptor promises a wake-up only after fi_trywait has succeeded, so a prepare
 * handle, which libuv calls just before it sleeps, reads completions until that is so.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <uv.h>

#define ROUNDS 5
#define INTERVAL_MS 20

struct side {
	struct fid_ep *ep;
	fi_addr_t address;
	int number; /* the receive buffer */
};

static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cq;
static struct side client, server;
static int answers;

static void check(ssize_t status, const char *what)
{
	if (status < 0) {
		fprintf(stderr, "uv_loop: %s: %s\n", what, fi_strerror((int)-status));
		exit(EXIT_FAILURE);
	}
}

static void post_receive(struct side *side)
{
	check(fi_recv(side->ep, &side->number, sizeof(side->number), NULL, FI_ADDR_UNSPEC, side),
	      "fi_recv");
}

/* Reading no entries makes progress, which is what frees the room that a send may lack. */
static void send_number(struct side *from, const struct side *to, int number)
{
	ssize_t status;

	while ((status = fi_inject(from->ep, &number, sizeof(number), to->address)) == -FI_EAGAIN)
		fi_cq_read(cq, NULL, 0);
	check(status, "fi_inject");
}

static void on_message(struct side *side)
{
	if (side == &server) {
		send_number(&server, &client, server.number);
	} else {
		printf("%d came back\n", client.number);
		if (++answers == ROUNDS)
			uv_stop(uv_default_loop());
	}
	post_receive(side);
}

static void read_completions(void)
{
	struct fi_cq_err_entry error = { 0 };
	struct fi_cq_entry entry;
	ssize_t status;

	while ((status = fi_cq_read(cq, &entry, 1)) == 1)
		on_message(entry.op_context);
	if (status == -FI_EAVAIL && fi_cq_readerr(cq, &error, 0) == 1)
		status = -error.err;
	if (status != -FI_EAGAIN)
		check(status, "completion");
}

static void before_sleep(uv_prepare_t *handle)
{
	struct fid *queue = &cq->fid;
	int status;

	while ((status = fi_trywait(fabric, &queue, 1)) == -FI_EAGAIN)
		read_completions();
	check(status, "fi_trywait");
}

static void on_readable(uv_poll_t *handle, int status, int events)
{
	check(status, "poll");
	read_completions();
}

static void on_tick(uv_timer_t *timer)
{
	static int sent;

	send_number(&client, &server, ++sent);
	if (sent == ROUNDS)
		uv_timer_stop(timer);
}

static void open_side(struct side *side, struct fi_info *info)
{
	_Alignas(8) char name[FI_NAME_MAX];
	char *text = name;
	size_t len = sizeof(name);

	check(fi_endpoint(domain, info, &side->ep, NULL), "fi_endpoint");
	check(fi_ep_bind(side->ep, &av->fid, 0), "binding the address vector");
	check(fi_ep_bind(side->ep, &cq->fid, FI_TRANSMIT | FI_RECV), "binding the queue");
	check(fi_enable(side->ep), "fi_enable");
	check(fi_getname(&side->ep->fid, name, &len), "fi_getname");
	if (fi_av_insert(av, info->addr_format == FI_ADDR_STR ? (void *)&text : name, 1,
			 &side->address, 0, NULL) != 1)
		check(-FI_EINVAL, "fi_av_insert");
	post_receive(side);
}

static void open_fabric(const char *provider, const char *node)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_FD };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct fi_info *hints = fi_allocinfo(), *info;

	if (!hints)
		check(-FI_ENOMEM, "fi_allocinfo");
	hints->caps = FI_MSG;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup(provider);
	check(fi_getinfo(FI_VERSION(2, 0), node, NULL, node ? FI_SOURCE : 0, hints, &info),
	      "fi_getinfo");
	check(fi_fabric(info->fabric_attr, &fabric, NULL), "fi_fabric");
	check(fi_domain(fabric, info, &domain, NULL), "fi_domain");
	check(fi_av_open(domain, &av_attr, &av, NULL), "fi_av_open");
	check(fi_cq_open(domain, &cq_attr, &cq, NULL), "fi_cq_open");
	open_side(&client, info);
	open_side(&server, info);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

static void close_handle(uv_handle_t *handle, void *unused)
{
	uv_close(handle, NULL);
}

int main(int argc, char **argv)
{
	uv_loop_t *loop = uv_default_loop();
	uv_prepare_t prepare;
	uv_timer_t timer;
	uv_poll_t poll;
	int fd;

	open_fabric(argc > 1 ? argv[1] : "shm", argc > 2 ? argv[2] : NULL);
	check(fi_control(&cq->fid, FI_GETWAIT, &fd), "getting the descriptor");
	check(uv_poll_init(loop, &poll, fd), "uv_poll_init");
	uv_poll_start(&poll, UV_READABLE, on_readable);
	uv_prepare_init(loop, &prepare);
	uv_prepare_start(&prepare, before_sleep);
	uv_timer_init(loop, &timer);
	uv_timer_start(&timer, on_tick, INTERVAL_MS, INTERVAL_MS);
	uv_run(loop, UV_RUN_DEFAULT);

	/* The loop must let go of the descriptor before the queue closes it. */
	uv_walk(loop, close_handle, NULL);
	uv_run(loop, UV_RUN_DEFAULT);
	uv_loop_close(loop);
	check(fi_close(&client.ep->fid), "closing the client");
	check(fi_close(&server.ep->fid), "closing the server");
	check(fi_close(&cq->fid), "closing the queue");
	check(fi_close(&av->fid), "closing the address vector");
	check(fi_close(&domain->fid), "closing the domain");
	check(fi_close(&fabric->fid), "closing the fabric");
	return EXIT_SUCCESS;
}
