/*
 * The stream socket over which two copies of a tool swap addresses and keep in step. Numbers
 * travel as little-endian 64-bit words, and byte strings behind their length. Any failure, the
 * other side's exit included, ends the tool.
 */
#ifndef WEFT_UTIL_COMMON_CONTROL_H
#define WEFT_UTIL_COMMON_CONTROL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

struct control {
	int socket;
	/*
	 * If set, called while waiting: with manual progress, the other side may be unable to
	 * answer until this side has polled. Returns the milliseconds to sleep before the next
	 * call.
	 */
	int (*idle)(void *argument);
	void *idle_argument;
	bool standard_streams; /* in place of a socket; they may be pipes */
};

/* Waits for one client. node may be NULL for every address; family may be AF_UNSPEC. */
void control_accept(struct control *control, const char *node, unsigned port, int family);
/* Allows the server a second to start listening. source_port may be 0. */
void control_connect(struct control *control, const char *node, unsigned port, unsigned source_port,
		     int family);
/* Two connected sockets for a process about to fork: TCP over loopback, or a local pair. */
void control_pair(int sockets[2], bool tcp);
/* For a tool that a remote shell has started. */
void control_use_standard_streams(struct control *control);
void control_local_address(const struct control *control, struct sockaddr_storage *address);

void control_send(struct control *control, uint64_t number);
uint64_t control_receive(struct control *control);
void control_send_bytes(struct control *control, const void *bytes, size_t size);
size_t control_receive_bytes(struct control *control, void *bytes, size_t capacity);

/* Sends a number and returns the other side's, which also makes it a barrier. */
uint64_t control_swap(struct control *control, uint64_t number);
/* Fails, showing both, unless the two sides give the same tool, version and settings. */
void control_agree(struct control *control, const char *settings);

#endif
