/* The plug-ins' directory and the captured log. One thread at a time uses them. */
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <rdma/fi_ext.h>

#include "harness.h"

static char directory[PATH_MAX / 2];
static char heard[32768];
static enum fi_log_level listening;

void harness_begin(void)
{
	for (size_t i = 0; environ[i];) {
		char name[256];

		snprintf(name, sizeof(name), "%.*s", (int)strcspn(environ[i], "="), environ[i]);
		if (!strncmp(name, "FI_", 3) || !strncmp(name, "FAKE_", 5))
			unsetenv(name);
		else
			i++;
	}
	snprintf(directory, sizeof(directory), "%s/weft-core-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	assert_non_null(mkdtemp(directory));
	harness_search("$");
	heard[0] = '\0';
}

static int remove_file(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	return remove(path);
}

void harness_end(void)
{
	assert_int_equal(nftw(directory, remove_file, 4, FTW_DEPTH | FTW_PHYS), 0);
}

const char *harness_path(const char *file)
{
	static char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", directory, file);
	return path;
}

void harness_search(const char *pattern)
{
	char value[4 * PATH_MAX] = "", *end = value;

	for (; *pattern; pattern++) {
		if (*pattern == '$')
			end = stpcpy(end, directory);
		else
			*end++ = *pattern;
	}
	setenv("FI_PROVIDER_PATH", value, 1);
}

static char *map(const char *path, int access, size_t *size)
{
	int fd = open(path, access);
	struct stat status;
	char *bytes;

	assert_return_code(fstat(fd, &status), errno);
	*size = (size_t)status.st_size;
	bytes = mmap(NULL, *size, PROT_READ | (access == O_RDWR ? PROT_WRITE : 0), MAP_SHARED, fd,
		     0);
	assert_true(bytes != MAP_FAILED);
	close(fd);
	return bytes;
}

static void write_file(const char *file, const char *bytes, size_t size)
{
	FILE *stream = fopen(harness_path(file), "w");

	assert_non_null(stream);
	assert_int_equal(fwrite(bytes, 1, size, stream), size);
	assert_int_equal(fclose(stream), 0);
}

void harness_install(const char *file, const char *spec)
{
	char self[PATH_MAX / 2] = "", path[PATH_MAX], *bytes;
	size_t size;

	assert_true(readlink("/proc/self/exe", self, sizeof(self) - 1) > 0);
	*strrchr(self, '/') = '\0';
	snprintf(path, sizeof(path), "%s/fake.so", self);
	bytes = map(path, O_RDONLY, &size);
	write_file(file, bytes, size);
	munmap(bytes, size);
	snprintf(path, sizeof(path), "%s.spec", file);
	write_file(path, spec, strlen(spec));
}

void harness_damage(const char *file, const char *string)
{
	size_t size, length = strlen(string);
	char *bytes = map(harness_path(file), O_RDWR, &size), *found;

	assert_non_null(memmem(bytes, size, string, length));
	while ((found = memmem(bytes, size, string, length)))
		found[length - 1]++;
	munmap(bytes, size);
}

static int enabled(const struct fi_provider *provider, enum fi_log_level level,
		   enum fi_log_subsys subsystem, uint64_t flags)
{
	return level <= listening && !(flags & FI_LOG_PROV_FILTERED);
}

static void collect(const struct fi_provider *provider, enum fi_log_level level,
		    enum fi_log_subsys subsystem, const char *function, int line,
		    const char *message)
{
	size_t length = strlen(heard);

	snprintf(heard + length, sizeof(heard) - length, "%s %s: %s",
		 fi_tostr(&level, FI_TYPE_LOG_LEVEL), provider->name, message);
}

void harness_listen(enum fi_log_level level)
{
	static struct fi_ops_log ops = { .enabled = enabled, .log = collect };
	static struct fid_logging logger = { .ops = &ops };

	listening = level;
	assert_int_equal(fi_import_log(fi_version(), 0, &logger), 0);
}

const char *harness_heard(void)
{
	static char taken[sizeof(heard)];

	memcpy(taken, heard, sizeof(taken));
	heard[0] = '\0';
	return taken;
}
