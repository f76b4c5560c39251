/*
 * The names of a link's two sockets: files in FI_SHM_SOCKET_DIR, or else abstract names.
 *
 * The listener's name is a hash of the endpoint's. It has no user id in it, since user namespaces
 * may give one user different ids. Only if another user's endpoint holds that abstract name does a
 * link take one with its user id, so that two users can choose the same name for their endpoints.
 *
 * The wake socket (see park.c) has a name that no later link will take.
 */
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/hash.h"
#include "base/random.h"
#include "shm/channel.h"

#define LISTENER_STEM "weft-shm-"
#define WAKE_STEM "weft-wake"
/* The bits of a wake socket's id that are random. The others come from the endpoint's name. */
#define RANDOM_BITS ((UINT64_C(1) << 40) - 1)

static int locate(const char *folder, const char *stem, uint64_t id, struct unix_address *target)
{
	const size_t room = sizeof(target->address.sun_path);
	int length = snprintf(target->address.sun_path, room, "%s%c%s%016" PRIx64,
			      folder ? folder : "", folder ? '/' : '\0', stem, id);

	target->address.sun_family = AF_UNIX;
	target->size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + (size_t)length);
	return (size_t)length < room ? 0 : -ENAMETOOLONG;
}

uint64_t shm_hash_name(const char *name)
{
	return hash_bytes(name, strlen(name));
}

static int locate_listener(const struct shm_link *link, const char *name, bool with_user,
			   struct unix_address *target)
{
	char stem[sizeof(LISTENER_STEM "4294967295-")] = LISTENER_STEM;

	if (with_user)
		snprintf(stem, sizeof(stem), LISTENER_STEM "%u-", (unsigned int)geteuid());
	return locate(link->folder, stem, shm_hash_name(name), target);
}

int shm_locate_wake_socket(const struct shm_link *link, uint64_t id, struct unix_address *target)
{
	return locate(link->folder, WAKE_STEM, id, target);
}

static int connect_to(const struct unix_address *target, int type)
{
	int fd = shm_new_socket(type), error;

	if (fd < 0 || !connect(fd, (const struct sockaddr *)&target->address, target->size))
		return fd;
	error = errno == ENOENT ? -ECONNREFUSED : errno == EAGAIN ? -FI_EBUSY : -errno;
	descriptor_close(fd);
	return error;
}

/* Nothing is sent before the user has been checked, so squatting a name gains nothing. */
static int connect_listener(struct shm_link *link, const char *name, bool with_user, pid_t *pid)
{
	struct unix_address target;
	int error = locate_listener(link, name, with_user, &target);
	int fd = error ? error : connect_to(&target, SOCK_SEQPACKET);

	*pid = 0;
	error = fd < 0 ? 0 : shm_check_user(link, fd, pid);
	if (error)
		descriptor_close(fd);
	return error ? error : fd;
}

/* Whether a result of connect_listener() means that no endpoint of our user listens there. */
static bool is_not_ours(int result)
{
	return result == -ECONNREFUSED || result == -FI_EACCES;
}

int shm_connect_socket(struct shm_link *link, const char *name, pid_t *pid)
{
	int fd = link->folder ? -ECONNREFUSED : connect_listener(link, name, true, pid);

	if (is_not_ours(fd))
		fd = connect_listener(link, name, false, pid);
	return fd == -FI_EACCES ? shm_refuse_user(link, *pid) : fd;
}

/* Connects to our own name and hangs up. Returns 0 if an endpoint of our user holds it. */
static int probe_listener(struct shm_link *link, bool with_user)
{
	pid_t pid;
	int fd = connect_listener(link, (const char *)link->base.name, with_user, &pid);

	descriptor_close(fd);
	return fd < 0 ? fd : 0;
}

static int bind_to(const struct unix_address *target, int type)
{
	int fd = shm_new_socket(type), error;

	if (fd < 0 || (!bind(fd, (const struct sockaddr *)&target->address, target->size) &&
		       (type == SOCK_DGRAM || !listen(fd, SOMAXCONN))))
		return fd;
	error = -errno;
	descriptor_close(fd);
	return error;
}

static int listen_at(const struct shm_link *link, bool with_user)
{
	struct unix_address target;
	int error = locate_listener(link, (const char *)link->base.name, with_user, &target);

	return error ? error : bind_to(&target, SOCK_SEQPACKET);
}

static int listen_abstractly(struct shm_link *link)
{
	int fd = probe_listener(link, true);

	if (!is_not_ours(fd))
		return !fd || fd == -FI_EBUSY ? -EADDRINUSE : fd;
	fd = listen_at(link, false);
	if (fd == -EADDRINUSE && probe_listener(link, false) == -FI_EACCES)
		fd = listen_at(link, true);
	return fd;
}

static void remove_listener(const struct shm_link *link)
{
	struct unix_address target;

	if (!locate_listener(link, (const char *)link->base.name, false, &target))
		unlink(target.address.sun_path);
}

/* Removes the wake sockets that dead endpoints with our name have left in the folder. */
static void remove_dead_wake_sockets(const struct shm_link *link)
{
	DIR *folder = opendir(link->folder);

	if (!folder)
		return;
	for (struct dirent *entry; (entry = readdir(folder));) {
		struct unix_address target;
		uint64_t id;
		int fd;

		if (strncmp(entry->d_name, WAKE_STEM, strlen(WAKE_STEM)) != 0)
			continue;
		id = strtoull(entry->d_name + strlen(WAKE_STEM), NULL, 16);
		if ((id ^ link->wake_id) & ~RANDOM_BITS ||
		    shm_locate_wake_socket(link, id, &target))
			continue;
		fd = connect_to(&target, SOCK_DGRAM);
		if (fd == -ECONNREFUSED)
			unlink(target.address.sun_path);
		descriptor_close(fd);
	}
	closedir(folder);
}

/* A killed process leaves its socket files behind, so replace one at which nobody listens. */
static int listen_in_folder(struct shm_link *link)
{
	int fd = listen_at(link, false);

	if (fd != -EADDRINUSE || probe_listener(link, false) != -ECONNREFUSED)
		return fd;
	remove_listener(link);
	remove_dead_wake_sockets(link);
	return listen_at(link, false);
}

int shm_listen(struct shm_link *link)
{
	struct unix_address target;
	uint64_t random;
	int error;

	random_fill(&random, sizeof(random));
	link->wake_id = shm_hash_name((const char *)link->base.name) ^ (random & RANDOM_BITS);
	link->listener.fd = link->folder ? listen_in_folder(link) : listen_abstractly(link);
	if (link->listener.fd < 0)
		return link->listener.fd;
	error = shm_locate_wake_socket(link, link->wake_id, &target);
	link->wake_socket.fd = error ? error : bind_to(&target, SOCK_DGRAM);
	return link->wake_socket.fd < 0 ? link->wake_socket.fd : 0;
}

void shm_unlisten(struct shm_link *link)
{
	struct unix_address target;

	if (link->folder && link->wake_socket.fd >= 0 &&
	    !shm_locate_wake_socket(link, link->wake_id, &target))
		unlink(target.address.sun_path);
	if (link->folder && link->listener.fd >= 0)
		remove_listener(link);
	descriptor_close(link->wake_socket.fd);
	descriptor_close(link->listener.fd);
}
