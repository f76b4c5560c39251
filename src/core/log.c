/*
 * The log: what is shown, and where it goes. Nothing is shown unless FI_LOG_LEVEL or an imported
 * logger asks for it. One call makes one line, whatever text a user or a peer put into it.
 */
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "base/duration.h"
#include "base/text.h"
#include "core/export.h"
#include "core/fork.h"
#include "core/log.h"
#include "core/param.h"
#include "core/reasons.h"

#define DEFAULT_INTERVAL_MS 2000

static const char *const level_names[] = { "warn", "trace", "info", "debug" };
static const char *const subsystem_names[] = { "core", "fabric", "domain", "ep_ctrl", "ep_data",
					       "av",   "cq",	 "eq",	   "mr",      "cntr" };

static const struct fi_provider core_provider = { .name = "core" };

/* Constant once `read` is set. */
static struct {
	atomic_bool read;
	unsigned int levels; /* how many are shown, from warn up */
	unsigned int subsystems;
	int interval_ms;
	char *providers;
} settings;

/* Each callback is loaded separately, so during an import a reader may mix two loggers'. */
static struct {
	struct fid *fid;
	_Atomic(__typeof__((struct fi_ops_log){ 0 }.enabled)) enabled;
	_Atomic(__typeof__((struct fi_ops_log){ 0 }.ready)) ready;
	_Atomic(__typeof__((struct fi_ops_log){ 0 }.log)) log;
} imported;

const char *core_log_level_name(unsigned int level)
{
	return level < ARRAY_SIZE(level_names) ? level_names[level] : NULL;
}

const char *core_log_subsystem_name(unsigned int subsystem)
{
	return subsystem < ARRAY_SIZE(subsystem_names) ? subsystem_names[subsystem] : NULL;
}

static bool read_level(struct word value)
{
	bool on;

	settings.levels = 0;
	if (!value.length || word_is(value, "none") || (core_parse_bool(value, &on) && !on))
		return true;
	for (unsigned int i = 0; i < ARRAY_SIZE(level_names); i++) {
		if (word_is(value, level_names[i]))
			settings.levels = i + 1;
	}
	if (settings.levels)
		return true;
	/* Show warnings, so that the one about this value is seen. */
	settings.levels = 1;
	return word_is(value, "warning");
}

static bool read_subsystems(struct word list)
{
	struct word item;

	settings.subsystems = 0;
	for (unsigned int i = 0; i < ARRAY_SIZE(subsystem_names); i++)
		settings.subsystems |= (unsigned int)word_list_admits(list, subsystem_names[i])
				       << i;

	word_strip(&list, '^');
	while (word_next(&list, ',', &item)) {
		bool known = false;

		for (unsigned int i = 0; i < ARRAY_SIZE(subsystem_names); i++)
			known |= word_is(item, subsystem_names[i]);
		if (!known)
			return false;
	}
	return true;
}

static bool read_interval(struct word value)
{
	settings.interval_ms = DEFAULT_INTERVAL_MS;
	/* Only blanks follow the word, so it can be parsed as a string. */
	return !value.length || core_parse_milliseconds(value.start, &settings.interval_ms);
}

/* These bypass fi_param_get, which itself logs. */
static const struct {
	const char *variable;
	bool (*read)(struct word value);
	const char *expected;
} readers[] = {
	{ "FI_LOG_LEVEL", read_level, "warn, trace, info or debug" },
	{ "FI_LOG_SUBSYS", read_subsystems,
	  "a list out of core, fabric, domain, ep_ctrl, ep_data, av, cq, eq, mr and cntr" },
	{ "FI_LOG_INTERVAL", read_interval, DURATION_EXAMPLES },
};

static void read_settings(void)
{
	const char *providers = secure_getenv("FI_LOG_PROV");
	bool unreadable[ARRAY_SIZE(readers)] = { false };

	core_lock(LOCK_LOG);
	if (!atomic_load(&settings.read)) {
		for (size_t i = 0; i < ARRAY_SIZE(readers); i++)
			unreadable[i] =
				!readers[i].read(word_of(secure_getenv(readers[i].variable)));
		settings.providers = providers ? strdup(providers) : NULL;
		/* Pairs with the acquire in need_settings(). */
		atomic_store_explicit(&settings.read, true, memory_order_release);
	}
	core_unlock(LOCK_LOG);

	for (size_t i = 0; i < ARRAY_SIZE(readers); i++) {
		if (unreadable[i] && (settings.levels || imported.log))
			fi_log(NULL, FI_LOG_WARN, FI_LOG_CORE, __func__, __LINE__,
			       "cannot read %s=\"%s\": it takes %s", readers[i].variable,
			       secure_getenv(readers[i].variable), readers[i].expected);
	}
}

static void need_settings(void)
{
	if (!atomic_load_explicit(&settings.read, memory_order_acquire))
		read_settings();
}

static const struct fi_provider *named(const struct fi_provider *provider)
{
	return provider && provider->name ? provider : &core_provider;
}

bool core_log_provider_filtered(const char *name)
{
	need_settings();
	return settings.providers && !word_list_admits(word_of(settings.providers), name);
}

static uint64_t filter_flags(const struct fi_provider *provider)
{
	return core_log_provider_filtered(provider->name) ? FI_LOG_PROV_FILTERED : 0;
}

CORE_EXPORT int fi_log_enabled(const struct fi_provider *prov, enum fi_log_level level,
			       enum fi_log_subsys subsys)
{
	__auto_type enabled = atomic_load(&imported.enabled);

	if (enabled)
		return enabled(named(prov), level, subsys, filter_flags(named(prov)));
	need_settings();
	return (unsigned int)level < settings.levels && core_log_subsystem_name(subsys) &&
	       (settings.subsystems >> subsys & 1) && !filter_flags(named(prov));
}

CORE_EXPORT int fi_log_ready(const struct fi_provider *prov, enum fi_log_level level,
			     enum fi_log_subsys subsys, uint64_t *showtime)
{
	__auto_type ready = atomic_load(&imported.ready);
	uint64_t now_ms;

	if (ready)
		return ready(named(prov), level, subsys, filter_flags(named(prov)), showtime);
	if (!showtime || !fi_log_enabled(prov, level, subsys))
		return 0;
	now_ms = clock_read(CLOCK_MONOTONIC) / MILLISECOND;
	/* Threads share a call site's clock. It orders nothing: a race costs one more line. */
	if (now_ms < __atomic_load_n(showtime, __ATOMIC_RELAXED))
		return 0;
	__atomic_store_n(showtime, now_ms + (uint64_t)settings.interval_ms, __ATOMIC_RELAXED);
	return 1;
}

void core_log_write(const struct log_line *line)
{
	__auto_type log = atomic_load(&imported.log);
	const char *subsystem = core_log_subsystem_name(line->subsystem);
	const char *level = core_log_level_name(line->level);

	if (log)
		log(line->provider, line->level, line->subsystem, line->function, line->line,
		    line->message);
	else
		fprintf(stderr, "libfabric:%d:%lld::%s:%s:%s():%d<%s> %s", (int)getpid(),
			(long long)time(NULL), line->provider->name, subsystem ? subsystem : "?",
			line->function, line->line, level ? level : "?", line->message);
}

/* Makes one line of a message, which may or may not have brought its own newline. */
static void escape(struct text *line, const char *message)
{
	const size_t reserve = sizeof("\\xff...\n");
	size_t length = strlen(message), i;

	while (length && message[length - 1] == '\n')
		length--;
	for (i = 0; i < length && line->length + reserve < line->size; i++) {
		unsigned char c = (unsigned char)message[i];

		if (c == '\n' || c == '\t')
			text_add(line, "\\%c", c == '\n' ? 'n' : 't');
		else if (c < ' ' || c == 0x7f)
			text_add(line, "\\x%02x", c);
		else
			line->buffer[line->length++] = (char)c;
	}
	text_add(line, "%s\n", i < length ? "..." : "");
}

CORE_EXPORT void fi_log(const struct fi_provider *prov, enum fi_log_level level,
			enum fi_log_subsys subsys, const char *func, int line, const char *fmt, ...)
{
	char raw[CORE_LOG_MESSAGE_MAX] = "", escaped[CORE_LOG_MESSAGE_MAX];
	struct log_line entry = { named(prov), level, subsys, func ? func : "?", line, escaped };
	struct text message = text_in(escaped, sizeof(escaped));
	int saved_errno = errno;
	va_list arguments;

	if (!fmt)
		return;
	va_start(arguments, fmt);
	vsnprintf(raw, sizeof(raw), fmt, arguments);
	va_end(arguments);
	escape(&message, raw);
	if (!core_reasons_hold(&entry))
		core_log_write(&entry);
	errno = saved_errno;
}

static void set_logger(struct fid *fid, const struct fi_ops_log *ops)
{
	imported.fid = fid;
	imported.enabled = FI_CHECK_OP(ops, struct fi_ops_log, enabled) ? ops->enabled : NULL;
	imported.ready = FI_CHECK_OP(ops, struct fi_ops_log, ready) ? ops->ready : NULL;
	imported.log = FI_CHECK_OP(ops, struct fi_ops_log, log) ? ops->log : NULL;
}

static int close_logger(struct fid *fid)
{
	core_lock(LOCK_LOG);
	if (imported.fid == fid)
		set_logger(NULL, NULL);
	core_unlock(LOCK_LOG);
	return 0;
}

int core_log_import(struct fid_logging *logger)
{
	static struct fi_ops logger_ops = { .size = sizeof(logger_ops), .close = close_logger };

	if (!logger->ops) {
		CORE_WARN("the imported logger has no operations table");
		return -FI_EINVAL;
	}
	logger->fid.ops = &logger_ops;
	core_lock(LOCK_LOG);
	set_logger(&logger->fid, logger->ops);
	core_unlock(LOCK_LOG);
	return 0;
}

void core_log_reset(void)
{
	set_logger(NULL, NULL);
	atomic_store(&settings.read, false);
	free(settings.providers);
	settings.providers = NULL;
}
