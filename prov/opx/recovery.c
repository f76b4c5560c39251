/*
 * Brings a context back after a send halt, a freeze of the adapter, or a loss of the link.
 *
 * A halt stops the send side only. A freeze stops both, and a link that goes down causes one. None
 * of them wakes a sleeper: they show in three words of memory, which are read on every pass.
 */
#include "opx/context.h"

#include <errno.h>
#include <sys/ioctl.h>

#include <rdma/hfi/hfi1_user.h>

#include "base/log.h"

#define PORT_READY (HFI1_STATUS_IB_CONF | HFI1_STATUS_IB_READY)
#define EVENTS (HFI1_EVENT_FROZEN | HFI1_EVENT_LINKDOWN | HFI1_EVENT_LID_CHANGE)

/* The driver waits up to two seconds in each. */
#define RESET_ATTEMPTS 5

enum {
	STATUS_DEVICE,
	STATUS_PORT
};

/* The driver and the adapter write these words, which order no other data. */
static uint64_t peek(const _Atomic uint64_t *word)
{
	return atomic_load_explicit(word, memory_order_relaxed);
}

static bool halted(const struct hfi_context *context)
{
	return le64toh(peek(context->pio.credit_word)) & CREDIT_HALTED;
}

static bool port_ready(const struct hfi_context *context)
{
	return (peek(&context->status[STATUS_PORT]) & PORT_READY) == PORT_READY;
}

bool hfi_needs_recovery(const struct hfi_context *context)
{
	return context->stopped || halted(context) || peek(context->events) & EVENTS ||
	       !port_ready(context);
}

static int give_up(struct hfi_context *context, int error, const char *why)
{
	context->error =
		refuse(context->adapter.provider, FI_LOG_EP_DATA, error,
		       "%s: context %u is lost: %s\n", context->adapter.name, context->number, why);
	return error;
}

/* Events are acknowledged before they are dealt with, so that a second one is never erased. */
static void note_events(struct hfi_context *context)
{
	unsigned long events = peek(context->events) & EVENTS;

	if (events)
		ioctl(context->fd, HFI1_IOCTL_ACK_EVENT, &events);
	context->frozen |= !!(events & HFI1_EVENT_FROZEN);
	context->needs_reset |= events & HFI1_EVENT_FROZEN || halted(context);
	if (!context->stopped)
		log_warn(context->adapter.provider, FI_LOG_EP_DATA,
			 "%s: context %u has stopped, and will resume by itself: %s\n",
			 context->adapter.name, context->number,
			 events & HFI1_EVENT_LINKDOWN || !port_ready(context) ? "the link is down"
			 : context->frozen				      ? "the adapter froze"
			 : context->needs_reset ? "its send side halted"
						: "the port is being configured");
	context->stopped = true;
}

/* Returns 0, -FI_EAGAIN or a final error. */
static int reset_sending(struct hfi_context *context)
{
	pio_fence();
	if (ioctl(context->fd, HFI1_IOCTL_CTXT_RESET, NULL)) {
		/* ENOLCK means that the context is not halted, or that it is still frozen. */
		bool unsure = errno == ENOLCK;

		if (!unsure || ++context->failed_resets == RESET_ATTEMPTS)
			return give_up(context, -FI_EIO,
				       "the driver cannot restart it; see the kernel log");
		if (!context->maybe_unfrozen)
			return -FI_EAGAIN;
	}
	context->pio.position = context->pio.written = 0;
	context->needs_reset = false;
	context->failed_resets = 0;
	/* Whether a freeze that shows now began before the reset or after it, we cannot tell. */
	context->maybe_unfrozen = peek(context->events) & HFI1_EVENT_FROZEN;
	return context->maybe_unfrozen ? -FI_EAGAIN : 0;
}

/* Stopping and starting empties the queues, whatever a reset has or has not done to them. */
static int restart_reception(struct hfi_context *context)
{
	if (ioctl(context->fd, HFI1_IOCTL_RECV_CTRL, &(int){ 0 }) ||
	    ioctl(context->fd, HFI1_IOCTL_RECV_CTRL, &(int){ 1 }))
		return give_up(context, -FI_EIO, "the driver cannot restart its reception");
	receive_queue_rewind(&context->queue);
	context->frozen = false;
	return 0;
}

int hfi_recover(struct hfi_context *context)
{
	uint16_t lid;

	if (context->error)
		return context->error;
	note_events(context);
	if (peek(&context->status[STATUS_DEVICE]) & HFI1_STATUS_HWERROR)
		return give_up(context, -FI_EIO, "the adapter has failed; see the kernel log");
	if (!port_ready(context))
		return 0;
	lid = adapter_read_lid(&context->adapter);
	if (lid && lid != context->adapter.lid)
		return give_up(
			context, -FI_EADDRNOTAVAIL,
			"the port has a new LID, which voids its address; open a new endpoint");
	if (context->needs_reset && reset_sending(context))
		return context->error;
	if (context->frozen && restart_reception(context))
		return context->error;
	context->stopped = false;
	log_info(context->adapter.provider, FI_LOG_EP_DATA, "%s: context %u has resumed\n",
		 context->adapter.name, context->number);
	return 0;
}
