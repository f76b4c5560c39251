/* Endpoints and queues: formats, options, aliases, shared and scalable contexts, and bad arguments.
 */
#include "fixture.h"

TEST(cq_formats, ALL)
{
	for (enum fi_cq_format format = FI_CQ_FORMAT_CONTEXT; format <= FI_CQ_FORMAT_TAGGED;
	     format++) {
		struct pair p = PAIR(.format = format);
		uint64_t data = p.a->info->domain_attr->cq_data_size ? 42 : 0, tag = last_tag(p.a);
		struct operation *sends[20], *receives[COUNT(sends)];

		trying("format %d", format);
		for (size_t i = 0; i < COUNT(sends); i++)
			receives[i] = RECV(p.b, .len = 100, .tag = tag);
		for (size_t i = 0; i < COUNT(sends); i++)
			sends[i] = SEND(p.a, .len = i, .tag = tag, .data = data);
		for (size_t i = 0; i < COUNT(sends); i++)
			DELIVERED(sends[i], receives[i]);
	}
}

/* A queue of four, for both directions, that is progressed but not read until 300 entries wait. */
MANUAL_TEST(cq_never_overruns, RDM)
{
	struct fi_cq_attr attr = { .size = 4, .format = FI_CQ_FORMAT_TAGGED };
	struct operation *sends[150], *receives[COUNT(sends)], *last;
	struct node *a = DOMAIN(0);

	OK(fi_cq_open(a->domain, &attr, &a->rx_cq, NULL));
	own(a, &(a->tx_cq = a->rx_cq)->fid);
	create_endpoint(a, a->info);
	enable(a);
	insert(a, &a->name);
	for (size_t i = 0; i < COUNT(sends); i++) {
		receives[i] = RECV(a, .len = 8);
		sends[i] = SEND(a, .len = 8);
	}
	a->paused = true;
	last = receives[COUNT(sends) - 1];
	AWAIT((fi_cq_read(a->rx_cq, NULL, 0),
	       holds(last->buf, 8, sends[COUNT(sends) - 1]->transfer.seed)));
	a->paused = false;
	for (size_t i = 0; i < COUNT(sends); i++)
		DELIVERED(sends[i], receives[i]);
}

MANUAL_TEST(cq_error_entries, FRAMED)
{
	struct node *a = NODE(0);
	struct operation *receive = RECV(a, .len = 8);
	struct fi_cq_err_entry error = { 0 };
	struct fi_cq_tagged_entry entry;
	char text[200];

	a->paused = true;
	EQUAL(fi_cq_readerr(a->rx_cq, &error, 0), -FI_EAGAIN);
	OK(fi_cancel(&a->ep->fid, receive));
	AWAIT(fi_cq_read(a->rx_cq, &entry, 1) == -FI_EAVAIL);
	EQUAL(fi_cq_read(a->rx_cq, &entry, 1), -FI_EAVAIL);
	EQUAL(fi_cq_readerr(a->rx_cq, &error, 0), 1);
	CHECK(error.op_context == receive && error.err == FI_ECANCELED);
	CHECK(*fi_cq_strerror(a->rx_cq, error.prov_errno, error.err_data, text, sizeof(text)));
	CHECK(*fi_cq_strerror(a->rx_cq, error.prov_errno, error.err_data, NULL, 0));
	EQUAL(fi_cq_read(a->rx_cq, &entry, 1), -FI_EAGAIN);
}

/* Older programs have a shorter error entry: no src_addr before 1.20, no err_data_size before 1.5.
 */
MANUAL_TEST(cq_error_entries_of_older_versions, RDM)
{
	for (int old = 0; old < 2; old++) {
		struct node *a =
			NODE(.version = FI_VERSION(1, old ? 4 : 19), .mr_mode = old ? 2 : 0);
		size_t size = old ? offsetof(struct fi_cq_err_entry, err_data_size)
				  : offsetof(struct fi_cq_err_entry, src_addr);
		struct fi_cq_err_entry *error = memset(guarded(size), 0, size);

		a->paused = true;
		OK(fi_cancel(&a->ep->fid, RECV(a, .len = 8)));
		AWAIT(fi_cq_readerr(a->rx_cq, error, 0) == 1);
		CHECK(error->err == FI_ECANCELED && untouched((char *)error + size, GUARD));
	}
}

TEST(cq_shared_by_endpoints, ADDRESSED)
{
	struct node *a = NODE(0), *b = NODE(0);
	struct fid_ep *second = create_endpoint(b, b->info);
	struct operation *receive;
	struct name name;

	OK(fi_enable(second));
	name = name_of(&second->fid);
	insert(a, &b->name);
	receive = RECV(b, .len = 8, .ep = second);
	EXCHANGE(a, b, .len = 8);
	DELIVERED(SEND(a, .len = 8, .peer = insert(a, &name)), receive);
	close_owned(b, &second->fid);
	EXCHANGE(a, b, .len = 8);
}

TEST(eq_user_events, ALL)
{
	struct node *a = DOMAIN(0);
	struct fi_eq_err_entry error = { 0 };
	struct fi_eq_entry entry = { 0 };
	uint32_t event;

	for (entry.data = 0; entry.data < 100; entry.data++)
		EQUAL(fi_eq_write(a->eq, FI_NOTIFY, &entry, sizeof(entry), 0), sizeof(entry));
	for (uint64_t i = 0; i < 200; i++) {
		EQUAL(fi_eq_read(a->eq, &event, &entry, sizeof(entry), i % 2 ? 0 : FI_PEEK),
		      sizeof(entry));
		CHECK(event == FI_NOTIFY && entry.data == i / 2);
	}
	EQUAL(fi_eq_read(a->eq, &event, &entry, sizeof(entry), 0), -FI_EAGAIN);
	EQUAL(fi_eq_readerr(a->eq, &error, 0), -FI_EAGAIN);
}

static size_t size_option(struct node *node, int name)
{
	size_t value = 0, len = sizeof(value);

	trying("option %d", name);
	OK(fi_getopt(&node->ep->fid, FI_OPT_ENDPOINT, name, &value, &len));
	EQUAL(len, sizeof(value));
	return value;
}

TEST(endpoint_options, FRAMED)
{
	struct node *a = DOMAIN(.caps = FI_TAGGED | FI_RMA | FI_ATOMIC | FI_MULTI_RECV);
	struct fid *ep = &create_endpoint(a, a->info)->fid;
	size_t value = 100, len = sizeof(value);

	for (int name = FI_OPT_MAX_MSG_SIZE; name <= FI_OPT_INJECT_ATOMIC_SIZE; name++) {
		size_t most = name < FI_OPT_INJECT_MSG_SIZE ? a->info->ep_attr->max_msg_size
							    : a->info->tx_attr->inject_size;
		size_t excess = most + 1;

		CHECK(size_option(a, name) > 0 && size_option(a, name) <= most);
		CHECK(!excess || fi_setopt(ep, FI_OPT_ENDPOINT, name, &excess, len) == -FI_EINVAL);
		OK(fi_setopt(ep, FI_OPT_ENDPOINT, name, &value, len));
		EQUAL(size_option(a, name), value);
	}
	OK(fi_setopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, len));
	EQUAL(size_option(a, FI_OPT_MIN_MULTI_RECV), value);
	EQUAL(fi_getopt(ep, FI_OPT_ENDPOINT, 12345, &value, &len), -FI_ENOPROTOOPT);
	EQUAL(fi_setopt(ep, 12345, FI_OPT_MIN_MULTI_RECV, &value, len), -FI_ENOPROTOOPT);
	len = 1;
	AMONG(fi_getopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, &len), -FI_ETOOSMALL,
	      -FI_EINVAL);
}

TEST(endpoint_limits_ignore_an_edited_entry, ALL)
{
	struct node *a = DOMAIN(0);
	size_t inject_size = a->info->tx_attr->inject_size, most = a->info->ep_attr->max_msg_size;
	struct fid *ep;

	a->info->tx_attr->inject_size = a->info->ep_attr->max_msg_size = SIZE_MAX;
	ep = &create_endpoint(a, a->info)->fid;
	for (int name = FI_OPT_MAX_MSG_SIZE; name <= FI_OPT_INJECT_ATOMIC_SIZE; name++) {
		size_t limit = name < FI_OPT_INJECT_MSG_SIZE ? most : inject_size,
		       excess = limit + 1;

		EQUAL(size_option(a, name), limit);
		if (excess)
			EQUAL(fi_setopt(ep, FI_OPT_ENDPOINT, name, &excess, sizeof(excess)),
			      -FI_EINVAL);
		OK(fi_setopt(ep, FI_OPT_ENDPOINT, name, &limit, sizeof(limit)));
	}
}

TEST(endpoint_default_flags, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_TAGGED, .bind_flags = FI_SELECTIVE_COMPLETION,
			     .rx_flags = FI_COMPLETION);
	uint64_t flags = FI_TRANSMIT | FI_COMPLETION;

	OK(fi_control(&p.a->ep->fid, FI_SETOPSFLAG, &flags));
	flags = FI_TRANSMIT;
	OK(fi_control(&p.a->ep->fid, FI_GETOPSFLAG, &flags));
	EQUAL(flags & ~FI_TRANSMIT, FI_COMPLETION);
	EXCHANGE(p.a, p.b, .len = 8);
	flags = FI_TRANSMIT | FI_RECV;
	EQUAL(fi_control(&p.a->ep->fid, FI_GETOPSFLAG, &flags), -FI_EINVAL);
}

TEST(endpoint_alias, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_TAGGED, .bind_flags = FI_SELECTIVE_COMPLETION,
			     .rx_flags = FI_COMPLETION);
	struct operation *receive = RECV(p.b, .len = 8), *quiet;
	struct fid_ep *alias = NULL;

	EQUAL(fi_ep_alias(p.a->ep, &alias, FI_TRANSMIT | FI_RECV), -FI_EINVAL);
	OK(fi_ep_alias(p.a->ep, &alias, FI_TRANSMIT | FI_COMPLETION));
	own(p.a, &alias->fid);
	quiet = SEND(p.a, .len = 8);
	EXCHANGE(p.a, p.b, .len = 8, .ep = alias);
	BROUGHT(receive, 8, quiet->transfer.seed);
	CHECK(!quiet->done);
	EQUAL(fi_close(&p.a->ep->fid), -FI_EBUSY);
}

TEST(endpoint_one_direction_only, RDM)
{
	struct node *nodes[] = { DOMAIN(.caps = FI_SEND), DOMAIN(.caps = FI_RECV) };

	for (int i = 0; i < 2; i++) {
		struct node *n = nodes[i];

		OK(fi_endpoint(n->domain, n->info, &n->ep, NULL));
		own(n, &n->ep->fid);
		OK(fi_ep_bind(n->ep, &n->av->fid, 0));
		OK(fi_ep_bind(n->ep, i ? &n->rx_cq->fid : &n->tx_cq->fid,
			      i ? FI_RECV : FI_TRANSMIT));
		enable(n);
	}
	insert(nodes[0], &nodes[1]->name);
	EXCHANGE(nodes[0], nodes[1], .len = 100000);
}

TEST(endpoint_shared_contexts, RDM)
{
	struct node *a = NODE(.caps = FI_TAGGED), *b = DOMAIN(.caps = FI_TAGGED);
	struct fid_ep *receives, *eps[2];
	struct fid_stx *transmits;

	b->info->ep_attr->tx_ctx_cnt = b->info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	OK(fi_stx_context(b->domain, b->info->tx_attr, &transmits, NULL));
	own(b, &transmits->fid);
	OK(fi_srx_context(b->domain, b->info->rx_attr, &receives, NULL));
	own(b, &receives->fid);
	insert(b, &a->name);
	for (size_t i = 0; i < COUNT(eps); i++) {
		b->ep = eps[i] = create_endpoint(b, b->info);
		OK(fi_ep_bind(eps[i], &transmits->fid, 0));
		OK(fi_ep_bind(eps[i], &receives->fid, 0));
		enable(b);
		insert(a, &b->name);
	}
	for (size_t i = 0, len = 8; i < 8; i++, len *= 4) {
		struct operation *send = SEND(a, .len = len, .tag = i / 2 % 2, .peer = i % 2);

		idle(i < 4 ? 0 : 1);
		DELIVERED(send, RECV(b, .len = len, .tag = i / 2 % 2, .ep = receives));
		EXCHANGE(b, a, .len = len, .ep = eps[i % 2]);
	}
	EQUAL(fi_close(&receives->fid), -FI_EBUSY);
}

#define CONTEXTS 3

static struct node *open_scalable(struct fid_ep **transmits, struct fid_ep **receives)
{
	struct node *node = DOMAIN(.caps = FI_NAMED_RX_CTX | FI_RMA, .mr_mode = FI_MR_ALLOCATED);

	create_scalable(node, CONTEXTS);
	for (int i = 0; i < CONTEXTS; i++) {
		OK(fi_tx_context(node->ep, i, NULL, &transmits[i], NULL));
		OK(fi_rx_context(node->ep, i, NULL, &receives[i], NULL));
		own(node, &transmits[i]->fid);
		own(node, &receives[i]->fid);
		OK(fi_ep_bind(transmits[i], &node->tx_cq->fid, FI_TRANSMIT));
		OK(fi_ep_bind(receives[i], &node->rx_cq->fid, FI_RECV));
		OK(fi_enable(transmits[i]));
		OK(fi_enable(receives[i]));
	}
	enable(node);
	return node;
}

TEST(endpoint_scalable, RDM)
{
	struct fid_ep *tx[2][CONTEXTS], *rx[2][CONTEXTS], *extra;
	struct node *a = open_scalable(tx[0], rx[0]), *b = open_scalable(tx[1], rx[1]);
	struct region *region = expose(b, 8, FI_REMOTE_READ);
	fi_addr_t to_b = insert(a, &b->name);
	struct operation *receives[CONTEXTS];

	fill(region->buf, 8, 1);
	for (size_t from = 0, len = 8; from < CONTEXTS; from++, len *= 100) {
		for (int to = 0; to < CONTEXTS; to++)
			receives[to] = RECV(b, .len = len, .ep = rx[1][to]);
		for (int to = CONTEXTS; to-- > 0;) {
			fi_addr_t peer = fi_rx_addr(to_b, to, CONTEXT_BITS);

			trying("context %zu to context %d", from, to);
			DELIVERED(SEND(a, .len = len, .ep = tx[0][from], .peer = peer),
				  receives[to]);
			BROUGHT(READ(a, .len = 8, .region = region, .ep = tx[0][from],
				     .peer = peer),
				8, 1);
		}
	}
	EQUAL(fi_tx_context(a->ep, CONTEXTS, NULL, &extra, NULL), -FI_EINVAL);
	EQUAL(fi_close(&a->ep->fid), -FI_EBUSY);
}

TEST(misuse_enable_without_resources, ADDRESSED)
{
	struct node *a = DOMAIN(0), *stranger = DOMAIN(0);

	OK(fi_endpoint(a->domain, a->info, &a->ep, NULL));
	own(a, &a->ep->fid);
	AMONG(fi_enable(a->ep), -FI_ENOCQ, -FI_ENOAV);
	AMONG(fi_ep_bind(a->ep, &stranger->av->fid, 0), -FI_EINVAL, -FI_EDOMAIN);
	AMONG(fi_ep_bind(a->ep, &a->tx_cq->fid, FI_TRANSMIT | FI_PEEK), -FI_EBADFLAGS, -FI_EINVAL);
	EQUAL(fi_ep_bind(a->ep, &a->domain->fid, 0), -FI_EINVAL);
	OK(fi_ep_bind(a->ep, &a->av->fid, 0));
	EQUAL(fi_enable(a->ep), -FI_ENOCQ);
	OK(fi_ep_bind(a->ep, &a->tx_cq->fid, FI_TRANSMIT | FI_RECV));
	EQUAL(fi_ep_bind(a->ep, &a->rx_cq->fid, FI_RECV), -FI_EINVAL);
	EQUAL(TRY(a, FI_RECV, .len = 8), -FI_EOPBADSTATE);
	EQUAL(TRY(a, FI_SEND, .len = 8), -FI_EOPBADSTATE);
	enable(a);
	AMONG(fi_ep_bind(a->ep, &open_counter(a)->fid, FI_SEND), -FI_EOPBADSTATE, -FI_EINVAL);
	insert(a, &a->name);
	EXCHANGE(a, a, .len = 8);
}

TEST(misuse_close_while_in_use, ALL)
{
	struct pair p = PAIR(.counters = true);
	struct fid *busy[] = { &p.a->fabric->fid, &p.a->domain->fid, &p.a->tx_cq->fid,
			       &p.a->counters[SENDS]->fid,
			       p.a->av ? &p.a->av->fid : &p.a->eq->fid };

	for (size_t i = 0; i < COUNT(busy); i++) {
		trying("class %zu", busy[i]->fclass);
		EQUAL(fi_close(busy[i]), -FI_EBUSY);
	}
	EXCHANGE(p.a, p.b, .len = 8);
}

TEST(misuse_transfer_arguments, ALL)
{
	struct pair p = PAIR(0);
	const struct fi_info *info = p.a->info;
	struct iovec *many =
		allocate((info->tx_attr->iov_limit + info->rx_attr->iov_limit) * sizeof(*many));
	size_t most = info->ep_attr->max_msg_size;
	char byte = 0;

	AMONG(TRY(p.a, FI_SEND, .len = info->tx_attr->inject_size + 1, .form = INJECT), -FI_EINVAL,
	      -FI_EMSGSIZE);
	AMONG(TRY(p.a, FI_SEND, .len = info->tx_attr->inject_size + 1, .flags = FI_INJECT),
	      -FI_EINVAL, -FI_EMSGSIZE);
	if (most < SIZE_MAX)
		AMONG(fi_send(p.a->ep, &byte, most + 1, NULL, 0, NULL), -FI_EINVAL, -FI_EMSGSIZE);
	EQUAL(fi_sendv(p.a->ep, many, NULL, info->tx_attr->iov_limit + 1, 0, NULL), -FI_EINVAL);
	EQUAL(fi_recvv(p.a->ep, many, NULL, info->rx_attr->iov_limit + 1, 0, NULL), -FI_EINVAL);
	for (fi_addr_t peer = 1; p.a->av && peer; peer = peer == 1 ? FI_ADDR_NOTAVAIL : 0)
		AMONG(TRY(p.a, FI_SEND, .len = 8, .peer = peer), -FI_EINVAL, -FI_EADDRNOTAVAIL);
	if (last_tag(p.a))
		EQUAL(TRY(p.a, FI_RECV, .len = 8, .tag = 1, .flags = FI_CLAIM), -FI_EINVAL);
	EXCHANGE(p.a, p.b, .len = 8);
}

TEST(misuse_null_sends_and_vectors, ALL)
{
	struct pair p = PAIR(0);

	EXCHANGE(p.a, p.b, .len = 8);
	EQUAL(fi_send(p.a->ep, NULL, 8, NULL, 0, NULL), -FI_EINVAL);
	EQUAL(fi_inject(p.a->ep, NULL, 8, 0), -FI_EINVAL);
	EQUAL(fi_sendv(p.a->ep, NULL, NULL, 1, 0, NULL), -FI_EINVAL);
	EQUAL(fi_recvv(p.b->ep, NULL, NULL, 1, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
	EXCHANGE(p.a, p.b, .len = 8);
}

TEST(misuse_null_buffers, RELIABLE)
{
	struct pair p = PAIR(0);
	/* On a bare queue pair, truncation ends the connection. */
	size_t most = on_bare_queue_pair() ? 0 : 8;

	EQUAL(fi_send(p.a->ep, NULL, 8, NULL, 0, NULL), -FI_EINVAL);
	for (size_t len = 0; len <= most; len += 8) {
		struct operation *receive = new_operation(p.b);

		OK(fi_recv(p.b->ep, NULL, 64, NULL, FI_ADDR_UNSPEC, receive));
		DONE(SEND(p.a, .len = len));
		EQUAL(outcome(receive), len ? FI_ETRUNC : 0);
		EQUAL(receive->entry.len, 0);
		EQUAL(receive->entry.olen, len);
	}
}

TEST(misuse_object_attributes, ALL)
{
	struct node *a = DOMAIN(0);
	struct fi_cq_attr format = { .format = (enum fi_cq_format)99 },
			  wait = { .wait_obj = (enum fi_wait_obj)99 };
	struct fi_cntr_attr events = { .events = (enum fi_cntr_events)99 };
	struct fi_av_attr av_type = { .type = (enum fi_av_type)99 };
	struct iovec *many = allocate((a->info->domain_attr->mr_iov_limit + 1) * sizeof(*many));
	void *object;

	AMONG(fi_cq_open(a->domain, &format, (struct fid_cq **)&object, NULL), -FI_EINVAL,
	      -FI_ENOSYS);
	AMONG(fi_cq_open(a->domain, &wait, (struct fid_cq **)&object, NULL), -FI_EINVAL,
	      -FI_ENOSYS);
	AMONG(fi_cntr_open(a->domain, &events, (struct fid_cntr **)&object, NULL), -FI_EINVAL,
	      -FI_ENOSYS);
	AMONG(fi_av_open(a->domain, &av_type, (struct fid_av **)&object, NULL), -FI_EINVAL,
	      -FI_ENOSYS);
	EQUAL(fi_endpoint(a->domain, NULL, (struct fid_ep **)&object, NULL), -FI_EINVAL);
	EQUAL(fi_domain(a->fabric, NULL, (struct fid_domain **)&object, NULL), -FI_EINVAL);
	EQUAL(fi_mr_regv(a->domain, many, a->info->domain_attr->mr_iov_limit + 1, FI_SEND, 0, 0, 0,
			 (struct fid_mr **)&object, NULL),
	      -FI_EINVAL);
	EQUAL(fi_control(&a->domain->fid, 12345, NULL), -FI_ENOSYS);
	EQUAL(fi_open_ops(&a->domain->fid, "absent", 0, &object, NULL), -FI_ENOSYS);
}
