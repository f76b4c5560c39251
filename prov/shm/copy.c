/*
 * Copying long payloads into the pool. An ordinary store must first take its line out of the
 * receiver's cache. That is cheap between cores that share a last-level cache, and several times
 * slower than a non-temporal store between cores that do not.
 */
#include "shm/channel.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <emmintrin.h>

/* AMD's processors have a last-level cache for each few cores, so most peers do not share ours. */
bool shm_prefers_nontemporal(void)
{
	unsigned int vendor;

	__get_cpuid_max(0, &vendor);
	return vendor == signature_AMD_ebx;
}

void shm_copy_nontemporal(char *to, const char *from, size_t length)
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
#else
bool shm_prefers_nontemporal(void)
{
	return false;
}

void shm_copy_nontemporal(char *to, const char *from, size_t length)
{
	copy_long(to, from, length);
}
#endif
