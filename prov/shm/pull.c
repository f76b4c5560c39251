/*
 * Single copies: the receiver reads the sender's memory with process_vm_readv. The same call reads
 * the sender's cookie last, which proves that the process is still our peer and has not taken its
 * buffer back. After any failure the engine sends the data as frames.
 */
#include <errno.h>

#include "base/log.h"
#include "shm/channel.h"

/* Below the kernel's limit for one call. */
#define PULL_LIMIT ((size_t)1 << 30)

int shm_expose(struct channel *channel, const struct iovec *buffer, bool writable,
	       struct bulk_key *key, void **handle)
{
	*key = (struct bulk_key){ (uintptr_t)buffer->iov_base,
				  (uintptr_t)&shm_channel(channel)->cookie };
	return 0;
}

void shm_conceal(struct link *link, void *handle)
{
}

static void note_failure(struct shm_channel *channel, int error)
{
	if (error != EPERM && error != ENOSYS && error != EACCES)
		return;
	channel->pull_denied = true;
	log_info(shm_link(channel->base.link)->provider, FI_LOG_EP_DATA,
		 "process_vm_readv from process %d: %s; large transfers take two copies\n",
		 (int)channel->pid, fi_strerror(error));
}

int shm_get(struct channel *base, struct bulk *bulk)
{
	struct shm_channel *channel = shm_channel(base);

	if (channel->pull_denied || !channel->pid || shm_link(base->link)->pull_size == SIZE_MAX ||
	    !shm_meet(channel))
		return -FI_EPERM;
	for (size_t done = 0; done < bulk->length; done += PULL_LIMIT) {
		size_t length = min_size(bulk->length - done, PULL_LIMIT);
		uint64_t cookie = 0;
		struct iovec local[IOV_LIMIT + 1];
		struct iovec remote[] = { { (void *)(uintptr_t)(bulk->remote.address + done),
					    length },
					  { (void *)(uintptr_t)bulk->remote.key, sizeof(cookie) } };
		size_t count = iov_slice(local, bulk->iov, bulk->count, done, length);

		local[count++] = (struct iovec){ &cookie, sizeof(cookie) };
		if (process_vm_readv(channel->pid, local, count, remote, ARRAY_SIZE(remote), 0) < 0)
			note_failure(channel, errno);
		if (!cookie || cookie != channel->their_introduction.cookie)
			return -FI_EIO;
	}
	return 0;
}
