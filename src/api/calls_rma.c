/* fi_read, fi_write and their relatives. */
#include "api/calls.h"

#define READ (FI_RMA | FI_READ)
#define WRITE (FI_RMA | FI_WRITE)
#define INJECT (FI_INJECT | REQUEST_SILENT)

int read_rma_msg(const struct endpoint *endpoint, struct whole_request *whole, uint64_t kind,
		 const struct fi_msg_rma *msg, uint64_t flags)
{
	if (!msg)
		return refuse_null_msg(endpoint);
	if (msg->rma_iov_count > IOV_LIMIT || (msg->rma_iov_count && !msg->rma_iov))
		return refuse(endpoint->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "rma_iov has at most %d ranges, and is not NULL\n", IOV_LIMIT);
	whole->remote.range_count = msg->rma_iov_count;
	for (size_t i = 0; i < msg->rma_iov_count; i++)
		whole->remote.ranges[i] = msg->rma_iov[i];
	whole->request = (struct request){ .flags = kind,
					   .context = msg->context,
					   .address = msg->addr,
					   .data = msg->data,
					   .iov = msg->msg_iov,
					   .descriptors = msg->desc,
					   .count = msg->iov_count,
					   .remote = &whole->remote };
	return request_add_flags(endpoint, &whole->request, flags);
}

static ssize_t submit_msg(struct fid_ep *ep, uint64_t kind, const struct fi_msg_rma *msg,
			  uint64_t flags)
{
	struct whole_request whole;
	int error = read_rma_msg(handle_of(ep)->endpoint, &whole, kind, msg, flags);

	return error ? error : request_submit(handle_of(ep)->endpoint, &whole.request);
}

static ssize_t submit_list(struct fid_ep *ep, uint64_t kind, const struct iovec *iov, void **desc,
			   size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
			   uint64_t data, void *context)
{
	/* The range is cut to the local length once that has been checked. */
	struct fi_rma_iov range = { address, SIZE_MAX, key };
	struct fi_msg_rma msg = { iov, desc, count, peer, &range, 1, context, data };

	return submit_msg(ep, kind, &msg,
			  kind & REQUEST_SILENT ? 0 : default_tx_flags(handle_of(ep)));
}

static ssize_t submit_buffer(struct fid_ep *ep, uint64_t kind, const void *buffer, size_t length,
			     void *desc, fi_addr_t peer, uint64_t address, uint64_t key,
			     uint64_t data, void *context)
{
	return submit_list(ep, kind, &(struct iovec){ (void *)buffer, length }, &desc, 1, peer,
			   address, key, data, context);
}

static ssize_t rma_read(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t peer,
			uint64_t address, uint64_t key, void *context)
{
	return submit_buffer(ep, READ, buf, len, desc, peer, address, key, 0, context);
}

static ssize_t rma_readv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return submit_list(ep, READ, iov, desc, count, peer, address, key, 0, context);
}

static ssize_t rma_readmsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return submit_msg(ep, READ, msg, flags);
}

static ssize_t rma_write(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t peer,
			 uint64_t address, uint64_t key, void *context)
{
	return submit_buffer(ep, WRITE, buf, len, desc, peer, address, key, 0, context);
}

static ssize_t rma_writev(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return submit_list(ep, WRITE, iov, desc, count, peer, address, key, 0, context);
}

static ssize_t rma_writemsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return submit_msg(ep, WRITE, msg, flags);
}

static ssize_t rma_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t peer,
			  uint64_t address, uint64_t key)
{
	return submit_buffer(ep, WRITE | INJECT, buf, len, NULL, peer, address, key, 0, NULL);
}

static ssize_t rma_writedata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			     uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key,
			     void *context)
{
	return submit_buffer(ep, WRITE | FI_REMOTE_CQ_DATA, buf, len, desc, peer, address, key,
			     data, context);
}

static ssize_t rma_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
			      fi_addr_t peer, uint64_t address, uint64_t key)
{
	return submit_buffer(ep, WRITE | INJECT | FI_REMOTE_CQ_DATA, buf, len, NULL, peer, address,
			     key, data, NULL);
}

struct fi_ops_rma rma_calls = {
	.size = sizeof(rma_calls),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
