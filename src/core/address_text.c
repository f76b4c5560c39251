/* Prints an address in the "format://fields" form that scripts around fi_info know. */
#include <arpa/inet.h>
#include <inttypes.h>
#include <string.h>

#include "core/address_text.h"

/* The formats that we can take apart. A copy in here is aligned, and padded with zeroes. */
union address {
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
	struct {
		uint16_t family, partition_be;
		uint32_t flow;
		uint8_t gid[16];
		uint64_t service_be, service_mask, scope;
	} ib;
	struct {
		uint8_t gid[16];
		uint32_t queue_pair;
		uint16_t lid, partition, service;
		uint8_t level;
	} ud;
	struct {
		uint8_t gid[16];
		uint16_t queue_pair, padding;
		uint32_t key;
	} efa;
	uint64_t words[4];
	uint32_t word;
};

static uint32_t socket_format(const union address *address)
{
	switch (address->in.sin_family) {
	case AF_INET:
		return FI_SOCKADDR_IN;
	case AF_INET6:
		return FI_SOCKADDR_IN6;
	case AF_IB:
		return FI_SOCKADDR_IB;
	default:
		return FI_FORMAT_UNSPEC;
	}
}

static bool print_socket(struct text *text, uint32_t format, const union address *address)
{
	uint64_t service = be64toh(address->ib.service_be);
	char host[INET6_ADDRSTRLEN];

	switch (format == FI_SOCKADDR || format == FI_SOCKADDR_IP ? socket_format(address)
								  : format) {
	case FI_SOCKADDR_IN:
		inet_ntop(AF_INET, &address->in.sin_addr, host, sizeof(host));
		text_add(text, "fi_sockaddr_in://%s:%u", host, ntohs(address->in.sin_port));
		return true;
	case FI_SOCKADDR_IN6:
		inet_ntop(AF_INET6, &address->in6.sin6_addr, host, sizeof(host));
		text_add(text, "fi_sockaddr_in6://[%s]:%u", host, ntohs(address->in6.sin6_port));
		return true;
	case FI_SOCKADDR_IB:
		inet_ntop(AF_INET6, address->ib.gid, host, sizeof(host));
		text_add(text, "fi_sockaddr_ib://[%s]:0x%x:0x%x:0x%x", host,
			 ntohs(address->ib.partition_be), (unsigned int)(service >> 16 & 0xfff),
			 (uint8_t)be64toh(address->ib.scope));
		return true;
	default:
		return false;
	}
}

static bool print_device(struct text *text, uint32_t format, const union address *address)
{
	const uint64_t *words = address->words;
	char gid[INET6_ADDRSTRLEN];

	inet_ntop(AF_INET6, address->ud.gid, gid, sizeof(gid));
	switch (format) {
	case FI_ADDR_IB_UD:
		text_add(text, "fi_addr_ib_ud://%s:%x/%x/%x/%x", gid, address->ud.queue_pair,
			 address->ud.lid, address->ud.partition, address->ud.level);
		return true;
	case FI_ADDR_EFA:
		text_add(text, "fi_addr_efa://[%s]:%u:%u", gid, address->efa.queue_pair,
			 address->efa.key);
		return true;
	case FI_ADDR_PSMX2:
		text_add(text, "fi_addr_psmx2://%" PRIx64 ":%" PRIx64, words[0], words[1]);
		return true;
	case FI_ADDR_PSMX3:
		text_add(text, "fi_addr_psmx3://%" PRIx64 ":%" PRIx64 ":%" PRIx64 ":%" PRIx64,
			 words[0], words[1], words[2], words[3]);
		return true;
	case FI_ADDR_OPX:
		text_add(text, "fi_addr_opx://%016" PRIx64, words[0]);
		return true;
	case FI_ADDR_CXI:
		text_add(text, "fi_addr_cxi://0x%08x", address->word);
		return true;
	default:
		return false;
	}
}

void core_address_print(struct text *text, uint32_t format, const void *address, size_t length)
{
	union address copy;

	if (!address) {
		text_add(text, "(null)");
		return;
	}
	if (format == FI_ADDR_STR) {
		text_add(text, "%.*s", (int)(length < text->size ? length : text->size),
			 (const char *)address);
		return;
	}
	memset(&copy, 0, sizeof(copy));
	memcpy(&copy, address, length < sizeof(copy) ? length : sizeof(copy));
	if (print_socket(text, format, &copy) || print_device(text, format, &copy))
		return;
	for (size_t i = 0; i < length && i < text->size; i++)
		text_add(text, "%02x", ((const uint8_t *)address)[i]);
}
