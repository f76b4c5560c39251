/* The double's streams, events and copies. Work waits in its stream until somebody asks for it. */
#include "model.h"

#include <limits.h>
#include <stdatomic.h>
#include <unistd.h>

#define POLLS_PER_COPY 3

/* A copy, or a wait for a word of memory to reach a value. */
struct work {
	struct work *next;
	struct range *ranges[2]; /* NULL for host memory that is not pinned */
	char *to, *from;
	size_t length;
	int weight;
	CUresult failure;
	unsigned delay_ms;
	_Atomic unsigned *word;
	unsigned value;
};

struct CUevent_st {
	CUcontext context;
	unsigned long long context_id;
	CUstream stream;
	uint64_t number; /* of the last work before it */
	int polls;
	CUresult failure; /* of that work */
	struct CUevent_st *next;
};

static CUstream streams;
static CUevent events;
static CUstream capturing;
static bool capture_spoiled;
static _Thread_local CUstreamCaptureMode capture_mode;

static void check_alive(CUcontext context, unsigned long long id)
{
	if (context->id != id)
		violation("a stream or an event is used after it or its context was destroyed");
}

static CUstream queue_of(CUstream stream)
{
	if (!stream)
		return &current_context()->default_stream;
	check_alive(stream->context, stream->context_id);
	return stream->follows_default ? &stream->context->default_stream : stream;
}

static void append(CUstream queue, struct work *work)
{
	*(queue->first ? &queue->last->next : &queue->first) = work;
	queue->last = work;
	queue->issued++;
}

static void remove_first(CUstream queue)
{
	struct work *work = queue->first;

	queue->first = work->next;
	queue->finished++;
	for (int i = 0; i < 2; i++)
		if (work->ranges[i])
			work->ranges[i]->copies--;
	counts.copies_pending -= work->weight;
	free(work);
}

/* Does the work up to that number. Returns false if the stream is blocked before that. */
static bool advance(CUstream queue, uint64_t number)
{
	while (queue->finished < number) {
		struct work *work = queue->first;

		if (work->word && (int)(*work->word - work->value) < 0)
			return false;
		if (work->ranges[0] && is_stale(work->ranges[0]))
			violation("a copy writes to memory that its process has freed");
		if (work->failure) {
			queue->failed = queue->finished + 1;
			queue->failure = work->failure;
		} else if (!work->word) {
			if (work->delay_ms)
				usleep(1000 * work->delay_ms);
			memmove(work->to, work->from, work->length);
		}
		remove_first(queue);
	}
	return true;
}

static void wait_for(CUstream queue, uint64_t number)
{
	if (!advance(queue, number))
		violation("deadlock: a call waits behind the blocked default stream");
}

void wait_for_default_stream(void)
{
	CUstream queue = queue_of(NULL);

	wait_for(queue, queue->issued);
}

static void drop_queue(CUstream queue)
{
	while (queue->first)
		remove_first(queue);
}

void drop_work(CUcontext context)
{
	drop_queue(&context->default_stream);
	for (CUstream stream = streams; stream; stream = stream->next)
		if (stream->context == context)
			drop_queue(stream);
}

void forget_streams(void)
{
	for (CUstream stream = streams; stream; stream = stream->next)
		drop_work(stream->context);
}

/* Where the bytes of one side of a copy are, or NULL if the range is not all in one allocation. */
static char *resolve(CUdeviceptr address, size_t length, struct range **found)
{
	struct range *range = find_range(address), *last = find_range(address + length - 1);
	size_t offset;

	*found = range;
	if (range != last)
		return NULL;
	if (!range)
		return (char *)(uintptr_t)address;
	offset = address - (uintptr_t)range->base;
	if (!range->accessible || offset + length > range->size)
		return NULL;
	/* A mapping of another process's memory belongs to the context that opened it. */
	if (range->kind == IMPORTED && range->context != current_context())
		return NULL;
	return range->bytes + offset;
}

static bool on_device(const struct range *range)
{
	return range && range->kind != PINNED;
}

static CUresult issue_copy(CUdeviceptr to, CUdeviceptr from, size_t length, CUstream stream)
{
	struct work work = { .length = length, .weight = weight() };
	CUstream queue = queue_of(stream);
	CUresult refusal;

	if (stream && stream->context != current_context())
		return CUDA_ERROR_INVALID_HANDLE;
	if (!length)
		return CUDA_SUCCESS;
	work.to = resolve(to, length, &work.ranges[0]);
	work.from = resolve(from, length, &work.ranges[1]);
	if (!work.to || !work.from)
		return CUDA_ERROR_INVALID_VALUE;
	refusal = injected_failure("copy");
	if (refusal)
		return refusal;
	work.failure = injected_failure("late copy");
	work.delay_ms = injected_failure("slow copy");
	for (int i = 0; i < 2; i++)
		if (work.ranges[i])
			work.ranges[i]->copies++;
	append(queue, memcpy(must_allocate(sizeof(work)), &work, sizeof(work)));
	counts.copies += work.weight;
	counts.device_copies +=
		work.weight && on_device(work.ranges[0]) && on_device(work.ranges[1]);
	counts.bytes += work.weight * length;
	counts.copies_pending += work.weight;
	if (counts.most_pending < counts.copies_pending)
		counts.most_pending = counts.copies_pending;
	return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t length, CUstream stream)
{
	ENTER(IN_CONTEXT);
	return issue_copy(to, from, length, stream);
}

static bool may_be_late(const struct range *range)
{
	return on_device(range) && !range->synchronous;
}

/* Between devices even this call returns before the copy has finished. */
CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t length)
{
	CUresult result;

	ENTER(IN_CONTEXT | UNSAFE_IN_CAPTURE);
	result = issue_copy(to, from, length, NULL);
	if (!result && !(may_be_late(find_range(to)) && may_be_late(find_range(from))))
		wait_for_default_stream();
	return result;
}

CUresult cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr address, unsigned value,
				unsigned flags)
{
	struct range *range;
	struct work *work;
	char *word;

	ENTER(IN_CONTEXT);
	word = resolve(address, sizeof(value), &range);
	if (!word || !range || flags != CU_STREAM_WAIT_VALUE_GEQ)
		return CUDA_ERROR_INVALID_VALUE;
	work = must_allocate(sizeof(*work));
	work->word = (_Atomic unsigned *)word;
	work->value = value;
	append(queue_of(stream), work);
	return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
	ENTER(IN_CONTEXT);
	*stream = must_allocate(sizeof(**stream));
	**stream = (struct CUstream_st){ .context = current_context(),
					 .context_id = current_context()->id,
					 .follows_default = !(flags & CU_STREAM_NON_BLOCKING),
					 .next = streams };
	streams = *stream;
	counts.streams += weight();
	return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
	ENTER(STARTED);
	check_alive(stream->context, stream->context_id);
	stream->context_id = ULLONG_MAX;
	counts.streams -= weight();
	return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
	CUstream queue;
	uint64_t before;

	ENTER((stream ? STARTED : IN_CONTEXT) | UNSAFE_IN_CAPTURE);
	queue = queue_of(stream);
	before = queue->finished;
	wait_for(queue, queue->issued);
	return queue->failed > before ? queue->failure : CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
	ENTER(IN_CONTEXT);
	*event = must_allocate(sizeof(**event));
	**event = (struct CUevent_st){ .context = current_context(),
				       .context_id = current_context()->id,
				       .next = events };
	events = *event;
	counts.events += weight();
	return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
	ENTER(IN_CONTEXT);
	check_alive(event->context, event->context_id);
	if (event->context != (stream ? stream->context : current_context()))
		return CUDA_ERROR_INVALID_HANDLE;
	event->stream = queue_of(stream);
	event->number = event->stream->issued;
	event->polls = 0;
	event->failure = event->stream->first ? event->stream->last->failure : CUDA_SUCCESS;
	return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
	ENTER(STARTED | UNSAFE_IN_CAPTURE);
	check_alive(event->context, event->context_id);
	if (event->stream && event->stream->finished < event->number &&
	    (++event->polls < POLLS_PER_COPY || !advance(event->stream, event->number)))
		return CUDA_ERROR_NOT_READY;
	return event->failure;
}

CUresult cuEventSynchronize(CUevent event)
{
	ENTER(STARTED | UNSAFE_IN_CAPTURE);
	check_alive(event->context, event->context_id);
	if (event->stream)
		wait_for(event->stream, event->number);
	return event->failure;
}

/* While any thread captures a graph, a call that is unsafe then fails, and spoils the capture. */
CUresult check_capture(void)
{
	if (!capturing || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
		return CUDA_SUCCESS;
	capture_spoiled = true;
	return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
	CUstreamCaptureMode old = capture_mode;

	ENTER(STARTED);
	capture_mode = *mode;
	*mode = old;
	return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
	ENTER(IN_CONTEXT);
	if (!stream || capturing || mode != CU_STREAM_CAPTURE_MODE_GLOBAL)
		return CUDA_ERROR_NOT_SUPPORTED;
	capturing = stream;
	capture_spoiled = false;
	return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
	ENTER(IN_CONTEXT);
	if (stream != capturing)
		return CUDA_ERROR_INVALID_VALUE;
	capturing = NULL;
	*graph = NULL;
	return capture_spoiled ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}
