/* SHA-256 (FIPS 180-4) and HMAC-SHA-256 (RFC 2104), for proving keys. None is on the data path. */
#ifndef WEFT_BASE_SHA256_H
#define WEFT_BASE_SHA256_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#define SHA256_SIZE 32

void sha256(const void *bytes, size_t size, uint8_t result[SHA256_SIZE]);

/* The message is the parts, one after another. The key may have any size. */
void hmac_sha256(const void *key, size_t key_size, const struct iovec *parts, size_t count,
		 uint8_t result[SHA256_SIZE]);

/* Takes the same time wherever the two differ, so that timing does not reveal a secret. */
bool secrets_equal(const void *a, const void *b, size_t size);

#endif
