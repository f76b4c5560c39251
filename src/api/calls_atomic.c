/* fi_atomic and its relatives. Their counts of elements become bytes here. */
#include "api/calls.h"
#include "protocol/session/wire.h"

/* A count that would overflow becomes one that is merely too large. */
static size_t bytes_of(size_t count, size_t element)
{
	return min_size(count, SIZE_MAX / 256) * element;
}

static bool read_list(struct iovec *iov, size_t *count, const struct fi_ioc *list,
		      size_t list_count, size_t element)
{
	if (list_count > IOV_LIMIT || (list_count && !list))
		return false;
	*count = list_count;
	for (size_t i = 0; i < list_count; i++)
		iov[i] = (struct iovec){ list[i].addr, bytes_of(list[i].count, element) };
	return true;
}

static bool read_buffers(const struct endpoint *endpoint, struct buffer *buffers, size_t *count,
			 const struct fi_ioc *list, void **desc, size_t list_count, size_t element)
{
	struct iovec iov[IOV_LIMIT];

	if (!read_list(iov, count, list, list_count, element))
		return false;
	endpoint_describe(endpoint, buffers, iov, descriptors_for(endpoint, desc), list_count);
	return true;
}

int read_atomic_msg(const struct endpoint *endpoint, struct whole_request *whole,
		    const struct fi_msg_atomic *msg, const struct fi_msg_fetch *fetch,
		    const struct fi_msg_compare *compare, uint64_t flags)
{
	struct remote *remote = &whole->remote;
	size_t element;

	if (!msg)
		return refuse_null_msg(endpoint);
	remote->form = compare ? ARITHMETIC_COMPARE : fetch ? ARITHMETIC_FETCH : ARITHMETIC_BASE;
	remote->datatype = msg->datatype;
	remote->op = msg->op;
	if (!arithmetic_valid(remote->form, msg->datatype, msg->op))
		return refuse(endpoint->provider, FI_LOG_EP_DATA, -FI_EOPNOTSUPP,
			      "this call has no operation %d on datatype %d; see fi_query_atomic\n",
			      (int)msg->op, (int)msg->datatype);
	element = datatype_size(msg->datatype);
	whole->request = (struct request){ .flags = FI_ATOMIC | (fetch ? FI_READ : FI_WRITE),
					   .context = msg->context,
					   .address = msg->addr,
					   .data = msg->data,
					   .iov = whole->iov,
					   .descriptors = msg->desc,
					   .remote = remote };
	remote->range_count = msg->rma_iov_count;
	remote->result_count = remote->compare_count = 0;
	if (msg->rma_iov_count > IOV_LIMIT || (msg->rma_iov_count && !msg->rma_iov) ||
	    (msg->op != FI_ATOMIC_READ && !read_list(whole->iov, &whole->request.count,
						     msg->msg_iov, msg->iov_count, element)) ||
	    (fetch && !read_buffers(endpoint, remote->result, &remote->result_count, fetch->msg_iov,
				    fetch->desc, fetch->iov_count, element)) ||
	    (compare &&
	     !read_buffers(endpoint, remote->compare, &remote->compare_count, compare->msg_iov,
			   compare->desc, compare->iov_count, element)))
		return refuse(endpoint->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "each list of an atomic has at most %d entries, and is not NULL\n",
			      IOV_LIMIT);
	for (size_t i = 0; i < msg->rma_iov_count; i++)
		remote->ranges[i] = (struct fi_rma_iov){ msg->rma_iov[i].addr,
							 bytes_of(msg->rma_iov[i].count, element),
							 msg->rma_iov[i].key };
	return request_add_flags(endpoint, &whole->request, flags);
}

static ssize_t submit_msg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
			  const struct fi_msg_fetch *fetch, const struct fi_msg_compare *compare,
			  uint64_t flags, bool silent)
{
	struct whole_request whole;
	int error = read_atomic_msg(handle_of(ep)->endpoint, &whole, msg, fetch, compare, flags);

	if (error)
		return error;
	whole.request.flags |= silent ? REQUEST_SILENT : 0;
	return request_submit(handle_of(ep)->endpoint, &whole.request);
}

/* The arguments that all the short forms share. */
struct target {
	fi_addr_t peer;
	uint64_t address;
	uint64_t key;
	enum fi_datatype datatype;
	enum fi_op op;
	void *context;
	bool silent;
};

static ssize_t submit_list(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
			   const struct fi_msg_fetch *fetch, const struct fi_msg_compare *compare,
			   struct target target)
{
	bool only_reads = target.op == FI_ATOMIC_READ && fetch;
	const struct fi_ioc *measure = only_reads ? fetch->msg_iov : iov;
	size_t measure_count = only_reads ? fetch->iov_count : count;
	struct fi_rma_ioc range = { target.address, 0, target.key };
	struct fi_msg_atomic msg = {
		iov,	   desc,	   count, target.peer, &range, 1, target.datatype,
		target.op, target.context, 0
	};

	for (size_t i = 0; measure && i < min_size(measure_count, IOV_LIMIT); i++)
		range.count += bytes_of(measure[i].count, 1);
	return submit_msg(ep, &msg, fetch, compare,
			  target.silent ? FI_INJECT : default_tx_flags(handle_of(ep)),
			  target.silent);
}

static ssize_t base_list(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
			 fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype datatype,
			 enum fi_op op, void *context)
{
	return submit_list(ep, iov, desc, count, NULL, NULL,
			   (struct target){ peer, address, key, datatype, op, context, false });
}

static ssize_t base_buffer(struct fid_ep *ep, const void *buf, size_t count, void *desc,
			   fi_addr_t peer, uint64_t address, uint64_t key,
			   enum fi_datatype datatype, enum fi_op op, void *context)
{
	return base_list(ep, &(struct fi_ioc){ (void *)buf, count }, &desc, 1, peer, address, key,
			 datatype, op, context);
}

static ssize_t base_msg(struct fid_ep *ep, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return submit_msg(ep, msg, NULL, NULL, flags, false);
}

static ssize_t base_inject(struct fid_ep *ep, const void *buf, size_t count, fi_addr_t peer,
			   uint64_t address, uint64_t key, enum fi_datatype datatype, enum fi_op op)
{
	return submit_list(ep, &(struct fi_ioc){ (void *)buf, count }, NULL, 1, NULL, NULL,
			   (struct target){ peer, address, key, datatype, op, NULL, true });
}

static ssize_t fetch_list(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
			  struct fi_ioc *results, void **result_desc, size_t result_count,
			  fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype datatype,
			  enum fi_op op, void *context)
{
	return submit_list(ep, iov, desc, count,
			   &(struct fi_msg_fetch){ results, result_desc, result_count }, NULL,
			   (struct target){ peer, address, key, datatype, op, context, false });
}

static ssize_t fetch_buffer(struct fid_ep *ep, const void *buf, size_t count, void *desc,
			    void *result, void *result_desc, fi_addr_t peer, uint64_t address,
			    uint64_t key, enum fi_datatype datatype, enum fi_op op, void *context)
{
	return fetch_list(ep, &(struct fi_ioc){ (void *)buf, count }, &desc, 1,
			  &(struct fi_ioc){ result, count }, &result_desc, 1, peer, address, key,
			  datatype, op, context);
}

static ssize_t fetch_msg(struct fid_ep *ep, const struct fi_msg_atomic *msg, struct fi_ioc *results,
			 void **result_desc, size_t result_count, uint64_t flags)
{
	return submit_msg(ep, msg, &(struct fi_msg_fetch){ results, result_desc, result_count },
			  NULL, flags, false);
}

static ssize_t compare_list(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
			    const struct fi_ioc *compares, void **compare_desc,
			    size_t compare_count, struct fi_ioc *results, void **result_desc,
			    size_t result_count, fi_addr_t peer, uint64_t address, uint64_t key,
			    enum fi_datatype datatype, enum fi_op op, void *context)
{
	return submit_list(ep, iov, desc, count,
			   &(struct fi_msg_fetch){ results, result_desc, result_count },
			   &(struct fi_msg_compare){ compares, compare_desc, compare_count },
			   (struct target){ peer, address, key, datatype, op, context, false });
}

static ssize_t compare_buffer(struct fid_ep *ep, const void *buf, size_t count, void *desc,
			      const void *compare, void *compare_desc, void *result,
			      void *result_desc, fi_addr_t peer, uint64_t address, uint64_t key,
			      enum fi_datatype datatype, enum fi_op op, void *context)
{
	return compare_list(ep, &(struct fi_ioc){ (void *)buf, count }, &desc, 1,
			    &(struct fi_ioc){ (void *)compare, count }, &compare_desc, 1,
			    &(struct fi_ioc){ result, count }, &result_desc, 1, peer, address, key,
			    datatype, op, context);
}

static ssize_t compare_msg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
			   const struct fi_ioc *compares, void **compare_desc, size_t compare_count,
			   struct fi_ioc *results, void **result_desc, size_t result_count,
			   uint64_t flags)
{
	return submit_msg(ep, msg, &(struct fi_msg_fetch){ results, result_desc, result_count },
			  &(struct fi_msg_compare){ compares, compare_desc, compare_count }, flags,
			  false);
}

/* Programs ask about every pair at start-up, so a refusal is not logged. */
static int count_valid(enum arithmetic_form form, enum fi_datatype datatype, enum fi_op op,
		       size_t limit, size_t *count)
{
	if (!arithmetic_valid(form, datatype, op))
		return -FI_EOPNOTSUPP;
	if (count)
		*count = min_size(limit, ATOMIC_LIMIT) / datatype_size(datatype);
	return 0;
}

static int endpoint_valid(struct fid_ep *ep, enum arithmetic_form form, enum fi_datatype datatype,
			  enum fi_op op, size_t *count)
{
	const struct endpoint *endpoint = handle_of(ep)->endpoint;

	if (!(endpoint->calls & FI_ATOMIC))
		return -FI_ENOSYS;
	return count_valid(form, datatype, op, endpoint->max_size[TRANSFER_ATOMIC], count);
}

static int base_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return endpoint_valid(ep, ARITHMETIC_BASE, datatype, op, count);
}

static int fetch_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return endpoint_valid(ep, ARITHMETIC_FETCH, datatype, op, count);
}

static int compare_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return endpoint_valid(ep, ARITHMETIC_COMPARE, datatype, op, count);
}

int atomic_query(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		 struct fi_atomic_attr *attr, uint64_t flags)
{
	enum arithmetic_form form = flags == FI_COMPARE_ATOMIC ? ARITHMETIC_COMPARE
				    : flags == FI_FETCH_ATOMIC ? ARITHMETIC_FETCH
							       : ARITHMETIC_BASE;
	int error;

	if (flags & FI_TAGGED)
		return -FI_EOPNOTSUPP;
	if (flags && form == ARITHMETIC_BASE)
		return refuse(container_of(domain, struct domain, fid)->provider, FI_LOG_DOMAIN,
			      -FI_EBADFLAGS,
			      "the flags can be FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC\n");
	error = count_valid(form, datatype, op, SIZE_MAX, attr ? &attr->count : NULL);
	if (!error && attr)
		attr->size = datatype_size(datatype);
	return error;
}

struct fi_ops_atomic atomic_calls = {
	.size = sizeof(atomic_calls),
	.write = base_buffer,
	.writev = base_list,
	.writemsg = base_msg,
	.inject = base_inject,
	.readwrite = fetch_buffer,
	.readwritev = fetch_list,
	.readwritemsg = fetch_msg,
	.compwrite = compare_buffer,
	.compwritev = compare_list,
	.compwritemsg = compare_msg,
	.writevalid = base_valid,
	.readwritevalid = fetch_valid,
	.compwritevalid = compare_valid,
};
