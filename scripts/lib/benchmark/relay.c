/*
 * A link with a delay and a bandwidth between two network namespaces, for kernels that lack netem.
 *
 * usage: relay NAMESPACE NAMESPACE MICROSECONDS BYTES_PER_SECOND
 * It makes the interface "far" in each namespace, given by its file, prints "ready", and relays
 * until it is killed. The delay is for each direction. A packet that would queue for longer than a
 * round trip is dropped, as by a router whose buffer holds the bandwidth-delay product.
 */
#include <err.h>
#include <fcntl.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include <linux/if_tun.h>

/* Runs of segments cross as one packet, or the relay would need a core of its own. */
#define TCP_OFFLOADS (TUN_F_CSUM | TUN_F_TSO4)
#define UDP_OFFLOADS 0x60 /* TUN_F_USO4 and TUN_F_USO6, from Linux 6.2 on */
#define PACKET_MAX (65536 + 64)
#define NANOSECONDS 1000000000

struct packet {
	struct packet *next;
	int64_t due;
	size_t length;
	char bytes[];
};

/* The packets that have left one namespace and not yet reached the other. */
struct direction {
	struct packet *first, **end;
	int64_t busy_until;
};

static int64_t delay, bytes_per_second;

static int64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (int64_t)time.tv_sec * NANOSECONDS + time.tv_nsec;
}

static int make_interface(const char *namespace)
{
	struct ifreq request = { .ifr_name = "far",
				 .ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR };
	int fd = open(namespace, O_RDONLY);

	if (fd < 0 || setns(fd, CLONE_NEWNET))
		err(1, "%s", namespace);
	close(fd);
	fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
	if (fd < 0 || ioctl(fd, TUNSETIFF, &request) || ioctl(fd, TUNSETOFFLOAD, TCP_OFFLOADS))
		err(1, "/dev/net/tun");
	ioctl(fd, TUNSETOFFLOAD, TCP_OFFLOADS | UDP_OFFLOADS);
	return fd;
}

static void take(struct direction *way, int fd)
{
	struct packet *packet = malloc(sizeof(*packet) + PACKET_MAX);
	ssize_t length = packet ? read(fd, packet->bytes, PACKET_MAX) : -1;
	int64_t time = now();

	if (length <= 0 || way->busy_until - time > 2 * delay) {
		free(packet);
		return;
	}
	if (way->busy_until < time)
		way->busy_until = time;
	way->busy_until += length * NANOSECONDS / bytes_per_second;
	*packet = (struct packet){ .due = way->busy_until + delay, .length = (size_t)length };
	if (!way->first)
		way->end = &way->first;
	*way->end = packet;
	way->end = &packet->next;
}

/* Returns the time until the next packet is due, or `wait` if that is shorter. */
static int64_t deliver(struct direction *way, int fd, int64_t wait)
{
	for (struct packet *packet; (packet = way->first); free(packet)) {
		int64_t left = packet->due - now();

		if (left > 0)
			return left < wait ? left : wait;
		if (write(fd, packet->bytes, packet->length) < 0)
			warn("a packet is lost");
		way->first = packet->next;
	}
	return wait;
}

int main(int argc, char **argv)
{
	struct direction ways[2] = { 0 };
	struct pollfd ends[2];

	if (argc != 5 || (delay = strtoll(argv[3], NULL, 10) * 1000) <= 0 ||
	    (bytes_per_second = strtoll(argv[4], NULL, 10)) <= 0)
		errx(1, "usage: relay NAMESPACE NAMESPACE MICROSECONDS BYTES_PER_SECOND");
	for (int i = 0; i < 2; i++)
		ends[i] = (struct pollfd){ .fd = make_interface(argv[1 + i]), .events = POLLIN };
	prctl(PR_SET_TIMERSLACK, 1);
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 1 }))
		warn("without real-time priority, the delay may be longer than asked");
	puts("ready");
	fflush(stdout);
	for (;;) {
		int64_t wait = NANOSECONDS - 1;

		for (int i = 0; i < 2; i++)
			wait = deliver(&ways[i], ends[1 - i].fd, wait);
		ppoll(ends, 2, &(struct timespec){ .tv_nsec = wait }, NULL);
		for (int i = 0; i < 2; i++) {
			if (ends[i].revents & POLLERR)
				errx(1, "an interface has gone");
			if (ends[i].revents)
				take(&ways[i], ends[i].fd);
		}
	}
}
