/* The tools' control socket; see control.h. */
#include "control.h"

#include <ctype.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "tool.h"

/* "WEFTCTL1": the last byte is the version of the control protocol. */
#define CONTROL_MAGIC 0x314c544354464557

enum {
	CONNECT_ATTEMPTS = 20,
	CONNECT_PAUSE_MS = 50
};

static void set_option(int socket, int level, int name, int value)
{
	setsockopt(socket, level, name, &value, sizeof(value));
}

static struct addrinfo *resolve(const char *node, unsigned port, int family, int flags)
{
	struct addrinfo hints = { .ai_family = family,
				  .ai_socktype = SOCK_STREAM,
				  .ai_flags = flags };
	struct addrinfo *found;
	char service[16];
	int error;

	snprintf(service, sizeof(service), "%u", port);
	error = getaddrinfo(node, service, &hints, &found);
	if (error)
		fail(ENXIO, "cannot resolve \"%s\": %s", node ? node : "*", gai_strerror(error));
	return found;
}

static int bound_socket(const char *node, unsigned port, int family)
{
	struct addrinfo *address = resolve(node, port, family, AI_PASSIVE);
	int bound = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (bound < 0)
		fail(errno, "cannot open a socket: %s", strerror(errno));
	set_option(bound, SOL_SOCKET, SO_REUSEADDR, 1);
	set_option(bound, IPPROTO_TCP, TCP_NODELAY, 1);
	if (bind(bound, address->ai_addr, address->ai_addrlen))
		fail(errno, "cannot bind to %s port %u: %s", node ? node : "*", port,
		     strerror(errno));
	freeaddrinfo(address);
	return bound;
}

static int listen_on(const char *node, unsigned port, int family)
{
	int listener = bound_socket(node, port, family);

	if (listen(listener, 1))
		fail(errno, "cannot listen on port %u: %s", port, strerror(errno));
	return listener;
}

static int accept_one(int listener)
{
	int accepted = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

	if (accepted < 0)
		fail(errno, "cannot accept a client: %s", strerror(errno));
	close(listener);
	return accepted;
}

void control_accept(struct control *control, const char *node, unsigned port, int family)
{
	*control = (struct control){ .socket = accept_one(listen_on(node, port, family)) };
}

/* Returns a connected socket, or the last address's error, negated. */
static int connect_any(const struct addrinfo *address, unsigned source_port)
{
	int error = ENXIO;

	for (; address; address = address->ai_next) {
		int attempt = bound_socket(NULL, source_port, address->ai_family);

		if (!connect(attempt, address->ai_addr, address->ai_addrlen))
			return attempt;
		error = errno;
		close(attempt);
	}
	return -error;
}

void control_connect(struct control *control, const char *node, unsigned port, unsigned source_port,
		     int family)
{
	struct addrinfo *addresses = resolve(node, port, family, 0);
	int result = connect_any(addresses, source_port);

	for (int i = 0; result == -ECONNREFUSED && i < CONNECT_ATTEMPTS; i++) {
		poll(NULL, 0, CONNECT_PAUSE_MS);
		result = connect_any(addresses, source_port);
	}
	freeaddrinfo(addresses);
	if (result < 0)
		fail(-result, "cannot connect to %s port %u: %s; start the server there first",
		     node, port, strerror(-result));
	*control = (struct control){ .socket = result };
}

void control_pair(int sockets[2], bool tcp)
{
	struct sockaddr_storage address;
	struct control end;
	int listener;

	if (!tcp) {
		if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets))
			fail(errno, "cannot open a socket pair: %s", strerror(errno));
		return;
	}
	listener = listen_on("127.0.0.1", 0, AF_INET);
	control_local_address(&(struct control){ .socket = listener }, &address);
	control_connect(&end, "127.0.0.1", ntohs(((struct sockaddr_in *)&address)->sin_port), 0,
			AF_INET);
	sockets[0] = end.socket;
	sockets[1] = accept_one(listener);
}

void control_use_standard_streams(struct control *control)
{
	*control = (struct control){ .socket = STDIN_FILENO, .standard_streams = true };
	fcntl(STDIN_FILENO, F_SETFL, O_NONBLOCK);
}

void control_local_address(const struct control *control, struct sockaddr_storage *address)
{
	socklen_t size = sizeof(*address);

	memset(address, 0, size);
	if (getsockname(control->socket, (struct sockaddr *)address, &size))
		fail(errno, "cannot read the control socket's address: %s", strerror(errno));
}

static void write_all(struct control *control, const void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		const char *rest = (const char *)bytes + done;
		ssize_t sent = control->standard_streams
				       ? write(STDOUT_FILENO, rest, size - done)
				       : send(control->socket, rest, size - done, MSG_NOSIGNAL);

		if (sent < 0 && errno != EINTR)
			fail(errno, "the other side has gone: %s", strerror(errno));
		done += sent > 0 ? sent : 0;
	}
}

static void read_all(struct control *control, void *bytes, size_t size)
{
	struct pollfd readable = { .fd = control->socket, .events = POLLIN };

	for (size_t done = 0; done < size;) {
		char *rest = (char *)bytes + done;
		ssize_t got = control->standard_streams
				      ? read(STDIN_FILENO, rest, size - done)
				      : recv(control->socket, rest, size - done, MSG_DONTWAIT);

		if (got > 0)
			done += got;
		else if (got < 0 && (errno == EAGAIN || errno == EINTR))
			poll(&readable, 1,
			     control->idle ? control->idle(control->idle_argument) : -1);
		else
			fail(ECONNRESET, "the other side has gone; its output says why");
	}
}

void control_send(struct control *control, uint64_t number)
{
	number = htole64(number);
	write_all(control, &number, sizeof(number));
}

uint64_t control_receive(struct control *control)
{
	uint64_t number;

	read_all(control, &number, sizeof(number));
	return le64toh(number);
}

void control_send_bytes(struct control *control, const void *bytes, size_t size)
{
	control_send(control, size);
	write_all(control, bytes, size);
}

size_t control_receive_bytes(struct control *control, void *bytes, size_t capacity)
{
	uint64_t size = control_receive(control);

	if (size > capacity)
		fail(EPROTO, "the other side sent a control message of over %zu bytes", capacity);
	read_all(control, bytes, size);
	return size;
}

uint64_t control_swap(struct control *control, uint64_t number)
{
	control_send(control, number);
	return control_receive(control);
}

void control_agree(struct control *control, const char *settings)
{
	char theirs[4096] = "";

	if (control_swap(control, CONTROL_MAGIC) != CONTROL_MAGIC)
		fail(EPROTO, "the other side is another program or version; run this one on both");
	control_send_bytes(control, settings, strlen(settings));
	control_receive_bytes(control, theirs, sizeof(theirs) - 1);
	if (!strcmp(settings, theirs))
		return;
	for (char *at = theirs; *at; at++)
		if (!isprint((unsigned char)*at))
			*at = '?';
	fail(EINVAL, "give both sides the same options\n  here:  %s\n  there: %s", settings,
	     theirs);
}
