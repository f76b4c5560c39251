/* Maps the buffers, opens the endpoint as an MPI library would, and meets the other side. */
#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>

#include "bench.h"

size_t window_for(const struct options *options, size_t size)
{
	if (size <= WINDOW_BYTES / options->window)
		return options->window;
	return size < WINDOW_BYTES ? WINDOW_BYTES / size : 1;
}

static size_t whole_pages(size_t size)
{
	return (size + PAGE - 1) / PAGE * PAGE;
}

void setup_memory(struct bench *bench)
{
	const struct options *options = &bench->options;
	size_t head = whole_pages(sizeof(struct scratch) + (options->posted + options->unexpected) *
								   sizeof(struct standing));
	size_t buffer = PAGE;
	char *memory;

	for (size_t i = 0; i < options->size_count; i++) {
		size_t size = options->sizes[i];
		size_t needed = whole_pages(
			options->offset + size * (options->touch ? window_for(options, size) : 1));

		if (needed > buffer)
			buffer = needed;
	}
	bench->scratch_size = head;
	bench->mapped = head + 2 * buffer;
	memory = mmap(NULL, bench->mapped, PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	if (memory == MAP_FAILED)
		fail(errno, "cannot map %zu bytes of buffers: %s", bench->mapped, strerror(errno));
	bench->scratch = (struct scratch *)memory;
	bench->scratch->addend = 1;
	bench->standing = (struct standing *)(bench->scratch + 1);
	bench->outgoing = memory + head + options->offset;
	bench->incoming = bench->outgoing + buffer;
	bench->exposed = memory;
	if (options->uses_gpu)
		device_start(bench);
}

static struct fi_info *make_hints(const struct options *options)
{
	struct fi_info *hints =
		tool_ep_hints(options->provider, options->domain, FI_EP_RDM, FI_TAGGED);

	if (options->tests[TEST_READ] || options->tests[TEST_WRITE])
		hints->caps |= FI_RMA;
	if (options->tests[TEST_FETCH_ADD])
		hints->caps |= FI_ATOMIC;
	if (options->uses_gpu) {
		hints->caps |= FI_HMEM;
		hints->domain_attr->mr_mode |= FI_MR_HMEM;
	}
	if (options->delivery)
		hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	if (options->thread_safe)
		hints->domain_attr->threading = FI_THREAD_SAFE;
	hints->domain_attr->progress = options->progress;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->rx_attr->msg_order = FI_ORDER_SAS;
	return hints;
}

/* The clock starts before fi_allocinfo, in case a library starts up in its first call. */
static void open_endpoint(struct bench *bench)
{
	const struct options *options = &bench->options;
	struct sockaddr_storage near;
	struct fi_info *hints;
	double start;

	control_local_address(&bench->control, &near);
	start = seconds_now();
	hints = make_hints(options);
	tool_ep_open(&bench->ep, tool_ep_find(hints, options->source, &near), options->blocking);
	bench->startup = seconds_now() - start;
	fi_freeinfo(hints);
}

/* A count of 0 drives progress and leaves the completions for the loop that expects them. */
static int keep_progress(void *argument)
{
	struct bench *bench = argument;

	tool_ep_poll(&bench->ep, 0, false);
	if (bench->joining)
		tool_ep_poll(bench->joining, 0, false);
	sched_yield();
	return 0;
}

static void share_region(struct bench *bench)
{
	struct tool_ep *ep = &bench->ep;
	const bool *tests = bench->options.tests;
	bool remote = tests[TEST_READ] || tests[TEST_WRITE] || tests[TEST_FETCH_ADD];
	bool virtual = ep->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
	uint64_t access = remote ? FI_REMOTE_READ | FI_REMOTE_WRITE : 0;

	if (bench->options.uses_gpu) {
		tool_ep_register(ep, bench->scratch, bench->scratch_size, 0);
		device_register(bench, access);
	} else {
		tool_ep_register(ep, bench->scratch, bench->mapped, access);
		bench->payload_descriptor = ep->descriptor;
	}
	if (!remote)
		return;
	bench->remote_base = control_swap(&bench->control, virtual ? (uintptr_t)bench->exposed : 0);
	bench->remote_key = control_swap(
		&bench->control, fi_mr_key(ep->second_region ? ep->second_region : ep->region));
}

void setup_fabric(struct bench *bench)
{
	const struct options *options = &bench->options;

	/* The leader goes first, so that it times its start-up alone and reports a bad hint once.
	 */
	if (!bench->leader)
		control_receive(&bench->control);
	open_endpoint(bench);
	if (bench->leader)
		control_send(&bench->control, 0);
	for (size_t i = 0; i < options->size_count; i++)
		if (options->sizes[i] > bench->ep.info->ep_attr->max_msg_size)
			fail(FI_EMSGSIZE, "--sizes has %zu, and the provider's limit is %zu",
			     options->sizes[i], bench->ep.info->ep_attr->max_msg_size);
	bench->ep.peer = tool_ep_swap_names(&bench->ep, &bench->ep, &bench->control);
	share_region(bench);
	bench->ignore = options->mask ? IGNORED_BITS : 0;
	bench->control.idle = keep_progress;
	bench->control.idle_argument = bench;
	control_swap(&bench->control, 0);
}

void setup_close(struct bench *bench)
{
	control_swap(&bench->control, 0);
	bench->control.idle = NULL;
	if (!bench->options.floor)
		tool_ep_close(&bench->ep);
	munmap(bench->scratch, bench->mapped);
}
