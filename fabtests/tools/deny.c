/* Preloaded into a tool, it refuses to read other processes, as Yama does for an ordinary user. */
#include <errno.h>
#include <sys/uio.h>

__attribute__((visibility("default"))) ssize_t
process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
		 const struct iovec *remote, unsigned long remote_count, unsigned long flags)
{
	errno = EPERM;
	return -1;
}
