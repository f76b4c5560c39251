/* The engine's parameters. They belong to no provider, and are named FI_WEFT_*. */
#include "link/settings.h"

#include <stdatomic.h>

#include "base/clock.h"
#include "base/duration.h"
#include "base/log.h"
#include "base/trim.h"
#include "memory/device.h"

/*
 * Times are string parameters, since no core knows a type for them. They are defined under this
 * name, and not the core's, so that they cannot clash with the definitions of an older engine in
 * the same process, to which they are sizes.
 */
static struct fi_provider weft = { .name = "weft" };

struct time_parameter {
	const char *name;
	const char *variable;
	uint64_t unit;
	const char *help;
	_Atomic(const char *) reported; /* the unreadable value that was last logged */
};

enum {
	CONNECT_TIMEOUT,
	PEER_TIMEOUT,
	LINGER,
	SPIN
};

static struct time_parameter times[] = {
	[CONNECT_TIMEOUT] = { "connect_timeout_ms", "FI_WEFT_CONNECT_TIMEOUT_MS", MILLISECOND,
			      .help = "How long to keep trying a peer that is not up yet (default: "
				      "10000 if it refuses, and the peer timeout if it is "
				      "silent)" },
	[PEER_TIMEOUT] = { "peer_timeout_ms", "FI_WEFT_PEER_TIMEOUT_MS", MILLISECOND,
			   .help = "How long a peer's host may stay silent before operations "
				   "toward it fail (default: 150000)" },
	[LINGER] = { "linger_ms", "FI_WEFT_LINGER_MS", MILLISECOND,
		     .help = "How long closing an endpoint waits for accepted data to leave "
			     "(default: 5000, and the peer timeout for data that was reported as "
			     "sent)" },
	[SPIN] = { "spin_us", "FI_WEFT_SPIN_US", MICROSECOND,
		   .help = "How long a blocking wait polls before it sleeps (default: 50)" },
};

/* Returns false, and leaves the result alone, if the parameter is unset or unreadable. */
static bool read_time(struct time_parameter *time, uint64_t *nanoseconds)
{
	const char *text = setting_string(&weft, time->name);

	if (!text)
		return false;
	if (duration_parse(text, time->unit, nanoseconds))
		return true;
	/* The exchange orders nothing: the pointer is only compared. */
	if (fi_log_enabled(&weft, FI_LOG_WARN, FI_LOG_CORE) &&
	    atomic_exchange(&time->reported, text) != text)
		log_warn(&weft, FI_LOG_CORE,
			 "cannot read %s=\"%.200s\": it takes " DURATION_EXAMPLES
			 "; using the default\n",
			 time->variable, text);
	return false;
}

static void define_time(struct time_parameter *time)
{
	uint64_t unused;

	fi_param_define(&weft, time->name, FI_PARAM_STRING,
			"%s. A number of %s, or a time such as 1.5s or 2min", time->help,
			time->unit == MILLISECOND ? "milliseconds" : "microseconds");
	/* Complain now, because fi_info opens no fabric. */
	read_time(time, &unused);
}

void settings_define(void)
{
	fi_param_define(NULL, "weft_eager_size", FI_PARAM_SIZE_T,
			"Largest message sent before its receive is posted; larger ones wait at "
			"the sender (at most 64MiB; default: chosen by each provider)");
	fi_param_define(NULL, "weft_unexpected_size", FI_PARAM_SIZE_T,
			"Bytes of unmatched messages that an endpoint holds before it asks "
			"senders to keep their data (default: 64MiB)");
	fi_param_define(NULL, "weft_trace_dir", FI_PARAM_STRING,
			"Folder in which FI_HOOK=trace writes each process's timeline (default: "
			"weft-trace)");
	fi_param_define(NULL, "weft_trace_size", FI_PARAM_SIZE_T,
			"Largest size of one such file; later events are dropped, and counted "
			"(default: 64MiB)");
	fi_param_define(NULL, "weft_progress_thread", FI_PARAM_BOOL,
			"Whether a thread makes progress while the program does not poll. Yes adds "
			"one under FI_PROGRESS_MANUAL; no leaves one only where the hints ask for "
			"FI_PROGRESS_AUTO (default: unless they ask for FI_PROGRESS_MANUAL)");
	for (size_t i = 0; i < ARRAY_SIZE(times); i++)
		define_time(&times[i]);
	device_define_parameters();
}

size_t setting_size(struct fi_provider *provider, const char *name, size_t fallback)
{
	size_t value;

	return fi_param_get_size_t(provider, name, &value) ? fallback : value;
}

bool setting_bool(struct fi_provider *provider, const char *name, bool fallback)
{
	int value;

	return fi_param_get_bool(provider, name, &value) ? fallback : value != 0;
}

bool setting_progress_thread(const struct fi_provider *provider, bool fallback)
{
	return setting_bool((struct fi_provider *)provider, "progress_thread",
			    setting_bool(NULL, "weft_progress_thread", fallback));
}

const char *setting_list(struct fi_provider *provider, const char *name, const char *separators)
{
	const char *trimmed;
	char *value;

	if (fi_param_get_str(provider, name, &value))
		return NULL;
	/* Our own core has trimmed the ends, but a plug-in may be running under another. */
	trimmed = trim_list(value, separators);
	return trimmed && *trimmed ? trimmed : NULL;
}

const char *setting_string(struct fi_provider *provider, const char *name)
{
	return setting_list(provider, name, "");
}

void settings_read(struct settings *settings)
{
	bool linger_set;

	*settings = (struct settings){ .connect_timeout = 10 * SECOND,
				       .peer_timeout = 150 * SECOND,
				       .linger = 5 * SECOND,
				       .spin = 50 * MICROSECOND };
	settings->eager_size_set =
		fi_param_get_size_t(NULL, "weft_eager_size", &settings->eager_size) == 0;
	settings->unexpected_size = setting_size(NULL, "weft_unexpected_size", (size_t)64 << 20);
	settings->no_p2p = setting_bool(NULL, "hmem_disable_p2p", false);
	read_time(&times[PEER_TIMEOUT], &settings->peer_timeout);
	read_time(&times[SPIN], &settings->spin);

	settings->connect_timeout_set =
		read_time(&times[CONNECT_TIMEOUT], &settings->connect_timeout);
	settings->silent_connect_timeout =
		settings->connect_timeout_set ? settings->connect_timeout : settings->peer_timeout;
	linger_set = read_time(&times[LINGER], &settings->linger);
	settings->delivery_linger = linger_set ? settings->linger : settings->peer_timeout;
}
