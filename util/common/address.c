/* Addresses as the tools show them; see address.h. */
#include "address.h"

#include <netdb.h>
#include <string.h>

#include "tool.h"

char *address_text(uint32_t format, const void *address, size_t size)
{
	bool is_ip = format == FI_SOCKADDR || format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6;
	char host[128], port[8];
	size_t room = 2 * size + sizeof(host) + sizeof(port) + 4;
	char *text = allocate(room, 1);

	if (is_ip && !getnameinfo(address, size, host, sizeof(host), port, sizeof(port),
				  NI_NUMERICHOST | NI_NUMERICSERV))
		snprintf(text, room, strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, port);
	else if (format == FI_ADDR_STR)
		memcpy(text, address, size);
	else
		for (size_t i = 0; i < size; i++)
			snprintf(text + 2 * i, 3, "%02x", ((const unsigned char *)address)[i]);
	return text;
}
