/* Random bytes, from getrandom or, where a sandbox forbids that call, from /dev/urandom. */
#include "base/random.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

static ssize_t read_device(void *bytes, size_t size)
{
	int fd = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
	ssize_t got;

	if (fd < 0)
		return -1;
	got = read(fd, bytes, size);
	close(fd);
	return got;
}

void random_fill(void *bytes, size_t size)
{
	for (char *next = bytes; size;) {
		ssize_t got = getrandom(next, size, 0);

		if (got < 0 && errno != EINTR)
			got = read_device(next, size);
		if (got < 0 && errno == EINTR)
			continue;
		if (got <= 0) {
			fputs("libfabric: no random bytes; allow getrandom or /dev/urandom\n",
			      stderr);
			abort();
		}
		next += got;
		size -= (size_t)got;
	}
}
