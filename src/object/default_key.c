/*
 * Reads the default auth key. The variables bypass fi_param_get, and only our own core defines
 * them, because another core would log the key and list it in fi_getparams.
 */
#include "object/default_key.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/launch.h"
#include "base/log.h"
#include "base/trim.h"

#define UTF8_MARK "\xef\xbb\xbf"
#define MAKE_ONE "(umask 077; head -c 32 /dev/urandom | base64 >FILE) makes a good one"

static_assert(DEFAULT_KEY_LIMIT == 4096, "a message states the limit");

static bool starts_with(const char *text, size_t size, const char *prefix)
{
	return size >= strlen(prefix) && !memcmp(text, prefix, strlen(prefix));
}

/* Hashes the text without what an editor or a shell adds. Returns NULL, or what is wrong. */
static const char *hash_text(const char *text, size_t size, uint8_t key[SHA256_SIZE])
{
	const char *end = text + size;

	if (size > DEFAULT_KEY_LIMIT)
		return "has over 4096 bytes";
	/* Windows PowerShell writes these, and they would match no other spelling of the key. */
	if ((starts_with(text, size, "\xff\xfe") || starts_with(text, size, "\xfe\xff")) &&
	    memchr(text, '\0', min_size(size, 4)))
		return "is in UTF-16, and must be saved as ASCII or UTF-8";
	if (starts_with(text, size, UTF8_MARK))
		text += strlen(UTF8_MARK);
	while (text < end && is_blank(*text))
		text++;
	while (text < end && is_blank(end[-1]))
		end--;
	if (text == end)
		return "is empty";
	sha256(text, (size_t)(end - text), key);
	return NULL;
}

/* Reads to the end of the file or of the buffer. Returns the size, or a negative errno. */
static ssize_t read_fully(int fd, char *buffer, size_t room)
{
	size_t size = 0;

	while (size < room) {
		ssize_t got = read(fd, buffer + size, room - size);

		if (!got)
			break;
		if (got > 0)
			size += (size_t)got;
		else if (errno != EINTR)
			return -errno;
	}
	return (ssize_t)size;
}

static int refuse_unreadable(struct fi_provider *provider, const char *path, int error)
{
	return refuse(provider, FI_LOG_FABRIC, error,
		      "cannot read FI_WEFT_KEY_FILE=%.200s: %s; every host needs a copy that this "
		      "user owns\n",
		      path, fi_strerror(-error));
}

static int hash_open_file(struct fi_provider *provider, const char *path, int fd,
			  uint8_t key[SHA256_SIZE])
{
	char text[DEFAULT_KEY_LIMIT + 1];
	struct stat status;
	const char *fault;
	ssize_t size;

	if (fstat(fd, &status))
		return refuse_unreadable(provider, path, -errno);
	if (!S_ISREG(status.st_mode))
		return refuse(provider, FI_LOG_FABRIC, -FI_EINVAL,
			      "FI_WEFT_KEY_FILE=%.200s is not a regular file; " MAKE_ONE "\n",
			      path);
	if (status.st_mode & (S_IRGRP | S_IWGRP | S_IROTH | S_IWOTH))
		return refuse(provider, FI_LOG_FABRIC, -FI_EACCES,
			      "other users can read or change FI_WEFT_KEY_FILE=%.200s (mode %03o); "
			      "run chmod 600 on it, and replace the key if they may have seen it\n",
			      path, status.st_mode & ACCESSPERMS);
	size = read_fully(fd, text, sizeof(text));
	if (size < 0)
		return refuse_unreadable(provider, path, (int)size);
	fault = hash_text(text, (size_t)size, key);
	explicit_bzero(text, sizeof(text));
	if (fault)
		return refuse(provider, FI_LOG_FABRIC, -FI_EINVAL,
			      "FI_WEFT_KEY_FILE=%.200s %s; " MAKE_ONE "\n", path, fault);
	return 0;
}

static int hash_file(struct fi_provider *provider, const char *path, uint8_t key[SHA256_SIZE])
{
	/* Without O_NONBLOCK, opening a pipe would wait for a writer. */
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	int error;

	if (fd < 0)
		return refuse_unreadable(provider, path, -errno);
	error = hash_open_file(provider, path, fd, key);
	close(fd);
	return error;
}

static bool has_text(const char *value)
{
	while (value && is_blank(*value))
		value++;
	return value && *value;
}

static int read_key(struct fi_provider *provider, struct settings *settings)
{
	const char *text = secure_getenv("FI_WEFT_KEY");
	const char *path = trim_value(secure_getenv("FI_WEFT_KEY_FILE"));
	uint8_t from_file[SHA256_SIZE];
	const char *fault;
	int error;

	settings->has_key = has_text(text) || has_text(path);
	/* Blank means unset, as for every variable, but it may also be a script's failed $(cat). */
	if (!settings->has_key && (text || path))
		log_warn(provider, FI_LOG_FABRIC, "%s is empty, so there is no default auth key\n",
			 text ? "FI_WEFT_KEY" : "FI_WEFT_KEY_FILE");
	if (!has_text(text))
		return has_text(path) ? hash_file(provider, path, settings->key) : 0;

	fault = hash_text(text, strlen(text), settings->key);
	if (fault)
		return refuse(provider, FI_LOG_FABRIC, -FI_EINVAL,
			      "FI_WEFT_KEY %s; some 40 random letters make a good key\n", fault);
	if (!has_text(path))
		return 0;
	error = hash_file(provider, path, from_file);
	if (!error && !secrets_equal(settings->key, from_file, sizeof(from_file)))
		error = refuse(provider, FI_LOG_FABRIC, -FI_EINVAL,
			       "FI_WEFT_KEY and FI_WEFT_KEY_FILE give different keys; unset one\n");
	explicit_bzero(from_file, sizeof(from_file));
	return error;
}

int default_key_read(struct fi_provider *provider, struct settings *settings)
{
	static atomic_flag told = ATOMIC_FLAG_INIT; /* orders nothing */
	const char *path = trim_value(secure_getenv("FI_WEFT_KEY_FILE"));
	int error = read_key(provider, settings);

	if (error && has_text(path) && !atomic_flag_test_and_set(&told)) {
		launch_tell("cannot use the key file %.200s: %s; every host needs a copy with mode "
			    "600, which scp -p makes. weft-run --no-key does without, and "
			    "fi_info --check tells more",
			    path, fi_strerror(-error));
		if (launch_is_mpi_rank())
			launch_end_job();
	}
	return error;
}
