/* The peer interfaces, with the test as the owner of the CQ, the counter and the receive queues. */
#include "fixture.h"

#include <stddef.h>

#include <rdma/providers/fi_peer.h>

#define OWNER(pointer, member) ((struct owner *)((char *)(pointer)-offsetof(struct owner, member)))

struct entry {
	struct fi_peer_rx_entry peer;
	bool tagged, lent;
	struct entry *next;
};

struct owner {
	struct fid_cq front; /* what the fixture reads in place of the node's CQs */
	struct fid_peer_cq cq;
	struct fid_peer_cntr counter;
	struct fid_peer_srx srx;
	struct entry *posted, *waiting;
	size_t successes, failures, lent;

	struct node *node, *remote; /* each is address 0 to the other, once they have met */
	struct fid_cq *peer_cq;
	struct fid_cntr *peer_counter;
	struct fid_ep *peer_srx;
};

static ssize_t drive(struct fid_cq *front, void *entries, size_t count, fi_addr_t *sources)
{
	AMONG(fi_cq_read(OWNER(front, front)->peer_cq, NULL, 0), 0, -FI_EAGAIN);
	return -FI_EAGAIN;
}

static ssize_t write_error(struct fid_peer_cq *cq, const struct fi_cq_err_entry *entry)
{
	file_completion(OWNER(cq, cq)->node, entry, entry->src_addr);
	return 0;
}

static ssize_t write_success(struct fid_peer_cq *cq, void *context, uint64_t flags, size_t len,
			     void *buf, uint64_t data, uint64_t tag, fi_addr_t source)
{
	return write_error(cq, &(struct fi_cq_err_entry){ context, flags, len, buf, data, tag,
							  .src_addr = source });
}

static void count_success(struct fid_peer_cntr *counter)
{
	OWNER(counter, counter)->successes++;
}

static void count_failure(struct fid_peer_cntr *counter)
{
	OWNER(counter, counter)->failures++;
}

static void append(struct entry **list, struct entry *entry)
{
	while (*list)
		list = &(*list)->next;
	*list = entry;
	entry->next = NULL;
}

static struct entry *take(struct entry **list, bool tagged, uint64_t tag)
{
	struct entry *entry;

	while (*list && ((*list)->tagged != tagged || (*list)->peer.tag != tag))
		list = &(*list)->next;
	entry = *list;
	if (entry)
		*list = entry->next;
	return entry;
}

static struct entry *new_entry(struct owner *owner, bool tagged, uint64_t tag)
{
	struct entry *entry = allocate(sizeof(*entry));

	entry->tagged = tagged;
	entry->peer.srx = &owner->srx;
	entry->peer.tag = tag;
	entry->peer.flags = FI_RECV | (tagged ? FI_TAGGED : FI_MSG);
	return entry;
}

static void lend(struct owner *owner, struct entry *entry)
{
	entry->lent = true;
	owner->lent++;
}

static int get(struct fid_peer_srx *srx, bool tagged, const struct fi_peer_match_attr *attr,
	       struct fi_peer_rx_entry **result)
{
	struct owner *owner = OWNER(srx, srx);
	struct entry *posted = take(&owner->posted, tagged, attr->tag);
	struct entry *entry = posted ? posted : new_entry(owner, tagged, attr->tag);

	if (posted)
		lend(owner, posted);
	entry->peer.addr = attr->addr;
	entry->peer.msg_size = attr->msg_size;
	*result = &entry->peer;
	return posted ? 0 : -FI_ENOENT;
}

static int get_msg(struct fid_peer_srx *srx, struct fi_peer_match_attr *attr,
		   struct fi_peer_rx_entry **result)
{
	return get(srx, false, attr, result);
}

static int get_tag(struct fid_peer_srx *srx, struct fi_peer_match_attr *attr,
		   struct fi_peer_rx_entry **result)
{
	return get(srx, true, attr, result);
}

static int queue(struct fi_peer_rx_entry *entry, bool tagged)
{
	EQUAL(((struct entry *)entry)->tagged, tagged);
	append(&OWNER(entry->srx, srx)->waiting, (struct entry *)entry);
	return 0;
}

static int queue_msg(struct fi_peer_rx_entry *entry)
{
	return queue(entry, false);
}

static int queue_tag(struct fi_peer_rx_entry *entry)
{
	return queue(entry, true);
}

static void resolve(struct fid_peer_srx *srx, fi_addr_t (*look_up)(struct fi_peer_rx_entry *))
{
	for (struct entry *entry = OWNER(srx, srx)->waiting; entry; entry = entry->next) {
		if (entry->peer.addr == FI_ADDR_UNSPEC)
			entry->peer.addr = look_up(&entry->peer);
	}
}

/* An owner may release a multi-receive buffer here, so the completion must have come. */
static void free_entry(struct fi_peer_rx_entry *peer)
{
	struct entry *entry = (struct entry *)peer;

	CHECK(entry->lent);
	CHECK(((struct operation *)peer->context)->done);
	entry->lent = false;
	OWNER(peer->srx, srx)->lent--;
}

/* What the owner does when its application posts a receive. */
static struct operation *owner_receive(struct owner *owner, struct transfer transfer)
{
	struct operation *receive = prepare(owner->node, FI_RECV, transfer);
	struct entry *waiting = take(&owner->waiting, transfer.tag, transfer.tag);
	struct entry *entry = waiting ? waiting : new_entry(owner, transfer.tag, transfer.tag);
	const struct fi_ops_srx_peer *peer = owner->srx.peer_ops;

	entry->peer.context = receive;
	entry->peer.iov = receive->pieces;
	entry->peer.desc = receive->descriptors;
	entry->peer.count = receive->piece_count;
	entry->peer.flags |= FI_COMPLETION;
	if (waiting) {
		lend(owner, entry);
		OK((entry->tagged ? peer->start_tag : peer->start_msg)(&entry->peer));
	} else {
		append(&owner->posted, entry);
	}
	return receive;
}

#define OWNER_RECV(owner, ...) MARKED(owner_receive(owner, (struct transfer){ __VA_ARGS__ }))

static void import_objects(struct owner *owner)
{
	static struct fi_ops_cq_owner cq_ops = { sizeof(cq_ops), write_success, write_error };
	static struct fi_ops_cntr_owner counter_ops = { sizeof(counter_ops), count_success,
							count_failure };
	static struct fi_ops_srx_owner srx_ops = { sizeof(srx_ops), get_msg, get_tag,	queue_msg,
						   queue_tag,	    resolve, free_entry };
	struct fi_peer_cq_context cq = { sizeof(cq), &owner->cq };
	struct fi_peer_cntr_context counter = { sizeof(counter), &owner->counter };
	struct fi_peer_srx_context srx = { sizeof(srx), &owner->srx };
	struct node *node = owner->node;
	struct fi_rx_attr rx_attr = *node->info->rx_attr;

	owner->cq.owner_ops = &cq_ops;
	owner->counter.owner_ops = &counter_ops;
	owner->srx.owner_ops = &srx_ops;
	rx_attr.op_flags |= FI_PEER;
	OK(fi_cq_open(node->domain, &(struct fi_cq_attr){ .flags = FI_PEER }, &owner->peer_cq,
		      &cq));
	own(node, &owner->peer_cq->fid);
	OK(fi_cntr_open(node->domain, &(struct fi_cntr_attr){ .flags = FI_PEER },
			&owner->peer_counter, &counter));
	own(node, &owner->peer_counter->fid);
	OK(fi_srx_context(node->domain, &rx_attr, &owner->peer_srx, &srx));
	own(node, &owner->peer_srx->fid);
}

/* The owner's node does not know the remote one yet. */
static struct owner *open_owner(uint64_t caps)
{
	static struct fi_ops_cq front_ops = { .readfrom = drive };
	struct owner *owner = allocate(sizeof(*owner));
	struct node *node = owner->node = DOMAIN(.caps = FI_PEER | FI_TAGGED | FI_SOURCE | caps);

	import_objects(owner);
	node->tx_cq = node->rx_cq = owner->peer_cq;
	create_endpoint(node, node->info);
	owner->front.ops = &front_ops;
	node->tx_cq = node->rx_cq = &owner->front;
	OK(fi_ep_bind(node->ep, &owner->peer_counter->fid, FI_SEND | FI_RECV));
	OK(fi_ep_bind(node->ep, &owner->peer_srx->fid, 0));
	enable(node);
	owner->remote = NODE(.caps = FI_TAGGED | caps);
	EQUAL(insert(owner->remote, &node->name), 0);
	return owner;
}

static struct owner *open_acquainted(uint64_t caps)
{
	struct owner *owner = open_owner(caps);

	EQUAL(insert(owner->node, &owner->remote->name), 0);
	return owner;
}

TEST(owner_receives_expected_and_unexpected, RDM)
{
	struct owner *owner = open_acquainted(0);
	size_t count = 0;

	for (size_t len = 0; len <= 3 * MIB; len = 7 * len + 3) {
		for (unsigned int way = 0; way < 4; way++) {
			struct transfer wanted = { .len = len + 5,
						   .tag = way & 1 ? len + 1 : 0,
						   .form = len % 2 ? VECTOR : PLAIN };
			struct operation *receive = way & 2 ? owner_receive(owner, wanted) : NULL;
			struct operation *send =
				SEND(owner->remote, .len = len, .tag = wanted.tag, .data = 77);

			trying("%zu bytes, way %u", len, way);
			if (!receive) {
				AWAIT(owner->waiting);
				EQUAL(owner->waiting->peer.msg_size, len);
				EQUAL(owner->waiting->peer.addr, 0);
				EQUAL(owner->waiting->peer.cq_data, 77);
				receive = owner_receive(owner, wanted);
			}
			DELIVERED(send, receive);
			EQUAL(receive->source, 0);
			EQUAL(owner->successes, ++count);
		}
	}
	OK(owner->lent | owner->failures);
}

TEST(owner_hears_of_sends_and_rma, RDM)
{
	struct owner *owner = open_acquainted(FI_RMA);
	struct region *region = expose(owner->remote, MIB, REMOTE_ACCESS);

	for (size_t len = 8; len < MIB; len *= 40)
		EXCHANGE(owner->node, owner->remote, .len = len, .tag = 1);
	EQUAL(owner->successes, 4);
	DONE(WRITE(owner->node, .len = MIB, .seed = 5, .region = region));
	BROUGHT(READ(owner->node, .len = MIB, .region = region), MIB, 5);
	DONE(WRITE(owner->remote, .len = 8, .data = 9,
		   .region = expose(owner->node, 8, FI_REMOTE_WRITE)));
	EQUAL(next_loose(owner->node)->entry.data, 9);
}

TEST(owner_hears_of_truncation, RDM)
{
	struct owner *owner = open_acquainted(0);

	for (size_t len = 100; len <= MIB; len *= 100) {
		struct operation *receive = OWNER_RECV(owner, .len = len - 30, .tag = 1);

		outcome(SEND(owner->remote, .len = len, .tag = 1));
		FAILS(receive, FI_ETRUNC);
		EQUAL(receive->entry.olen, 30);
	}
	EQUAL(owner->failures, 3);
	OK(owner->lent | owner->successes);
}

/* The entry stays the owner's: free_entry() would fail the case. */
TEST(owner_discards, RDM)
{
	struct owner *owner = open_acquainted(0);

	for (size_t len = 8; len <= 8 * MIB; len *= KIB) {
		struct operation *send = SEND(owner->remote, .len = len, .tag = 1);

		AWAIT(owner->waiting);
		OK(owner->srx.peer_ops->discard_tag(&take(&owner->waiting, true, 1)->peer));
		DONE(send);
	}
	DELIVERED(SEND(owner->remote, .len = 9, .tag = 1), OWNER_RECV(owner, .len = 9, .tag = 1));
	EQUAL(owner->successes, 1);
}

TEST(owner_learns_addresses_and_user_ids, RDM)
{
	struct owner *owner = open_owner(0);
	struct operation *send = SEND(owner->remote, .len = 8), *receive;
	fi_addr_t id = 4711;

	AWAIT(owner->waiting);
	EQUAL(owner->waiting->peer.addr, FI_ADDR_UNSPEC);
	EQUAL(insert_names(owner->node, &owner->remote->name, 1, &id, FI_AV_USER_ID, NULL), 1);
	EQUAL(owner->waiting->peer.addr, 4711);
	receive = OWNER_RECV(owner, .len = 8);
	DELIVERED(send, receive);
	EQUAL(receive->source, 4711);
}

MANUAL_TEST(owner_drives_progress_by_either_object, RDM)
{
	struct owner *owner = open_acquainted(0);

	EXCHANGE(owner->node, owner->remote, 0);
	owner->node->paused = true;
	for (int by_counter = 0; by_counter < 2; by_counter++) {
		struct operation *receive = OWNER_RECV(owner, .len = MIB);
		struct operation *send = SEND(owner->remote, .len = MIB);

		AWAIT((by_counter ? (void)fi_cntr_read(owner->peer_counter)
				  : (void)fi_cq_read(owner->peer_cq, NULL, 0),
		       receive->done && send->done));
		DELIVERED(send, receive);
	}
}

TEST(owner_outlives_senders_and_the_peer, RDM)
{
	struct operation *small;
	struct owner *owner;
	struct entry *left;

	/* Only a message that is sent whole can outlive its sender. */
	set_number("FI_WEFT_EAGER_SIZE", 1024);
	owner = open_acquainted(0);
	small = SEND(owner->remote, .len = 8, .tag = 1);
	SEND(owner->remote, .len = 8, .tag = 2);
	SEND(owner->remote, .len = MIB, .tag = 3, .flags = FI_MATCH_COMPLETE);
	AWAIT(owner->waiting && owner->waiting->next && owner->waiting->next->next);
	DONE(small);
	close_node(owner->remote);
	CHECK(outcome(OWNER_RECV(owner, .len = MIB, .tag = 3)) != 0);
	BROUGHT(OWNER_RECV(owner, .len = 8, .tag = 1), 8, small->transfer.seed);
	OK(owner->lent);

	left = owner->waiting;
	close_owned(owner->node, &owner->node->ep->fid);
	EQUAL(owner->srx.peer_ops->start_tag(&left->peer), -FI_ECANCELED);
	close_node(owner->node);
	OK(owner->srx.peer_ops->discard_tag(&left->peer));
}

TEST(owner_is_refused_what_is_its_own, RDM)
{
	struct owner *owner = open_acquainted(0);
	struct node *node = owner->node;
	struct fi_peer_srx_context srx = { sizeof(srx), &owner->srx };
	struct fi_peer_cq_context empty = { sizeof(empty), NULL };
	struct fi_rx_attr rx_attr = { .op_flags = FI_PEER };
	struct fi_cq_err_entry error = { 0 };
	struct fid_domain *domain;
	struct fid_cntr *counter;
	struct fid_cq *cq;
	struct fid_ep *ep;

	EQUAL(fi_cq_readerr(owner->peer_cq, &error, 0), -FI_ENOSYS);
	EQUAL(fi_cq_sread(owner->peer_cq, &error, 1, NULL, 0), -FI_ENOSYS);
	EQUAL(fi_cntr_set(owner->peer_counter, 1), -FI_ENOSYS);
	EQUAL(fi_recv(owner->peer_srx, &error, 1, NULL, FI_ADDR_UNSPEC, NULL), -FI_ENOSYS);
	AMONG(TRY(node, FI_RECV, .len = 1), -FI_EOPNOTSUPP, -FI_ENOSYS);
	EQUAL(fi_cq_open(node->domain, &(struct fi_cq_attr){ .flags = FI_PEER }, &cq, &empty),
	      -FI_EINVAL);
	EQUAL(fi_cntr_open(node->domain, &(struct fi_cntr_attr){ .flags = FI_PEER }, &counter,
			   NULL),
	      -FI_EINVAL);
	EQUAL(fi_srx_context(node->domain, &rx_attr, &ep, NULL), -FI_EINVAL);
	EQUAL(fi_srx_context(DOMAIN(.caps = FI_PEER, .progress = FI_PROGRESS_AUTO)->domain,
			     &rx_attr, &ep, &srx),
	      -FI_EINVAL);
	EQUAL(fi_domain2(node->fabric, node->info, &domain, FI_PEER, &empty), -FI_EINVAL);
}
