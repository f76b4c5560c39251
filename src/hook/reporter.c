/* Naming this process, in a trace and on a terminal. */
#include "hook/reporter.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/escape.h"

void reporter_identify(struct reporter *self)
{
	struct text title = text_in(self->title, sizeof(self->title));
	const char *program = program_invocation_short_name;

	self->rank = launch_rank_number();
	memset(self->host, 0, sizeof(self->host));
	gethostname(self->host, sizeof(self->host) - 1);
	if (self->rank == NO_RANK)
		text_add(&title, "%.64s (pid %d on %s)", program, (int)getpid(), self->host);
	else
		text_add(&title, "rank %d (%.64s, pid %d on %s)", self->rank, program,
			 (int)getpid(), self->host);
}

void reporter_tell(const char *format, ...)
{
	char title[384], *message, *line;
	struct reporter self;
	va_list arguments;
	int length;

	va_start(arguments, format);
	length = vasprintf(&message, format, arguments);
	va_end(arguments);
	if (length < 0)
		return;
	reporter_identify(&self);
	length = asprintf(&line, "weft: %s %s\n", escape_json(title, sizeof(title), self.title),
			  message);
	free(message);
	if (length < 0)
		return;
	/* One write, so that the lines of a job's ranks do not mix. */
	(void)!write(STDERR_FILENO, line, (size_t)length);
	free(line);
}
