/*
 * Copying long payloads into the pool. An ordinary store must first take its line out of the
 * receiver's cache. Between cores that share a last-level cache, that is twice as fast as a
 * non-temporal store, and between others several times slower. Processes move, and a virtual
 * machine hides its topology, so each channel now and then times both.
 */
#include "shm/channel.h"

#ifdef __x86_64__
#include <emmintrin.h>

#define SAMPLE_SIZE ((size_t)4096)
#define SAMPLE_PERIOD 128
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

static uint64_t time_copy(bool nontemporal, char *to, const char *from)
{
	uint64_t start = clock_now();

	if (nontemporal)
		copy_nontemporal(to, from, SAMPLE_SIZE);
	else
		copy_long(to, from, SAMPLE_SIZE);
	_mm_mfence();
	return clock_now() - start;
}

void shm_copy(struct copy_method *method, char *to, const char *from, size_t length)
{
	if (length >= 2 * SAMPLE_SIZE && !method->countdown--) {
		uint64_t cached = time_copy(false, to, from);
		/* The margin is for the receiver, who must fetch non-temporal data from memory. */
		bool wins = 3 * time_copy(true, to + SAMPLE_SIZE, from + SAMPLE_SIZE) < 2 * cached;

		method->votes = wins == method->nontemporal ? 0 : (method->votes + 1) % VOTES;
		method->nontemporal = method->votes ? method->nontemporal : wins;
		method->countdown = method->votes ? 0 : SAMPLE_PERIOD;
		to += 2 * SAMPLE_SIZE, from += 2 * SAMPLE_SIZE, length -= 2 * SAMPLE_SIZE;
	}
	if (method->nontemporal)
		copy_nontemporal(to, from, length);
	else
		copy_long(to, from, length);
}
#else
void shm_copy(struct copy_method *method, char *to, const char *from, size_t length)
{
	copy_long(to, from, length);
}
#endif
