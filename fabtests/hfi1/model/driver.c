/*
 * The device node's file operations: open, close, ioctl and mmap, with the driver's refusals.
 *
 * The descriptor is an eventfd that is readable when the driver's poll would say so. A context's
 * regions are slices of one memfd. Errors are negative errno values.
 */
#include "model.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define VERSION (HFI1_USER_SWMAJOR << HFI1_SWMAJOR_SHIFT | HFI1_USER_SWMINOR)
#define TOKEN_MAGIC UINT64_C(0xdabbad00)
#define FIRST_CONTEXT 11
#define CREDITS_FORCED 15
#define DEFAULT_FLAGS                                                                              \
	(HFI1_CAP_SDMA | HFI1_CAP_EXTENDED_PSN | HFI1_CAP_HDRSUPP | HFI1_CAP_MULTI_PKT_EGR |       \
	 HFI1_CAP_PKEY_CHECK | HFI1_CAP_STATIC_RATE_CTRL | HFI1_CAP_EARLY_CREDIT_RETURN)

struct context *driver_find(int fd)
{
	for (unsigned slot = 0; fd >= 0 && slot < host.file_limit; slot++)
		if (host.contexts[slot].handle - 1 == fd)
			return &host.contexts[slot];
	return NULL;
}

int driver_open(unsigned unit)
{
	for (unsigned slot = 0; slot < MAX_FILES; slot++) {
		struct context *context = &host.contexts[slot];
		int fd;

		if (context->handle)
			continue;
		fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
		if (fd < 0)
			return -errno;
		context->unit = unit;
		context->handle = fd + 1;
		if (slot >= host.file_limit)
			host.file_limit = slot + 1;
		return fd;
	}
	return -EMFILE;
}

void driver_release(struct context *context)
{
	context->handle = 0;
	if (!context->number)
		return;
	munmap(context->memory, context->region_start[REGION_COUNT]);
	close(context->memory_fd);
	free(context->requests);
	free(context->expected);
	memset(&context->unit, 0, sizeof(*context) - offsetof(struct context, unit));
	host.assigned--;
}

void driver_close(struct context *context)
{
	/* An adapter would have sent the last packets by now. */
	if (context->number)
		host_step();
	driver_release(context);
}

static bool number_taken(unsigned unit, unsigned number)
{
	for (struct context *context = NULL; (context = next_context(context));) {
		if (context->unit == unit && context->number == number)
			return true;
	}
	return false;
}

unsigned driver_free_contexts(unsigned unit)
{
	unsigned count = UNIT_CONTEXTS;

	for (struct context *context = NULL; (context = next_context(context));) {
		count -= context->unit == unit;
	}
	return count;
}

static struct sizes choose_sizes(void)
{
	static const struct sizes choices[] = {
		{ 1024, 2048, 128, 32, 256 * 1024, 128 },
		{ 45, 32, 64, 8, 16 * 1024, 4 },
		{ 333, 480, 128, 24, 64 * 1024, 32 },
		{ 161, 96, 64, 16, 32 * 1024, 16 },
	};
	const char *choice = getenv("HFI1_MODEL_SIZES");
	const struct sizes *headers, *eager;

	if (!choice || !*choice || !strcmp(choice, "usual"))
		return choices[0];
	if (!strcmp(choice, "small"))
		return choices[1];
	errno = EINVAL;
	if (strcmp(choice, "varied") != 0)
		host_fail("HFI1_MODEL_SIZES is not usual, small or varied");
	headers = &choices[host_random() % 4];
	eager = &choices[host_random() % 4];
	return (struct sizes){
		.credits = choices[host_random() % 4].credits,
		.headers = headers->headers,
		.header_size = headers->header_size,
		.eager_buffers = eager->eager_buffers,
		.eager_size = eager->eager_size,
		.sdma_slots = choices[host_random() % 4].sdma_slots,
	};
}

static void allocate_memory(struct context *context)
{
	const struct sizes *sizes = &context->sizes;
	const size_t lengths[REGION_COUNT] = {
		[REGION_PIO] = (size_t)sizes->credits * BLOCK,
		[REGION_PIO_START] = (size_t)sizes->credits * BLOCK,
		[REGION_CREDITS] = PAGE,
		[REGION_HEADERS] = (size_t)sizes->headers * sizes->header_size,
		[REGION_EAGER] = (size_t)sizes->eager_buffers * sizes->eager_size,
		[REGION_REGISTERS] = PAGE,
		[REGION_EVENTS] = PAGE,
		[REGION_STATUS] = PAGE,
		[REGION_SDMA] = sizes->sdma_slots * sizeof(struct hfi1_sdma_comp_entry),
	};
	size_t total = 0;

	for (int region = 0; region < REGION_COUNT; region++) {
		total += round_up(lengths[region], PAGE);
		context->region_start[region + 1] = total;
	}
	context->memory_fd = memfd_create("hfi1-model", MFD_CLOEXEC);
	if (context->memory_fd < 0 || ftruncate(context->memory_fd, (off_t)total))
		host_fail("cannot create a context's memory");
	context->memory =
		mmap(NULL, total, PROT_READ | PROT_WRITE, MAP_SHARED, context->memory_fd, 0);
	context->requests = calloc(sizes->sdma_slots, sizeof(*context->requests));
	context->expected = calloc(EXPECTED_ENTRIES, sizeof(*context->expected));
	if (context->memory == MAP_FAILED || !context->requests || !context->expected)
		host_fail("cannot allocate a context's memory");
}

static uint16_t job_key(void)
{
	uint16_t key = (uint16_t)getuid();

	return getuid() && key < 64 ? key | 0x8000 : key;
}

static int assign(struct context *context, const struct hfi1_user_info *info)
{
	const struct unit *unit = &host.units[context->unit];
	unsigned number = FIRST_CONTEXT;

	if (context->number || info->subctxt_cnt > HFI1_MAX_SHARED_CTXTS)
		return -EINVAL;
	if (info->userversion >> HFI1_SWMAJOR_SHIFT != HFI1_USER_SWMAJOR)
		return -ENODEV;
	if (info->subctxt_cnt)
		return -EOPNOTSUPP;
	if (unit->failed || clock_now() < unit->frozen_until)
		return -EIO;
	if (!driver_free_contexts(context->unit))
		return -EBUSY;
	while (number_taken(context->unit, number))
		number++;
	context->number = number;
	context->job_key = job_key();
	context->sizes = choose_sizes();
	allocate_memory(context);
	send_reset(context);
	receive_start(context);
	fault_publish_status(context->unit);
	host.assigned++;
	host_start();
	return 0;
}

static int describe_context(const struct context *context, struct hfi1_ctxt_info *info)
{
	*info = (struct hfi1_ctxt_info){
		.runtime_flags = DEFAULT_FLAGS | HFI1_CAP_TID_UNMAP,
		.rcvegr_size = context->sizes.eager_size,
		.num_active = host.unit_count,
		.unit = context->unit,
		.ctxt = context->number,
		.rcvtids = context->sizes.eager_buffers + EXPECTED_ENTRIES,
		.credits = context->sizes.credits,
		.rec_cpu = UINT16_MAX,
		.send_ctxt = 160 - context->number,
		.egrtids = context->sizes.eager_buffers,
		.rcvhdrq_cnt = context->sizes.headers,
		.rcvhdrq_entsize = context->sizes.header_size,
		.sdma_ring_size = context->sizes.sdma_slots,
	};
	return 0;
}

static uint64_t token_of(const struct context *context, enum region region)
{
	return TOKEN_MAGIC << 32 | (uint64_t)region << 24 | (uint64_t)context->number << 16 |
	       region_skew(context, region);
}

static int describe_regions(const struct context *context, struct hfi1_base_info *info)
{
	*info = (struct hfi1_base_info){
		.hw_version = 0x03020010 | host.chip << 8,
		.sw_version = VERSION,
		.jkey = context->job_key,
		.bthqp = KDETH_PREFIX,
		.sc_credits_addr = token_of(context, REGION_CREDITS),
		.pio_bufbase_sop = token_of(context, REGION_PIO_START),
		.pio_bufbase = token_of(context, REGION_PIO),
		.rcvhdr_bufbase = token_of(context, REGION_HEADERS),
		.rcvegr_bufbase = token_of(context, REGION_EAGER),
		.sdma_comp_bufbase = token_of(context, REGION_SDMA),
		.user_regbase = token_of(context, REGION_REGISTERS),
		.events_bufbase = token_of(context, REGION_EVENTS),
		.status_bufbase = token_of(context, REGION_STATUS),
	};
	return 0;
}

static int set_pkey(struct context *context, uint16_t pkey)
{
	if ((pkey & 0x7fff) == 0x7fff)
		return -EINVAL;
	if (!sysfs_has_pkey(pkey))
		return -ENOENT;
	context->pkey = pkey;
	return 0;
}

static void nap_unlocked(void)
{
	pthread_mutex_unlock(&host.lock);
	usleep(500);
	pthread_mutex_lock(&host.lock);
}

static int reset(struct context *context)
{
	const struct unit *unit = &host.units[context->unit];
	uint64_t deadline = clock_now() + SECOND;

	while (!context->halted && clock_now() < deadline)
		nap_unlocked();
	if (!context->halted)
		return -ENOLCK;
	while (context->frozen && clock_now() < unit->frozen_until)
		nap_unlocked();
	if (unit->failed)
		return -ENODEV;
	if (context->frozen)
		receive_start(context);
	send_reset(context);
	send_report_credits(context, CREDITS_FORCED);
	host_note(EVENT_RESET);
	return 0;
}

static int control_reception(struct context *context, int start)
{
	if (start)
		receive_start(context);
	else
		context->receiving = false;
	return 0;
}

int driver_ioctl(struct context *context, unsigned command, void *argument)
{
	if (!argument && _IOC_SIZE(command))
		return -EFAULT;
	if (command == HFI1_IOCTL_GET_VERS) {
		*(int *)argument = VERSION;
		return 0;
	}
	if (command == HFI1_IOCTL_ASSIGN_CTXT)
		return assign(context, argument);
	if (!context->number)
		return -EINVAL;
	switch (command) {
	case HFI1_IOCTL_CTXT_INFO:
		return describe_context(context, argument);
	case HFI1_IOCTL_USER_INFO:
		return describe_regions(context, argument);
	case HFI1_IOCTL_TID_UPDATE:
		return expected_register(context, argument);
	case HFI1_IOCTL_TID_FREE:
		return expected_free(context, argument);
	case HFI1_IOCTL_CREDIT_UPD:
		send_step(context);
		send_report_credits(context, CREDITS_FORCED);
		return 0;
	case HFI1_IOCTL_RECV_CTRL:
		return control_reception(context, *(int *)argument);
	case HFI1_IOCTL_POLL_TYPE:
		context->urgent_only = *(int *)argument == HFI1_POLL_TYPE_URGENT;
		receive_clear_signal(context);
		return 0;
	case HFI1_IOCTL_ACK_EVENT:
		*region_words(context, REGION_EVENTS) &= ~*(unsigned long *)argument;
		return 0;
	case HFI1_IOCTL_SET_PKEY:
		return set_pkey(context, *(uint16_t *)argument);
	case HFI1_IOCTL_CTXT_RESET:
		return reset(context);
	default:
		return -EINVAL;
	}
}

int driver_mmap(struct context *context, void **address, size_t length, int protection, int flags,
		uint64_t token)
{
	enum region region = bits(token, 27, 24);
	bool read_only =
		region == REGION_CREDITS || region == REGION_EAGER || region == REGION_STATUS;
	bool inherited = region > REGION_CREDITS && region != REGION_REGISTERS;

	if (!context->number || !(flags & MAP_SHARED) || region >= REGION_COUNT ||
	    token != (token_of(context, region) & ~(uint64_t)(PAGE - 1)))
		return -EINVAL;
	if (read_only && protection & PROT_WRITE)
		return -EPERM;
	if (round_up(length, PAGE) !=
	    context->region_start[region + 1] - context->region_start[region])
		return -EINVAL;
	/* Device memory counts against no limit on locked pages. */
	*address = mmap(*address, length, protection, flags & ~MAP_LOCKED, context->memory_fd,
			(off_t)context->region_start[region]);
	if (*address == MAP_FAILED)
		return -errno;
	if (!inherited)
		madvise(*address, length, MADV_DONTFORK);
	return 0;
}
