/* The forms of address that fi_shm(7) describes. */
#include "shm/address.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"

#define STEM "fi_shm://"
#define SUFFIX_MASK 0xfffffff

static int checked_size(int length)
{
	return length > 0 && length < ADDRESS_MAX ? length + 1 : -FI_EINVAL;
}

static size_t address_size(uint32_t format)
{
	return 0;
}

static int canonical(uint32_t format, const void *address, void *result)
{
	int size = checked_size((int)strnlen(address, ADDRESS_MAX));

	if (size > 0)
		memcpy(result, address, (size_t)size);
	return size;
}

static int resolve(uint32_t format, const char *node, const char *service, void *result)
{
	if (node && strstr(node, "://"))
		return canonical(format, node, result);
	if (service)
		return checked_size(snprintf(result, ADDRESS_MAX, "fi_ns://%s%s%s",
					     node ? node : "", node ? ":" : "", service));
	if (node)
		return checked_size(snprintf(result, ADDRESS_MAX, STEM "%s", node));
	return checked_size(snprintf(result, ADDRESS_MAX, STEM "%d", (int)getpid()));
}

static int print(uint32_t format, const void *address, char *text, size_t size)
{
	return snprintf(text, size, "%s", (const char *)address);
}

const struct address_ops shm_addresses = {
	.size = address_size, .canonical = canonical, .resolve = resolve, .print = print
};

/* Keeps names distinct, since process ids repeat over time and between containers. */
static unsigned int random_suffix(void)
{
	unsigned int number;

	random_fill(&number, sizeof(number));
	return number & SUFFIX_MASK;
}

int shm_make_name(const char *source, char name[ADDRESS_MAX])
{
	const char *stem = !source				 ? ""
			   : strncmp(source, STEM, strlen(STEM)) ? NULL
								 : source + strlen(STEM);
	int length;

	if (!stem || strchr(stem, ':'))
		length = snprintf(name, ADDRESS_MAX, "%s", source);
	else if (stem[strspn(stem, "0123456789")])
		length = snprintf(name, ADDRESS_MAX, STEM "%s:%07x", stem, random_suffix());
	else /* MPI libraries exchange names as arrays, so these all have one length. */
		length = snprintf(name, ADDRESS_MAX, STEM "%06x:%07x", (unsigned int)getpid(),
				  random_suffix());
	return checked_size(length) < 0 ? -FI_EINVAL : 0;
}
