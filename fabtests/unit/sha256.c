/* SHA-256 and its HMAC against the published vectors, and the source of random bytes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "base/compiler.h"
#include "base/random.h"
#include "base/sha256.h"

struct repeated {
	const char *text;
	size_t times;
};

static size_t spell_out(char *bytes, struct repeated repeated)
{
	size_t size = strlen(repeated.text);

	for (size_t i = 0; i < repeated.times; i++)
		memcpy(bytes + i * size, repeated.text, size);
	return repeated.times * size;
}

static void expect(const uint8_t digest[SHA256_SIZE], const char *hexadecimal)
{
	char text[2 * SHA256_SIZE + 1];

	for (size_t i = 0; i < SHA256_SIZE; i++)
		snprintf(text + 2 * i, 3, "%02x", digest[i]);
	assert_string_equal(text, hexadecimal);
}

static void examples_for_fips_180_4(void **state)
{
	static char million[1000000];
	uint8_t digest[SHA256_SIZE];

	sha256("", 0, digest);
	expect(digest, "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
	sha256("abc", 3, digest);
	expect(digest, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
	sha256("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq", 56, digest);
	expect(digest, "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
	sha256(million, spell_out(million, (struct repeated){ "a", sizeof(million) }), digest);
	expect(digest, "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}

/* The RFC gives only the first half of the fifth result. */
static void cases_of_rfc_4231(void **state)
{
	static const struct {
		struct repeated key, message;
		const char *result;
	} cases[] = {
		{ { "\x0b", 20 },
		  { "Hi There", 1 },
		  "b0344c61d8db38535ca8afceaf0bf12b881dc200c9833da726e9376c2e32cff7" },
		{ { "Jefe", 1 },
		  { "what do ya want for nothing?", 1 },
		  "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843" },
		{ { "\xaa", 20 },
		  { "\xdd", 50 },
		  "773ea91e36800e46854db8ebd09181a72959098b3ef8c122d9635514ced565fe" },
		{ { "\1\2\3\4\5\6\7\10\11\12\13\14\15\16\17"
		    "\20\21\22\23\24\25\26\27\30\31",
		    1 },
		  { "\xcd", 50 },
		  "82558a389a443c0ea4cc819899f2083a85f0faa3e578f8077a2e3ff46729665b" },
		{ { "\x0c", 20 },
		  { "Test With Truncation", 1 },
		  "a3b6167473100ee06e0c796c2955552bfa6f7c0a6a8aef8b93f860aab0cd20c5" },
		{ { "\xaa", 131 },
		  { "Test Using Larger Than Block-Size Key - Hash Key First", 1 },
		  "60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54" },
		{ { "\xaa", 131 },
		  { "This is a test using a larger than block-size key and a larger than "
		    "block-size data. The key needs to be hashed before being used by the "
		    "HMAC algorithm.",
		    1 },
		  "9b09ffa71b942fcb27635fbcd5b0e944bfdc63644f0713938a7f51535c3a35e2" },
	};
	uint8_t digest[SHA256_SIZE];
	char key[256], message[256];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		size_t key_size = spell_out(key, cases[i].key);
		size_t size = spell_out(message, cases[i].message);

		for (size_t cut = 0; cut <= size; cut++) {
			struct iovec parts[] = { { message, cut },
						 { NULL, 0 },
						 { message + cut, size - cut } };

			hmac_sha256(key, key_size, parts, ARRAY_SIZE(parts), digest);
			expect(digest, cases[i].result);
		}
	}
}

/* Covers each way that a key or a message can end in a block. The result is that of Python's hmac.
 */
static void every_length(void **state)
{
	uint8_t bytes[200], digests[sizeof(bytes)][SHA256_SIZE], digest[SHA256_SIZE];

	for (size_t size = 0; size < sizeof(bytes); size++) {
		bytes[size] = (uint8_t)size;
		hmac_sha256(bytes, size, &(struct iovec){ bytes, size }, 1, digests[size]);
	}
	sha256(digests, sizeof(digests), digest);
	expect(digest, "c02995806664a9b7480ab6951581728b44bc5231925da885216b578161b36286");
}

static void any_bit_tells_secrets_apart(void **state)
{
	uint8_t a[SHA256_SIZE] = { 0 }, b[SHA256_SIZE] = { 0 };

	for (size_t bit = 0; bit < 8 * sizeof(a); bit++) {
		a[bit / 8] |= (uint8_t)(1 << bit % 8);
		assert_false(secrets_equal(a, b, sizeof(a)));
		b[bit / 8] = a[bit / 8];
		assert_true(secrets_equal(a, b, sizeof(a)));
	}
}

static void random_bytes_fill_the_buffer(void **state)
{
	uint64_t first[128] = { 0 }, second[128] = { 0 };

	random_fill(first, sizeof(first));
	random_fill(second, sizeof(second));
	for (size_t i = 0; i < ARRAY_SIZE(first); i++)
		assert_int_not_equal(first[i], second[i]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(examples_for_fips_180_4),
		cmocka_unit_test(cases_of_rfc_4231),
		cmocka_unit_test(every_length),
		cmocka_unit_test(any_bit_tells_secrets_apart),
		cmocka_unit_test(random_bytes_fill_the_buffer),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
