/* Opens a context: has the driver assign one, maps its memory, and joins the partition. */
#include "opx/context.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <rdma/hfi/hfi1_user.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/log.h"

#define DRIVER_PAGE ((size_t)4096)
#define FLOW_REGISTERS 32
#define UNFREEZE_TIMEOUT (2 * SECOND)

static int fail(const struct hfi_context *context, const char *action, int error)
{
	const char *cure = "the kernel log may say why";

	if (error == EBUSY)
		cure = "each endpoint takes a context, and all are taken; close some, or raise the "
		       "hfi1 module's num_user_contexts";
	else if (error == EACCES)
		cure = "check the permissions of the device file";
	else if (error == EAGAIN || error == ENOMEM)
		cure = "free some memory, or raise `ulimit -l`";
	return refuse(context->adapter.provider, FI_LOG_EP_CTRL, -error, "%s: cannot %s: %s; %s\n",
		      context->adapter.name, action, fi_strerror(error), cure);
}

static int assign(struct hfi_context *context)
{
	struct hfi1_user_info request = {
		.userversion = HFI1_USER_SWMAJOR << HFI1_SWMAJOR_SHIFT | HFI1_USER_SWMINOR,
	};
	uint64_t deadline = clock_now() + UNFREEZE_TIMEOUT;
	int version;

	if (ioctl(context->fd, HFI1_IOCTL_GET_VERS, &version))
		return fail(context, "read the driver's version", errno);
	if (version >> HFI1_SWMAJOR_SHIFT != HFI1_USER_SWMAJOR)
		return refuse(
			context->adapter.provider, FI_LOG_EP_CTRL, -FI_ENODEV,
			"%s: the driver's interface is version %d, and only %d is supported\n",
			context->adapter.name, version >> HFI1_SWMAJOR_SHIFT, HFI1_USER_SWMAJOR);
	/* A frozen adapter answers EIO until the driver has thawed it. */
	while (ioctl(context->fd, HFI1_IOCTL_ASSIGN_CTXT, &request)) {
		int error = errno;

		if ((error != EIO && error != EINTR) || clock_now() > deadline)
			return fail(context, "get a context", error);
		usleep(1000);
	}
	return 0;
}

/* A token is a page's mmap offset plus the offset in that page. Failures collect in ->error. */
static void *map(struct hfi_context *context, uint64_t token, size_t length, int protection)
{
	char *start;

	if (context->error)
		return NULL;
	length = align_up(length, DRIVER_PAGE);
	start = mmap(NULL, length, protection, MAP_SHARED, context->fd,
		     (off_t)(token - token % DRIVER_PAGE));
	if (start == MAP_FAILED) {
		context->error = fail(context, "map a context's memory", errno);
		return NULL;
	}
	/* A mapping in a child would keep the context from being freed. */
	madvise(start, length, MADV_DONTFORK);
	assert(context->mapping_count < CONTEXT_MAPPINGS);
	context->mappings[context->mapping_count++] = (struct iovec){ start, length };
	return start + token % DRIVER_PAGE;
}

static int map_all(struct hfi_context *context, const struct hfi1_ctxt_info *sizes,
		   const struct hfi1_base_info *tokens)
{
	struct receive_queue *queue = &context->queue;
	struct pio *pio = &context->pio;

	pio->blocks = sizes->credits;
	pio->first_view =
		map(context, tokens->pio_bufbase_sop, pio->blocks * BLOCK_SIZE, PROT_WRITE);
	pio->rest_view = map(context, tokens->pio_bufbase, pio->blocks * BLOCK_SIZE, PROT_WRITE);
	pio->credit_word = map(context, tokens->sc_credits_addr, DRIVER_PAGE, PROT_READ);

	queue->entry_size = sizes->rcvhdrq_entsize;
	queue->queue_size = queue->entry_size * sizes->rcvhdrq_cnt;
	queue->buffer_size = sizes->rcvegr_size;
	queue->buffer_count = sizes->egrtids;
	queue->headers = map(context, tokens->rcvhdr_bufbase, queue->queue_size, PROT_READ);
	queue->eager = map(context, tokens->rcvegr_bufbase,
			   queue->buffer_size * queue->buffer_count, PROT_READ);
	queue->registers = map(context, tokens->user_regbase, DRIVER_PAGE, PROT_READ | PROT_WRITE);

	context->events = map(context, tokens->events_bufbase, DRIVER_PAGE, PROT_READ);
	context->status = map(context, tokens->status_bufbase, DRIVER_PAGE, PROT_READ);
	if (sizes->runtime_flags & HFI1_CAP_SDMA &&
	    !setting_bool(context->adapter.provider, "sdma_disable", false)) {
		context->sdma.slots = min_size(sizes->sdma_ring_size, SDMA_SLOT_LIMIT);
		context->sdma.ring =
			map(context, tokens->sdma_comp_bufbase,
			    sizes->sdma_ring_size * sizeof(struct hfi1_sdma_comp_entry), PROT_READ);
	}
	return context->error;
}

static int check_sizes(const struct hfi_context *context, const struct hfi1_ctxt_info *sizes)
{
	const char *fault = NULL;

	if (sizes->runtime_flags & HFI1_CAP_DMA_RTAIL)
		fault = "has the queue's tail copied to memory; clear DMA_RTAIL in its cap_mask";
	else if (sizes->rcvhdrq_entsize < sizeof(struct opx_head))
		fault = "has header entries of under 64 bytes; raise its hdrq_entsize";
	else if (sizes->credits < packet_blocks(PACKET_PAYLOAD_MIN))
		fault = "leaves a context too few send credits; lower its num_user_contexts";
	else if (sizes->egrtids < 2 || sizes->rcvegr_size < context->adapter.mtu)
		fault = "has too little room for payloads; raise its eager_buffer_size";
	if (!fault)
		return 0;
	return refuse(context->adapter.provider, FI_LOG_EP_CTRL, -FI_ENODEV,
		      "%s: the hfi1 module %s\n", context->adapter.name, fault);
}

static void make_template(struct hfi_context *context, const struct hfi1_base_info *base,
			  uint32_t job)
{
	const struct adapter *adapter = &context->adapter;

	context->template.control = htole64((uint64_t)adapter->lane << PBC_LANE_SHIFT |
					    (adapter->service_class & 16 ? PBC_CLASS_BIT_4 : 0));
	context->template.header = (struct opx_header){
		.route = htobe16((adapter->service_class & 15) << 12 |
				 (adapter->service_level & 15) << 4 | LRH_NEXT_IS_BTH),
		.source_lid = htobe16(adapter->lid),
		.opcode = PACKET_OPCODE,
		.pkey = htobe16(adapter->pkey),
		.queue_prefix = base->bthqp,
		.origin = htobe32(context->number),
		.placement = htole32(KDETH_VERSION_1),
		.job_key = htole16(base->jkey),
		.job = htole32(job),
	};
}

static int set_up(struct hfi_context *context, uint32_t job)
{
	struct hfi1_ctxt_info sizes = { 0 };
	struct hfi1_base_info base = { 0 };
	int error;

	if (ioctl(context->fd, HFI1_IOCTL_CTXT_INFO, &sizes) ||
	    ioctl(context->fd, HFI1_IOCTL_USER_INFO, &base))
		return fail(context, "query a context", errno);
	error = check_sizes(context, &sizes);
	if (!error)
		error = map_all(context, &sizes, &base);
	if (error)
		return error;
	/* Where the adapter checks keys, it lets no packet out before this. */
	if (sizes.runtime_flags & HFI1_CAP_PKEY_CHECK &&
	    ioctl(context->fd, HFI1_IOCTL_SET_PKEY, &context->adapter.pkey))
		return fail(context, "set the partition key", errno);
	/* The flows of expected receive are as the context's last owner left them. */
	for (int flow = 0; flow < FLOW_REGISTERS; flow++)
		context->queue.registers[ur_rcvtidflowtable + flow] = 0;

	context->number = sizes.ctxt;
	context->mtu = min_size(context->adapter.mtu, (context->pio.blocks - 1) * BLOCK_SIZE) &
		       ~(size_t)(BLOCK_SIZE - 1);
	receive_queue_rewind(&context->queue);
	make_template(context, &base, job);
	return 0;
}

int hfi_open(struct hfi_context *context, const struct adapter *adapter, uint32_t job)
{
	char path[32];
	int error;

	*context = (struct hfi_context){ .adapter = *adapter };
	snprintf(path, sizeof(path), "/dev/%s", adapter->name);
	context->fd = descriptor_adopt(open(path, O_RDWR | O_CLOEXEC));
	if (context->fd < 0)
		return fail(context, "open the device", -context->fd);
	error = assign(context);
	if (!error)
		error = set_up(context, job);
	if (error)
		hfi_close(context);
	return error;
}

/* The driver lets queued packets leave before it frees the context. */
void hfi_close(struct hfi_context *context)
{
	for (size_t i = 0; i < context->mapping_count; i++)
		munmap(context->mappings[i].iov_base, context->mappings[i].iov_len);
	descriptor_close(context->fd);
}
