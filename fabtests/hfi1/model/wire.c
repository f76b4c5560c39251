/*
 * The fabric between hosts, and the faults that strike packets in flight.
 *
 * Each host has an inbox, a ring of packets in a shared file. Senders append under a robust lock
 * and the owner reads without it, so neither a dead nor a stopped host holds up the others. A
 * packet for a full inbox or an unknown LID is dropped.
 */
#include "model.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define LONGEST_DELAY (300 * MICROSECOND)

enum {
	RING_SIZE = 16 << 20,
	MAX_HOSTS = NEW_LID_STEP / MAX_UNITS,
	MAX_DELAYED = 8
};

struct record {
	uint32_t size;
	uint32_t corrupt;
	struct packet packet; /* only as much as size covers */
};

/* One word, so that a sender can rewind an empty ring and keep to the pages already touched. */
struct cursors {
	_Alignas(8) uint32_t head;
	uint32_t tail;
};

struct inbox {
	pthread_mutex_t senders;
	_Atomic struct cursors cursors;
	_Atomic uint64_t attended_until;
	_Atomic uint32_t doorbell;
	_Atomic bool open;
	/* A record that starts near the end runs on into the slack. */
	_Alignas(64) char ring[RING_SIZE + sizeof(struct record)];
};

static struct inbox *inboxes[MAX_HOSTS];

static struct {
	uint64_t until; /* 0 while the slot is free */
	struct packet packet;
} delayed[MAX_DELAYED];

static void inbox_path(char path[PATH_MAX], unsigned number)
{
	snprintf(path, PATH_MAX, "%s/inbox-%u", host.directory, number);
}

static struct inbox *map_inbox(int fd)
{
	void *inbox = mmap(NULL, sizeof(struct inbox), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (inbox == MAP_FAILED)
		host_fail("cannot map an inbox");
	return inbox;
}

/* Hosts are numbered by the size of a file, to which each appends a byte. */
static unsigned take_number(void)
{
	char path[PATH_MAX];
	off_t number;
	int fd;

	snprintf(path, sizeof(path), "%s/hosts", host.directory);
	fd = open(path, O_CREAT | O_WRONLY | O_APPEND | O_CLOEXEC, 0600);
	if (fd < 0 || write(fd, "h", 1) != 1)
		host_fail(path);
	number = lseek(fd, 0, SEEK_CUR);
	close(fd);
	errno = ENOSPC;
	if (number <= 0 || number >= MAX_HOSTS)
		host_fail("the fabric has run out of LIDs");
	return (unsigned)number;
}

void wire_join(void)
{
	pthread_mutexattr_t attributes;
	char path[PATH_MAX];
	struct inbox *inbox;
	int fd;

	host.number = take_number();
	inbox_path(path, host.number);
	fd = open(path, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
	if (fd < 0 || ftruncate(fd, sizeof(*inbox)))
		host_fail(path);
	inbox = inboxes[host.number] = map_inbox(fd);
	close(fd);
	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&inbox->senders, &attributes);
	/* Pairs with the load in find_inbox(), which keeps senders off the lock until now. */
	inbox->open = true;
}

void wire_leave(void)
{
	char path[PATH_MAX];

	inboxes[host.number]->open = false;
	inbox_path(path, host.number);
	unlink(path);
}

void wire_forget(void)
{
	for (int slot = 0; slot < MAX_DELAYED; slot++)
		delayed[slot].until = 0;
}

static struct inbox *find_inbox(unsigned number)
{
	if (!inboxes[number]) {
		char path[PATH_MAX];
		struct stat status;
		int fd;

		inbox_path(path, number);
		fd = open(path, O_RDWR | O_CLOEXEC);
		if (fd < 0)
			return NULL;
		if (!fstat(fd, &status) && status.st_size == sizeof(struct inbox))
			inboxes[number] = map_inbox(fd);
		close(fd);
	}
	return inboxes[number] && inboxes[number]->open ? inboxes[number] : NULL;
}

static bool lock_inbox(struct inbox *inbox)
{
	struct timespec deadline;
	int error = pthread_mutex_trylock(&inbox->senders);

	if (error == EBUSY) {
		clock_gettime(CLOCK_REALTIME, &deadline);
		deadline.tv_sec++;
		error = pthread_mutex_timedlock(&inbox->senders, &deadline);
	}
	/* A sender that died had published either a whole record or nothing. */
	if (error == EOWNERDEAD)
		error = pthread_mutex_consistent(&inbox->senders);
	return !error;
}

/* Pairs with the other side's load of the cursors, which hands a record over or back. */
static void advance(struct inbox *inbox, uint32_t head, uint32_t tail)
{
	struct cursors seen = inbox->cursors, next;

	do
		next = (struct cursors){ seen.head + head, seen.tail + tail };
	while (!atomic_compare_exchange_weak(&inbox->cursors, &seen, next));
}

static void transmit(const struct packet *packet)
{
	struct inbox *inbox = find_inbox(be16toh(packet->header.lrh[1]) % NEW_LID_STEP / MAX_UNITS);
	size_t length = sizeof(packet->header) + payload_length(&packet->header);
	uint32_t size = round_up(offsetof(struct record, packet) + length, 8);
	struct cursors cursors;

	if (!inbox || !lock_inbox(inbox))
		return;
	cursors = inbox->cursors;
	if (cursors.head == cursors.tail)
		inbox->cursors = cursors = (struct cursors){ 0, 0 };
	if (cursors.tail - cursors.head + size <= RING_SIZE) {
		struct record *record = (struct record *)(inbox->ring + cursors.tail % RING_SIZE);

		record->size = size;
		record->corrupt = fault_chance(EVENT_CORRUPT);
		memcpy(&record->packet, packet, length);
		advance(inbox, 0, size);
	}
	pthread_mutex_unlock(&inbox->senders);
	if (clock_now() > inbox->attended_until && !atomic_exchange(&inbox->doorbell, 1))
		syscall(SYS_futex, &inbox->doorbell, FUTEX_WAKE, 1, NULL, NULL, 0);
}

void wire_send(const struct packet *packet)
{
	if (host.units[be16toh(packet->header.lrh[3]) % MAX_UNITS].down || fault_chance(EVENT_LOSS))
		return;
	if (fault_chance(EVENT_DUPLICATE))
		transmit(packet);
	if (fault_chance(EVENT_REORDER)) {
		for (int slot = 0; slot < MAX_DELAYED; slot++) {
			if (delayed[slot].until)
				continue;
			delayed[slot].until = clock_now() + 1 + host_random() % LONGEST_DELAY;
			delayed[slot].packet = *packet;
			return;
		}
	}
	transmit(packet);
}

bool wire_step(void)
{
	struct inbox *inbox = inboxes[host.number];
	struct cursors cursors;

	for (int slot = 0; slot < MAX_DELAYED; slot++) {
		if (delayed[slot].until && clock_now() >= delayed[slot].until) {
			delayed[slot].until = 0;
			transmit(&delayed[slot].packet);
		}
	}
	cursors = inbox->cursors;
	for (uint32_t position = cursors.head; position != cursors.tail;) {
		const struct record *record = (struct record *)(inbox->ring + position % RING_SIZE);

		receive_packet(&record->packet, record->corrupt);
		position += record->size;
	}
	if (cursors.head == cursors.tail)
		return false;
	advance(inbox, cursors.tail - cursors.head, 0);
	return true;
}

void wire_attend(uint64_t until)
{
	inboxes[host.number]->attended_until = until;
}

void wire_wait(uint64_t nanoseconds)
{
	struct inbox *inbox = inboxes[host.number];
	struct timespec timeout = { .tv_nsec = (long)nanoseconds };

	syscall(SYS_futex, &inbox->doorbell, FUTEX_WAIT, 0, &timeout, NULL, 0);
	inbox->doorbell = 0;
}
