/* Opens, connects, progresses and closes the fixture's nodes. */
#include "device_memory.h"

#define MAX_NODES 512
#define MR_MODES (FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT)

static _Thread_local struct node *nodes[MAX_NODES];
static _Thread_local size_t node_count;

struct fi_info *make_hints(const struct options *options)
{
	struct fi_info *hints = fi_allocinfo();

	CHECK(hints);
	hints->caps = FI_MSG | options->caps;
	hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
	hints->ep_attr->type = config.type;
	hints->fabric_attr->prov_name = strdup(config.provider);
	hints->domain_attr->name = config.domain ? strdup(config.domain) : NULL;
	hints->domain_attr->mr_mode = options->mr_mode ? options->mr_mode : (int)MR_MODES;
	hints->domain_attr->threading = options->threading ? options->threading : FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = options->progress ? options->progress : config.progress;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = options->order;
	hints->tx_attr->op_flags = options->tx_flags;
	hints->rx_attr->op_flags = options->rx_flags;
	return hints;
}

int query(uint32_t version, const struct fi_info *hints, struct fi_info **info)
{
	return fi_getinfo(version, config.node, NULL, config.node ? FI_SOURCE : 0, hints, info);
}

static int query_options(const struct options *options, uint64_t more, struct fi_info **info)
{
	uint32_t version = options->version ? options->version : API_VERSION;
	struct fi_info *hints = make_hints(options);
	int status;

	hints->caps |= more;
	if (options->node || options->service)
		status = fi_getinfo(version, options->node ? options->node : config.node,
				    options->service, FI_SOURCE, hints, info);
	else
		status = query(version, hints, info);
	fi_freeinfo(hints);
	return status;
}

static void *duplicate(const void *data, size_t len)
{
	void *copy = malloc(len);

	CHECK(copy);
	return memcpy(copy, data, len);
}

/* A provider that is missing altogether is a failure, or a broken build would skip everything. */
static struct fi_info *choose_info(const struct options *options)
{
	struct fi_info *info;
	int status = query_options(options, FI_TAGGED, &info);

	if (status == -FI_ENODATA)
		status = query_options(options, 0, &info);
	if (status == -FI_ENODATA) {
		char caps[256];

		OK(query_options(&(struct options){ 0 }, 0, &info));
		fi_tostr_r(caps, sizeof(caps), &options->caps, FI_TYPE_CAPS);
		skip("not offered: caps [%s], order %#llx, progress %d, threading %d, mr_mode %#x",
		     caps, (unsigned long long)options->order, options->progress,
		     options->threading, options->mr_mode);
	}
	OK(status);
	info->domain_attr->mr_mode |= options->mr_mode;
	if (options->at) {
		free(info->src_addr);
		info->src_addr = duplicate(options->at->bytes, options->at->len);
		info->src_addrlen = options->at->len;
	}
	if (options->auth_key) {
		info->ep_attr->auth_key_size = strlen(options->auth_key);
		info->ep_attr->auth_key = duplicate(options->auth_key, strlen(options->auth_key));
	}
	return info;
}

void own(struct node *node, struct fid *fid)
{
	node->owned = realloc(node->owned, (node->owned_count + 1) * sizeof(struct fid *));
	CHECK(node->owned);
	node->owned[node->owned_count++] = fid;
}

int try_close(struct node *node, struct fid *fid)
{
	size_t i = 0;
	int status;

	while (i < node->owned_count && node->owned[i] != fid)
		i++;
	status = fi_close(fid);
	AMONG(status, 0, -FI_EBUSY);
	if (!status && i < node->owned_count)
		node->owned[i] = NULL;
	return status;
}

void close_owned(struct node *node, struct fid *fid)
{
	OK(try_close(node, fid));
}

void adopt(struct node *node)
{
	CHECK(node_count < MAX_NODES);
	nodes[node_count++] = node;
}

struct fid_cq *open_cq(struct node *node)
{
	struct fi_cq_attr attr = { .format = node->options.format, .wait_obj = node->options.wait };
	struct fid_cq *cq;

	if (!attr.format)
		attr.format = FI_CQ_FORMAT_TAGGED;
	OK(fi_cq_open(node->domain, &attr, &cq, node));
	own(node, &cq->fid);
	return cq;
}

struct fid_cntr *open_counter(struct node *node)
{
	struct fi_cntr_attr attr = { node->options.events, node->options.wait, NULL, 0 };
	struct fid_cntr *counter;
	int status = fi_cntr_open(node->domain, &attr, &counter, node);

	if (status == -FI_ENOSYS && config.type != FI_EP_RDM)
		skip("counters are not offered");
	OK(status);
	own(node, &counter->fid);
	return counter;
}

struct node *open_domain(struct options options)
{
	struct fi_eq_attr eq_attr = { .flags = FI_WRITE, .wait_obj = options.wait };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE,
				      .name = options.av_name,
				      .flags = options.av_flags };
	struct node *node = allocate(sizeof(*node));
	bool has_device = config.memory != HOST_MEMORY && !options.host_only;

	/* A node cannot drain into one that this same thread would have to progress. */
	if (!getenv("FI_WEFT_LINGER_MS"))
		set_number("FI_WEFT_LINGER_MS", scaled(20));
	options.caps |= has_device ? FI_HMEM : 0;
	node->options = options;
	node->loose_end = &node->loose;
	node->info = choose_info(&options);
	OK(fi_fabric(node->info->fabric_attr, &node->fabric, node));
	own(node, &node->fabric->fid);
	OK(fi_eq_open(node->fabric, &eq_attr, &node->eq, node));
	own(node, &node->eq->fid);
	OK(fi_domain(node->fabric, node->info, &node->domain, node));
	own(node, &node->domain->fid);
	if (has_device)
		attach_device(node);
	if (config.type != FI_EP_MSG) {
		OK(fi_av_open(node->domain, &av_attr, &node->av, node));
		own(node, &node->av->fid);
	}
	node->tx_cq = open_cq(node);
	node->rx_cq = open_cq(node);
	adopt(node);
	return node;
}

static void bind_counters(struct node *node, struct fid_ep *ep)
{
	static const uint64_t events[COUNTERS] = { FI_SEND, FI_RECV,	     FI_WRITE,
						   FI_READ, FI_REMOTE_WRITE, FI_REMOTE_READ };
	uint64_t caps = node->options.caps;
	int count = caps & FI_RMA_EVENT		  ? COUNTERS
		    : caps & (FI_RMA | FI_ATOMIC) ? REMOTE_WRITES
						  : WRITES;

	for (int i = 0; i < count; i++) {
		if (!node->counters[i])
			node->counters[i] = open_counter(node);
		OK(fi_ep_bind(ep, &node->counters[i]->fid, events[i]));
	}
}

struct fid_ep *create_endpoint(struct node *node, struct fi_info *info)
{
	struct fid_ep *ep;

	OK(fi_endpoint(node->domain, info, &ep, NULL));
	own(node, &ep->fid);
	if (node->av)
		OK(fi_ep_bind(ep, &node->av->fid, 0));
	if (!node->av || (node->options.caps & (FI_MULTICAST | FI_COLLECTIVE)))
		OK(fi_ep_bind(ep, &node->eq->fid, 0));
	OK(fi_ep_bind(ep, &node->tx_cq->fid, FI_TRANSMIT | node->options.bind_flags));
	OK(fi_ep_bind(ep, &node->rx_cq->fid, FI_RECV | node->options.bind_flags));
	if (node->options.counters)
		bind_counters(node, ep);
	if (!node->ep)
		node->ep = ep;
	return ep;
}

void create_scalable(struct node *node, size_t contexts)
{
	struct fi_av_attr attr = { .type = FI_AV_TABLE, .rx_ctx_bits = CONTEXT_BITS };

	CHECK(node->info->domain_attr->max_ep_rx_ctx >= contexts);
	node->info->ep_attr->tx_ctx_cnt = node->info->ep_attr->rx_ctx_cnt = contexts;
	OK(fi_av_open(node->domain, &attr, &node->av, NULL));
	own(node, &node->av->fid);
	OK(fi_scalable_ep(node->domain, node->info, &node->ep, NULL));
	own(node, &node->ep->fid);
	OK(fi_scalable_ep_bind(node->ep, &node->av->fid, 0));
}

struct name name_of(struct fid *fid)
{
	struct name name = { .len = sizeof(name.bytes) };

	OK(fi_getname(fid, name.bytes, &name.len));
	return name;
}

void enable(struct node *node)
{
	OK(fi_enable(node->ep));
	if (node->av)
		node->name = name_of(&node->ep->fid);
}

struct node *open_node(struct options options)
{
	struct node *node = open_domain(options);

	create_endpoint(node, node->info);
	enable(node);
	return node;
}

bool has_socket_address(const struct node *node)
{
	uint32_t format = node->info->addr_format;

	return format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6 || format == FI_SOCKADDR;
}

int insert_names(struct node *node, const struct name *names, size_t count, fi_addr_t *addresses,
		 uint64_t flags, void *context)
{
	const char *strings[16];
	char packed[COUNT(strings) * sizeof(names->bytes)];

	CHECK(count <= COUNT(strings));
	for (size_t i = 0; i < count; i++) {
		strings[i] = names[i].bytes;
		memcpy(packed + i * names->len, names[i].bytes, names->len);
	}
	return fi_av_insert(node->av,
			    node->info->addr_format == FI_ADDR_STR ? (void *)strings : packed,
			    count, addresses, flags, context);
}

fi_addr_t insert(struct node *node, const struct name *name)
{
	fi_addr_t address = FI_ADDR_NOTAVAIL;

	EQUAL(insert_names(node, name, 1, &address, 0, NULL), 1);
	return address;
}

fi_addr_t meet(struct node *node, struct process *other)
{
	struct name name;

	tell(other, &node->name, sizeof(name));
	hear(other, &name, sizeof(name));
	return insert(node, &name);
}

void start_listening(struct node *node)
{
	OK(fi_passive_ep(node->fabric, node->info, &node->listener, node));
	own(node, &node->listener->fid);
	OK(fi_pep_bind(node->listener, &node->eq->fid, 0));
	OK(fi_listen(node->listener));
	node->name = name_of(&node->listener->fid);
}

/* Peeking at the other EQs lets their ends of a connection advance too. */
static ssize_t read_event(struct node *node, uint32_t *type, void *buf, size_t len)
{
	for (size_t i = 0; i < node_count; i++)
		if (nodes[i] != node && !nodes[i]->paused)
			fi_eq_read(nodes[i]->eq, type, buf, len, FI_PEEK);
	return fi_eq_read(node->eq, type, buf, len, 0);
}

struct event next_event(struct node *node)
{
	struct event event = { 0 };
	struct fi_eq_cm_entry *entry = allocate(sizeof(*entry) + sizeof(event.data));
	struct fi_eq_err_entry error = { .err_data = event.data,
					 .err_data_size = sizeof(event.data) };
	ssize_t got;

	AWAIT((got = read_event(node, &event.type, entry, sizeof(*entry) + sizeof(event.data))) !=
	      -FI_EAGAIN);
	if (got == -FI_EAVAIL) {
		EQUAL(fi_eq_readerr(node->eq, &error, 0), sizeof(error));
		event.error = error.err;
		event.fid = error.fid;
		event.len = error.err_data_size;
		return event;
	}
	CHECK(got >= (ssize_t)sizeof(*entry));
	event.fid = entry->fid;
	event.info = entry->info;
	event.len = (size_t)got - sizeof(*entry);
	memcpy(event.data, entry->data, event.len);
	return event;
}

void create_for_request(struct node *node, struct event *request)
{
	OK(-request->error);
	EQUAL(request->type, FI_CONNREQ);
	request->info->tx_attr->op_flags = node->info->tx_attr->op_flags;
	request->info->rx_attr->op_flags = node->info->rx_attr->op_flags;
	node->ep = create_endpoint(node, request->info);
	fi_freeinfo(request->info);
	enable(node);
}

static void await_connection(struct node *node)
{
	struct event event = next_event(node);

	OK(-event.error);
	EQUAL(event.type, FI_CONNECTED);
	CHECK(event.fid == &node->ep->fid);
}

static void accept_one(struct node *node)
{
	struct event request = next_event(node);

	create_for_request(node, &request);
	OK(fi_accept(node->ep, NULL, 0));
	await_connection(node);
}

void connect_to(struct node *client, struct node *server)
{
	OK(fi_connect(client->ep, server->name.bytes, NULL, 0));
	accept_one(server);
	await_connection(client);
}

struct pair open_pair(struct options a, struct options b)
{
	struct pair pair = { open_node(a), NULL };

	if (config.type == FI_EP_MSG) {
		pair.b = open_domain(b);
		start_listening(pair.b);
		connect_to(pair.a, pair.b);
	} else {
		pair.b = open_node(b);
		EQUAL(insert(pair.a, &pair.b->name), 0);
		EQUAL(insert(pair.b, &pair.a->name), 0);
	}
	return pair;
}

struct node *open_toward(struct process *other, struct options options)
{
	struct node *node;
	struct name name;

	if (config.type != FI_EP_MSG) {
		node = open_node(options);
		EQUAL(meet(node, other), 0);
	} else if (other->pid) {
		node = open_domain(options);
		start_listening(node);
		tell(other, &node->name, sizeof(name));
		accept_one(node);
	} else {
		hear(other, &name, sizeof(name));
		node = open_node(options);
		OK(fi_connect(node->ep, name.bytes, NULL, 0));
		await_connection(node);
	}
	return node;
}

bool drain_cq(struct node *node, struct fid_cq *cq)
{
	static const size_t strides[] = {
		[FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_tagged_entry),
		[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
		[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
		[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
	};
	size_t stride = strides[node->options.format];
	struct fi_cq_tagged_entry entries[16];
	fi_addr_t sources[COUNT(entries)];
	ssize_t got = fi_cq_readfrom(cq, entries, COUNT(entries), sources);

	if (got == -FI_EAGAIN)
		return false;
	if (got == -FI_EAVAIL) {
		struct fi_cq_err_entry error = { .err_data = allocate(256), .err_data_size = 256 };

		EQUAL(fi_cq_readerr(cq, &error, 0), 1);
		CHECK(error.err > 0);
		file_completion(node, &error, error.src_addr);
		return true;
	}
	if (got <= 0 || got > (ssize_t)COUNT(entries))
		FAIL("fi_cq_readfrom returned %zd", got);
	for (ssize_t i = 0; i < got; i++) {
		struct fi_cq_err_entry entry = { 0 };

		memcpy(&entry, (char *)entries + (size_t)i * stride, stride);
		file_completion(node, &entry, sources[i]);
	}
	return true;
}

/*
 * On a busy machine a yield costs a whole time slice, and a large transfer needs many rounds that
 * complete nothing. So the processor is given up only now and then, and for longer as time passes.
 */
void progress(void)
{
	static _Thread_local unsigned idle_rounds;
	bool busy = false;

	for (size_t i = 0; i < node_count; i++) {
		if (nodes[i]->paused)
			continue;
		busy |= drain_cq(nodes[i], nodes[i]->tx_cq);
		busy |= drain_cq(nodes[i], nodes[i]->rx_cq);
	}
	idle_rounds = busy ? 0 : idle_rounds + 1;
	if (idle_rounds % 32 == 31)
		usleep(idle_rounds < 2048 ? 1 : 500);
}

/* A process that was stalled past its deadline still gets a few rounds to look. */
bool keep_waiting(int64_t *deadline)
{
	const int64_t last_rounds = 100;

	progress();
	if (*deadline <= last_rounds)
		return --*deadline > 0;
	if (now_ms() > *deadline)
		*deadline = last_rounds;
	return true;
}

void idle(int ms)
{
	for (int64_t deadline = deadline_in(ms); keep_waiting(&deadline);)
		continue;
}

static bool closes_first(const struct fid *fid)
{
	return fid->fclass == FI_CLASS_EP || fid->fclass == FI_CLASS_TX_CTX ||
	       fid->fclass == FI_CLASS_RX_CTX || fid->fclass == FI_CLASS_MR ||
	       fid->fclass == FI_CLASS_MC;
}

void close_node(struct node *node)
{
	size_t kept = 0;

	for (size_t i = 0; i < node_count; i++)
		if (nodes[i] != node)
			nodes[kept++] = nodes[i];
	node_count = kept;
	if (node->loose)
		FAIL("an unexpected completion: flags %#llx, error %d",
		     (unsigned long long)node->loose->entry.flags, node->loose->entry.err);
	for (int pass = 0; pass < 2; pass++) {
		for (size_t i = node->owned_count; i-- > 0;) {
			struct fid *fid = node->owned[i];

			if (!fid || (pass == 0 && !closes_first(fid)))
				continue;
			node->owned[i] = NULL;
			trying("closing an object of class %zu", fid->fclass);
			OK(fi_close(fid));
		}
	}
	trying("%s", "");
	free(node->owned);
	fi_freeinfo(node->info);
	memset(node, 0, sizeof(*node));
}

void close_nodes(void)
{
	for (int round = 0; round < 8; round++)
		progress();
	while (node_count)
		close_node(nodes[node_count - 1]);
}

void forget_nodes(void)
{
	node_count = 0;
}
