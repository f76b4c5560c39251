/*
 * Copying bursts and long payloads into the pool. An ordinary store must first take its line out of
 * the receiver's cache. Between cores that share a last-level cache, that is twice as fast as a
 * non-temporal store, and between others several times slower. Processes move, and a virtual
 * machine hides its topology, so each channel now and then times both.
 */
#include "shm/channel.h"

#ifdef __x86_64__
#include <emmintrin.h>

#define SAMPLE_SIZE ((size_t)4096)
#define SAMPLE_PERIOD 255
/* An interrupt can spoil one sample, so it takes this many to change the method. */
#define VOTES 4

static void copy_nontemporal(char *to, const char *from, size_t length)
{
	size_t whole = length & ~(size_t)(CACHE_LINE - 1);

	for (size_t line = 0; line < whole; line += CACHE_LINE) {
		for (size_t at = line; at < line + CACHE_LINE; at += sizeof(__m128i))
			_mm_stream_si128((__m128i *)(to + at),
					 _mm_loadu_si128((const __m128i *)(from + at)));
	}
	copy_bytes(to + whole, from + whole, length - whole);
	/* The release store that publishes the entry does not order non-temporal stores. */
	_mm_sfence();
}

static void copy(bool nontemporal, char *to, const char *from, size_t length)
{
	if (nontemporal)
		copy_nontemporal(to, from, length);
	else
		copy_long(to, from, length);
}

static void vote(struct copy_method *method, bool nontemporal)
{
	method->votes = nontemporal == method->nontemporal ? 0 : (method->votes + 1) % VOTES;
	method->nontemporal = method->votes ? method->nontemporal : nontemporal;
	method->countdown = method->votes ? 0 : SAMPLE_PERIOD;
}

/*
 * Times the start of one payload by ordinary stores, and as much of the next by the others. On the
 * halves of one short payload, the fence would decide every time. Returns the bytes copied.
 */
static size_t sample(struct copy_method *method, char *to, const char *from, size_t length)
{
	bool second = method->sampled && method->sampled <= length;
	size_t size = second ? method->sampled
			     : min_size(length, SAMPLE_SIZE) & ~(size_t)(CACHE_LINE - 1);
	uint64_t time;

	_mm_mfence();
	time = clock_now();
	copy(second, to, from, size);
	_mm_mfence();
	time = min_size(clock_now() - time, UINT32_MAX);
	/* A change to non-temporal stores needs a margin, since the receiver then reads memory. */
	if (second)
		vote(method, time + (method->nontemporal ? 0 : time / 4) < method->cached_time);
	method->cached_time = (uint32_t)time;
	method->sampled = second ? 0 : (uint16_t)size;
	return size;
}

void shm_copy(struct copy_method *method, char *to, const char *from, size_t length)
{
	size_t done = 0;

	if (method->countdown)
		method->countdown--;
	else
		done = sample(method, to, from, length);
	copy(method->nontemporal, to + done, from + done, length - done);
}
#else
void shm_copy(struct copy_method *method, char *to, const char *from, size_t length)
{
	copy_long(to, from, length);
}
#endif
