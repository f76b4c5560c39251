/* fi_strerror: the text of an error number. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_errno.h>

#include "common/tool.h"

static const char usage[] =
	"Usage: fi_strerror NUMBER\n"
	"Prints what a libfabric error number means. The sign is ignored, so a call's return\n"
	"value works as it is. The number may be decimal (61), octal (075) or hexadecimal "
	"(0x3d).\n";

int main(int argc, char **argv)
{
	char *rest;
	long number;

	if (argc != 2) {
		fputs(usage, stderr);
		return 1;
	}
	if (!strcmp(argv[1], "-h") || !strcmp(argv[1], "--help")) {
		fputs(usage, stdout);
		return finish_output(0);
	}
	errno = 0;
	number = strtol(argv[1], &rest, 0);
	if (rest == argv[1] || *rest || errno || number < -INT_MAX || number > INT_MAX)
		fail(1, "expected an error number such as -61 or 0x3d, not \"%s\"", argv[1]);
	puts(fi_strerror(abs((int)number)));
	return finish_output(0);
}
