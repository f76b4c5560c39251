/* Opening and closing a link, its parameters, and connecting and accepting channels. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "shm/address.h"
#include "shm/channel.h"

#define ACCEPTS_PER_TURN 64
#define RETRY_PAUSE (10 * MILLISECOND)
#define PULL_SIZE ((size_t)32 * 1024)

void shm_retry_soon(struct shm_link *link)
{
	if (!timer_running(&link->retry))
		timer_start(link->base.worker, &link->retry, RETRY_PAUSE);
}

/*
 * Finishes set-ups before it accepts more, since only a channel that is set up can be parked to
 * free a descriptor.
 */
static void retry(struct timer *timer)
{
	struct shm_link *link = container_of(timer, struct shm_link, retry);

	shm_retry_setup(link);
	if (worker_watch(link->base.worker, &link->listener, EPOLLIN))
		shm_retry_soon(link);
}

static int accept_one(struct shm_link *link)
{
	struct shm_channel *channel;
	int fd, error;
	pid_t pid;

	shm_restore_spare(link);
	fd = descriptor_adopt(accept4(link->listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
	if (fd != -EAGAIN)
		link_note_descriptor(&link->base, fd);
	if (fd < 0)
		return fd;
	error = shm_check_user(link, fd, &pid);
	if (error) {
		descriptor_close(fd);
		return error == -FI_EACCES ? shm_refuse_user(link, pid) : error;
	}
	return shm_channel_open(link, fd, pid, false, &channel);
}

static void listener_ready(struct watch *watch, uint32_t events)
{
	struct shm_link *link = container_of(watch, struct shm_link, listener);
	int error = 0;

	for (int i = 0; i < ACCEPTS_PER_TURN && !error; i++)
		error = accept_one(link);
	if (!error || error == -EAGAIN || error == -EINTR || error == -FI_EACCES) {
		link->starved = false;
		return;
	}
	/* The connections wait in the kernel meanwhile. */
	if (!link->starved)
		log_warn(link->provider, FI_LOG_EP_CTRL,
			 "cannot accept connections at %s for now: %s%s\n", link->base.name,
			 fi_strerror(-error), error == -EMFILE ? "; raise ulimit -n" : "");
	link->starved = true;
	worker_watch(link->base.worker, watch, 0);
	shm_retry_soon(link);
}

static int start(struct link *base)
{
	struct shm_link *link = shm_link(base);
	int error = worker_watch(base->worker, &link->wake_socket, EPOLLIN);

	worker_add_poller(base->worker, &link->poller);
	shm_expose(link);
	return error ? error : worker_watch(base->worker, &link->listener, EPOLLIN);
}

static int connect_channel(struct link *base, const void *address, struct channel **result)
{
	struct shm_link *link = shm_link(base);
	struct shm_channel *channel;
	int fd, error;
	pid_t pid;

	shm_restore_spare(link);
	fd = shm_connect_socket(link, address, &pid);
	link_note_descriptor(base, fd);
	error = fd < 0 ? fd : shm_channel_open(link, fd, pid, true, &channel);
	if (error)
		return error;
	channel->name_hash = shm_hash_name(address);
	*result = &channel->base;
	return 0;
}

static void close_link(struct link *base)
{
	struct shm_link *link = shm_link(base);

	shm_end_exposure(link);
	for (size_t i = 0; i < link->channel_capacity; i++) {
		if (link->channels[i])
			shm_channel_free(link->channels[i]);
	}
	shm_ipc_free(link);
	worker_remove_poller(&link->poller);
	timer_stop(&link->ageing);
	timer_stop(&link->second_look);
	timer_stop(&link->retry);
	timer_stop(&link->check);
	if (link->listener.events)
		worker_watch(base->worker, &link->listener, 0);
	if (link->wake_socket.events)
		worker_watch(base->worker, &link->wake_socket, 0);
	shm_unlisten(link);
	descriptor_close(link->spare_fd);
	descriptor_close(link->segment_fd);
	if (link->segment)
		munmap(link->segment, sizeof(*link->segment));
	free(link->channels);
	free(link->folder);
	free(link);
}

static const struct link_ops link_ops = {
	.start = start,
	.connect = connect_channel,
	.close = close_link,
};

void shm_define_parameters(struct fi_provider *provider)
{
	fi_param_define(provider, "socket_dir", FI_PARAM_STRING,
			"Folder for the sockets by which endpoints find each other, for containers "
			"that share no network namespace (default: none, and no files)");
	fi_param_define(provider, "cma", FI_PARAM_BOOL,
			"Whether large transfers may be copied once, by process_vm_readv (default: "
			"yes, where the kernel allows it)");
	fi_param_define(provider, "disable_cma", FI_PARAM_BOOL,
			"The opposite of FI_SHM_CMA, under libfabric's name (default: no)");
	fi_param_define(provider, "cma_size", FI_PARAM_SIZE_T,
			"Smallest transfer that process_vm_readv may copy (default: 32KiB)");
}

static const char *cure_for(int error)
{
	switch (error) {
	case -EADDRINUSE:
		return "; another endpoint has that name";
	case -ENAMETOOLONG:
		return "; FI_SHM_SOCKET_DIR may have 81 characters";
	case -ENOENT:
	case -ENOTDIR:
	case -EACCES:
		return "; FI_SHM_SOCKET_DIR must name a writable folder";
	case -EFBIG:
		return "; shared memory counts as a file, so raise `ulimit -f` to 2 MiB";
	default:
		return "";
	}
}

static int set_up(struct shm_link *link, const struct link_config *config)
{
	const char *folder = setting_string(link->provider, "socket_dir");
	char *name = (char *)link->base.name, label[SEGMENT_LABEL_SIZE];
	int error = shm_make_name(config->name, name);

	if (error)
		return error;
	link->base.name_size = strlen(name) + 1;
	if (folder && !(link->folder = strdup(folder)))
		return -FI_ENOMEM;
	link->segment_fd = shm_make_memory(shm_segment_label(shm_hash_name(name), label),
					   sizeof(*link->segment), (void **)&link->segment);
	if (link->segment_fd < 0)
		return link->segment_fd;
	shm_restore_spare(link);
	if (link->spare_fd < 0)
		return link->spare_fd;
	link->overflow_user = shm_overflow_user(link);
	return shm_listen(link);
}

int shm_open_link(const struct link_config *config, struct link **result)
{
	struct fi_provider *provider = config->provider;
	struct shm_link *link = calloc(1, sizeof(*link));
	int error;

	if (!link)
		return -FI_ENOMEM;
	link->base.ops = &link_ops;
	link->base.kind = "shm";
	link->provider = provider;
	link->pull_size =
		setting_bool(provider, "cma", !setting_bool(provider, "disable_cma", false))
			? setting_size(provider, "cma_size", PULL_SIZE)
			: SIZE_MAX;
	link->preamble_timeout = max_size(config->settings->connect_timeout, SECOND);
	link->segment_fd = link->spare_fd = -1;
	link->listener = (struct watch){ .fd = -1, .ready = listener_ready };
	list_init(&link->blocked);
	list_init(&link->copying);
	list_init(&link->setup);
	timer_init(&link->retry, retry);
	shm_poll_init(link);
	shm_park_init(link);
	error = set_up(link, config);
	if (!error) {
		*result = &link->base;
		return 0;
	}
	log_warn(provider, FI_LOG_EP_CTRL, "cannot open the endpoint %s: %s%s\n", link->base.name,
		 fi_strerror(-error), cure_for(error));
	close_link(&link->base);
	return error;
}
