/* Checking, comparing, parsing and printing IP addresses. */
#include "inet/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

/* A node's text, taken apart. The strings point into `buffer`, or are the caller's. */
struct location {
	int family;
	const char *host;
	const char *service;
	char buffer[NI_MAXHOST + 64];
};

int inet_family(uint32_t format)
{
	switch (format) {
	case FI_SOCKADDR_IN:
		return AF_INET;
	case FI_SOCKADDR_IN6:
		return AF_INET6;
	case FI_FORMAT_UNSPEC:
	case FI_SOCKADDR:
	case FI_SOCKADDR_IP:
		return AF_UNSPEC;
	default:
		return -1;
	}
}

int inet_import(union inet_address *result, const void *address, size_t size)
{
	union inet_address copy;

	memset(&copy, 0, sizeof(copy));
	if (!address || size < sizeof(copy.v4))
		return -FI_EINVAL;
	memcpy(&copy.any.sa_family, address, sizeof(copy.any.sa_family));
	if (copy.any.sa_family == AF_INET) {
		memcpy(&copy, address, offsetof(struct sockaddr_in, sin_zero));
	} else if (inet_is_v6(&copy) && size >= sizeof(copy.v6)) {
		memcpy(&copy, address, sizeof(copy.v6));
		copy.v6.sin6_flowinfo = 0;
		if (!inet_is_link_local(&copy))
			copy.v6.sin6_scope_id = 0;
	} else {
		return -FI_EINVAL;
	}
	memcpy(result, &copy, sizeof(copy));
	return 0;
}

static size_t host_offset(const union inet_address *address)
{
	return inet_is_v6(address) ? offsetof(struct sockaddr_in6, sin6_addr)
				   : offsetof(struct sockaddr_in, sin_addr);
}

static const uint8_t *host_bytes(const union inet_address *address)
{
	return (const uint8_t *)address + host_offset(address);
}

static unsigned int host_size(const union inet_address *address)
{
	return inet_is_v6(address) ? sizeof(struct in6_addr) : sizeof(struct in_addr);
}

bool inet_is_wildcard(const union inet_address *address)
{
	return memcmp(host_bytes(address), &in6addr_any, host_size(address)) == 0;
}

bool inet_is_loopback(const union inet_address *address)
{
	if (inet_is_v6(address))
		return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
	return host_bytes(address)[0] == IN_LOOPBACKNET;
}

bool inet_is_link_local(const union inet_address *address)
{
	if (inet_is_v6(address))
		return IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
	return host_bytes(address)[0] == 169 && host_bytes(address)[1] == 254;
}

bool inet_same_host(const union inet_address *a, const union inet_address *b)
{
	return a->any.sa_family == b->any.sa_family &&
	       memcmp(host_bytes(a), host_bytes(b), host_size(a)) == 0;
}

void inet_mask(union inet_address *address, unsigned int prefix)
{
	uint8_t *bytes = (uint8_t *)address + host_offset(address);

	for (unsigned int i = prefix / 8; i < host_size(address); i++)
		bytes[i] &= i == prefix / 8 ? 0xff00 >> prefix % 8 : 0;
}

bool inet_in_subnet(const union inet_address *address, const union inet_address *subnet,
		    unsigned int prefix)
{
	union inet_address a = *address, b = *subnet;

	inet_mask(&a, prefix);
	inet_mask(&b, prefix);
	return inet_same_host(&a, &b);
}

bool inet_parse_host(const char *text, union inet_address *result)
{
	memset(result, 0, sizeof(*result));
	result->any.sa_family = strchr(text, ':') ? AF_INET6 : AF_INET;
	return inet_pton(result->any.sa_family, text, (uint8_t *)result + host_offset(result)) == 1;
}

/* Splits "host", "host:port", "[host]", "[host]:port" or a bare IPv6 address, in place. */
static int split_port(char *text, struct location *location)
{
	char *end = strchr(text, ':');

	location->host = text;
	if (*text == '[') {
		end = strchr(text, ']');
		if (!end || (end[1] && end[1] != ':'))
			return -FI_EINVAL;
		location->host = text + 1;
		*end++ = '\0';
	} else if (end != strrchr(text, ':')) {
		return 0;
	}
	if (!end || !*end)
		return 0;
	*end++ = '\0';
	if (*end && location->service)
		return -FI_EINVAL;
	if (*end)
		location->service = end;
	return 0;
}

static int scheme_family(const char *scheme)
{
	if (strcmp(scheme, "fi_sockaddr_in") == 0)
		return AF_INET;
	if (strcmp(scheme, "fi_sockaddr_in6") == 0)
		return AF_INET6;
	if (strcmp(scheme, "fi_sockaddr") == 0 || strcmp(scheme, "fi_sockaddr_ip") == 0)
		return AF_UNSPEC;
	return -1;
}

static int split_node(const char *node, struct location *location)
{
	char *text = location->buffer, *separator;
	size_t length = strnlen(node, sizeof(location->buffer));
	int family;

	if (length == sizeof(location->buffer))
		return -FI_EINVAL;
	memcpy(text, node, length + 1);
	separator = strstr(text, "://");
	if (separator) {
		*separator = '\0';
		family = scheme_family(text);
		if (family < 0 || (family && location->family && family != location->family))
			return -FI_ENODATA;
		if (family)
			location->family = family;
		text = separator + strlen("://");
		text[strcspn(text, "/?")] = '\0';
	}
	return split_port(text, location);
}

/* The resolver would take 65536 for port 0, so numbers are read here. */
static int resolve_port(const char *service)
{
	struct addrinfo request = { .ai_family = AF_INET }, *found;
	union inet_address address;

	if (!service)
		return 0;
	if (!service[strspn(service, DIGITS)]) {
		unsigned long port = strtoul(service, NULL, 10);

		return port > UINT16_MAX ? -FI_EINVAL : (int)port;
	}
	if (!service[strspn(service, DIGITS "+- \t\n\v\f\r")])
		return -FI_EINVAL;
	if (getaddrinfo(NULL, service, &request, &found))
		return -FI_ENODATA;
	memcpy(&address, found->ai_addr, sizeof(address.v4));
	freeaddrinfo(found);
	return inet_port(&address);
}

static int resolve_host(int family, const char *host, uint64_t flags, union inet_address *result)
{
	struct addrinfo request = { .ai_family = family,
				    .ai_socktype = SOCK_STREAM,
				    .ai_flags = flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0 };
	struct addrinfo *found, *best;
	int error;

	if (!host || !*host || !strcmp(host, "*")) {
		if (family == AF_INET6)
			host = flags & FI_SOURCE ? "::" : "::1";
		else
			host = flags & FI_SOURCE ? "0.0.0.0" : "127.0.0.1";
	}
	if (inet_parse_host(host, result))
		return !family || family == result->any.sa_family ? 0 : -FI_ENODATA;
	if (getaddrinfo(host, NULL, &request, &found))
		return -FI_ENODATA;
	for (best = found; best && best->ai_family != AF_INET;)
		best = best->ai_next;
	if (!best)
		best = found;
	error = inet_import(result, best->ai_addr, best->ai_addrlen);
	freeaddrinfo(found);
	return error;
}

int inet_resolve(int family, const char *node, const char *service, uint64_t flags,
		 union inet_address *result)
{
	struct location location = { .family = family, .service = service };
	int error = node ? split_node(node, &location) : 0;
	int port = error ? error : resolve_port(location.service);

	error = port < 0 ? port : resolve_host(location.family, location.host, flags, result);
	if (!error)
		inet_set_port(result, (uint16_t)port);
	return error;
}

struct inet_text inet_host_text(const union inet_address *address)
{
	struct inet_text host = { "?" };

	inet_ntop(address->any.sa_family, host_bytes(address), host.text, sizeof(host.text));
	return host;
}

struct inet_text inet_text(const union inet_address *address)
{
	struct inet_text result;

	snprintf(result.text, sizeof(result.text), inet_is_v6(address) ? "[%.45s]:%u" : "%.45s:%u",
		 inet_host_text(address).text, inet_port(address));
	return result;
}

static size_t largest_address(uint32_t format)
{
	return format == FI_SOCKADDR_IN ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
}

static int canonical_address(uint32_t format, const void *address, void *result)
{
	union inet_address copy;
	int family = inet_family(format);

	if (inet_import(&copy, address, largest_address(format)) ||
	    (family && family != copy.any.sa_family))
		return -FI_EINVAL;
	memcpy(result, &copy, inet_size(&copy));
	return (int)inet_size(&copy);
}

static int resolve_address(uint32_t format, const char *node, const char *service, void *result)
{
	union inet_address address;
	int error = inet_resolve(inet_family(format), node, service, 0, &address);

	return error ? error : canonical_address(format, &address, result);
}

static int print_address(uint32_t format, const void *address, char *text, size_t size)
{
	union inet_address copy;

	if (inet_import(&copy, address, largest_address(format)))
		return snprintf(text, size, "fi_sockaddr://(not an IP address)");
	return snprintf(text, size, "fi_sockaddr_in%s://%s", inet_is_v6(&copy) ? "6" : "",
			inet_text(&copy).text);
}

const struct address_ops inet_addresses = {
	.size = largest_address,
	.canonical = canonical_address,
	.resolve = resolve_address,
	.print = print_address,
	.hosts = &inet_hosts,
};
