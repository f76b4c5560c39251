/*
 * Takes libFuzzer's place in an ordinary build: runs a target on each file that is named, or else
 * on each file of its corpus, fabtests/fuzz/corpus/NAME.
 */
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "fuzz.h"

/* The copy has the input's exact size, so that a sanitizer sees any read past it. */
static int replay(const char *path)
{
	FILE *file = fopen(path, "rb");
	struct stat status;
	uint8_t *data = file && !fstat(fileno(file), &status) ? malloc(status.st_size) : NULL;
	int failed = !data || fread(data, 1, status.st_size, file) != (size_t)status.st_size;

	fprintf(stderr, failed ? "cannot read %s\n" : "%s\n", path);
	if (!failed)
		LLVMFuzzerTestOneInput(data, status.st_size);
	free(data);
	if (file)
		fclose(file);
	return failed;
}

static int replay_all(char **paths)
{
	int failed = 0;

	for (; *paths; paths++)
		failed |= replay(*paths);
	return failed;
}

int main(int argc, char **argv)
{
	const char *top = getenv("top_srcdir");
	char pattern[PATH_MAX];
	glob_t corpus;
	int failed;

	if (argc > 1)
		return replay_all(argv + 1);
	snprintf(pattern, sizeof(pattern), "%s/fabtests/fuzz/corpus/%s/*", top ? top : ".",
		 program_invocation_short_name);
	if (glob(pattern, 0, NULL, &corpus)) {
		fprintf(stderr, "nothing matches %s; set top_srcdir, or name the inputs\n",
			pattern);
		return 1;
	}
	failed = replay_all(corpus.gl_pathv);
	globfree(&corpus);
	return failed;
}
