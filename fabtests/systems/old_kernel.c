/*
 * Preloaded into a test, it makes the kernel answer as Linux 4.18 does: newer system calls, flags
 * and socket options are refused, and TCP_INFO is shorter. It also refuses membarrier and
 * UDP_SEGMENT, which 4.18 has but a sandbox or a kernel's configuration may not.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

/* Every call that came after 4.18 has at least this number, on every architecture. */
#define FIRST_NEW_CALL 424
#define FIRST_NEW_ADVICE 20	   /* MADV_COLD */
#define FIRST_NEW_SOCKET_OPTION 61 /* SO_TXTIME */
#define FIRST_NEW_TCP_OPTION 37	   /* TCP_TX_DELAY */
#define FIRST_UDP_OFFLOAD 103	   /* UDP_SEGMENT */
#define NEW_IPV6_OPTION 29	   /* IPV6_MULTICAST_ALL */
#define NEW_USERFAULTFD_FLAG 1	   /* UFFD_USER_MODE_ONLY */
#define OLD_TCP_INFO_SIZE 200

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define REFUSE_IF(test, value, error)                                                              \
	BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, 1),                                           \
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error))
#define REFUSE_ARGUMENT(call, index, test, value)                                                  \
	LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3), LOAD(args[index]),              \
		REFUSE_IF(test, value, EINVAL)

__attribute__((constructor)) static void refuse_new_calls(void)
{
	struct sock_filter rules[] = {
		LOAD(nr),
		REFUSE_IF(BPF_JGE, FIRST_NEW_CALL, ENOSYS),
		REFUSE_IF(BPF_JEQ, SYS_membarrier, ENOSYS),
		REFUSE_ARGUMENT(SYS_madvise, 2, BPF_JGE, FIRST_NEW_ADVICE),
		REFUSE_ARGUMENT(SYS_userfaultfd, 0, BPF_JSET, NEW_USERFAULTFD_FLAG),
		/* Weft always asks for write protection, which came with Linux 5.7. */
		REFUSE_ARGUMENT(SYS_ioctl, 1, BPF_JEQ, UFFDIO_API),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(rules) / sizeof(*rules), rules };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) {
		perror("cannot install a seccomp filter");
		exit(EXIT_FAILURE);
	}
}

static bool is_new(int level, int option)
{
	return (level == SOL_SOCKET && option >= FIRST_NEW_SOCKET_OPTION) ||
	       (level == IPPROTO_TCP && option >= FIRST_NEW_TCP_OPTION) ||
	       (level == IPPROTO_UDP && option >= FIRST_UDP_OFFLOAD) ||
	       (level == IPPROTO_IPV6 && option == NEW_IPV6_OPTION);
}

static int refuse_option(void)
{
	errno = ENOPROTOOPT;
	return -1;
}

EXPORTED int setsockopt(int fd, int level, int option, const void *value, socklen_t size)
{
	if (is_new(level, option))
		return refuse_option();
	return (int)syscall(SYS_setsockopt, fd, level, option, value, size);
}

EXPORTED int getsockopt(int fd, int level, int option, void *value, socklen_t *size)
{
	if (is_new(level, option))
		return refuse_option();
	if (level == IPPROTO_TCP && option == TCP_INFO && *size > OLD_TCP_INFO_SIZE)
		*size = OLD_TCP_INFO_SIZE;
	return (int)syscall(SYS_getsockopt, fd, level, option, value, size);
}
