/* SHA-256 and its HMAC. Section numbers and one-letter names are those of FIPS 180-4. */
#include "base/sha256.h"

#include <endian.h>
#include <string.h>

#include "base/compiler.h"

#define BLOCK_SIZE 64
#define ROUNDS 64
#define STATE_WORDS 8

/* What HMAC mixes into each byte of the key, for its inner and its outer hash. */
#define INNER_PAD 0x36
#define OUTER_PAD 0x5c

struct hasher {
	uint32_t state[STATE_WORDS];
	uint64_t size; /* of the message so far; the last size % BLOCK_SIZE bytes wait in `block` */
	uint8_t block[BLOCK_SIZE];
};

/* The fractions of the cube roots of the first 64 primes (4.2.2). */
static const uint32_t round_constants[ROUNDS] = {
	0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4,
	0xab1c5ed5, 0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe,
	0x9bdc06a7, 0xc19bf174, 0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f,
	0x4a7484aa, 0x5cb0a9dc, 0x76f988da, 0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7,
	0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967, 0x27b70a85, 0x2e1b2138, 0x4d2c6dfc,
	0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85, 0xa2bfe8a1, 0xa81a664b,
	0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070, 0x19a4c116,
	0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
	0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7,
	0xc67178f2,
};

/* The fractions of the square roots of the first 8 primes (5.3.3). */
static const struct hasher fresh_hasher = {
	.state = { 0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c,
		   0x1f83d9ab, 0x5be0cd19 },
};

static uint32_t rotate_right(uint32_t word, unsigned int bits)
{
	return word >> bits | word << (32 - bits);
}

/* Step 1 of 6.2.2. */
static void expand_block(const uint8_t block[BLOCK_SIZE], uint32_t schedule[ROUNDS])
{
	memcpy(schedule, block, BLOCK_SIZE);
	for (size_t t = 0; t < 16; t++)
		schedule[t] = be32toh(schedule[t]);
	for (size_t t = 16; t < ROUNDS; t++) {
		uint32_t far = schedule[t - 15], near = schedule[t - 2];

		schedule[t] = schedule[t - 16] + schedule[t - 7] +
			      (rotate_right(far, 7) ^ rotate_right(far, 18) ^ far >> 3) +
			      (rotate_right(near, 17) ^ rotate_right(near, 19) ^ near >> 10);
	}
}

/* Steps 2 to 4 of 6.2.2. `work` holds the variables a to h. */
static void hash_block(struct hasher *hasher)
{
	uint32_t schedule[ROUNDS], work[STATE_WORDS];

	expand_block(hasher->block, schedule);
	memcpy(work, hasher->state, sizeof(work));
	for (size_t t = 0; t < ROUNDS; t++) {
		uint32_t a = work[0], e = work[4];
		uint32_t choice = (e & work[5]) ^ (~e & work[6]);
		uint32_t majority = (a & work[1]) ^ (a & work[2]) ^ (work[1] & work[2]);
		uint32_t t1 = work[7] + choice + round_constants[t] + schedule[t] +
			      (rotate_right(e, 6) ^ rotate_right(e, 11) ^ rotate_right(e, 25));
		uint32_t t2 =
			majority + (rotate_right(a, 2) ^ rotate_right(a, 13) ^ rotate_right(a, 22));

		for (size_t i = STATE_WORDS - 1; i; i--)
			work[i] = work[i - 1];
		work[4] += t1;
		work[0] = t1 + t2;
	}
	for (size_t i = 0; i < STATE_WORDS; i++)
		hasher->state[i] += work[i];
	explicit_bzero(schedule, sizeof(schedule));
}

static void hasher_add(struct hasher *hasher, const void *bytes, size_t size)
{
	for (size_t done = 0, step; done < size; done += step) {
		size_t waiting = hasher->size % BLOCK_SIZE;

		step = min_size(size - done, BLOCK_SIZE - waiting);
		memcpy(hasher->block + waiting, (const uint8_t *)bytes + done, step);
		hasher->size += step;
		if (waiting + step == BLOCK_SIZE)
			hash_block(hasher);
	}
}

/* Pads the message (5.1.1): a one bit, zeros, and its length in bits at the end of a block. */
static void hasher_finish(struct hasher *hasher, uint8_t result[SHA256_SIZE])
{
	static const uint8_t padding[BLOCK_SIZE] = { 0x80 };
	uint64_t bits = htobe64(hasher->size * 8);

	hasher_add(hasher, padding, BLOCK_SIZE - (hasher->size + sizeof(bits)) % BLOCK_SIZE);
	hasher_add(hasher, &bits, sizeof(bits));
	for (size_t i = 0; i < STATE_WORDS; i++)
		hasher->state[i] = htobe32(hasher->state[i]);
	memcpy(result, hasher->state, SHA256_SIZE);
	explicit_bzero(hasher, sizeof(*hasher));
}

void sha256(const void *bytes, size_t size, uint8_t result[SHA256_SIZE])
{
	struct hasher hasher = fresh_hasher;

	hasher_add(&hasher, bytes, size);
	hasher_finish(&hasher, result);
}

/* One of HMAC's two hashes: of the key mixed with a pad, and then the parts. */
static void hash_keyed(const uint8_t key[BLOCK_SIZE], uint8_t pad, const struct iovec *parts,
		       size_t count, uint8_t result[SHA256_SIZE])
{
	struct hasher hasher = fresh_hasher;
	uint8_t mixed[BLOCK_SIZE];

	for (size_t i = 0; i < BLOCK_SIZE; i++)
		mixed[i] = key[i] ^ pad;
	hasher_add(&hasher, mixed, sizeof(mixed));
	explicit_bzero(mixed, sizeof(mixed));
	for (size_t i = 0; i < count; i++)
		hasher_add(&hasher, parts[i].iov_base, parts[i].iov_len);
	hasher_finish(&hasher, result);
}

void hmac_sha256(const void *key, size_t key_size, const struct iovec *parts, size_t count,
		 uint8_t result[SHA256_SIZE])
{
	uint8_t key_block[BLOCK_SIZE] = { 0 }, inner[SHA256_SIZE];

	if (key_size > BLOCK_SIZE)
		sha256(key, key_size, key_block);
	else if (key_size)
		memcpy(key_block, key, key_size);
	hash_keyed(key_block, INNER_PAD, parts, count, inner);
	hash_keyed(key_block, OUTER_PAD, &(struct iovec){ inner, sizeof(inner) }, 1, result);
	explicit_bzero(key_block, sizeof(key_block));
}

bool secrets_equal(const void *a, const void *b, size_t size)
{
	/* Volatile, so that the compiler cannot stop at the first difference. */
	const volatile uint8_t *first = a, *second = b;
	uint8_t differences = 0;

	for (size_t i = 0; i < size; i++)
		differences |= first[i] ^ second[i];
	return !differences;
}
