/*
 * The table of parameters. A definition belongs to one provider, or to the core for NULL, because
 * two providers of the same name may give one variable different types. Values are read from the
 * environment at each call. The log may call back into the program, so never under the lock.
 */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/duration.h"
#include "base/trim.h"
#include "core/export.h"
#include "core/fork.h"
#include "core/log.h"
#include "core/param.h"

#define VARIABLE_MAX 256

struct parameter {
	struct parameter *next;
	const struct fi_provider *provider;
	enum fi_param_type type;
	char *help;
	char *reported; /* the unreadable value that was last logged */
	char variable[];
};

static struct parameter *parameters;

static bool variable_name(char *variable, const struct fi_provider *provider, const char *name)
{
	struct text text = text_in(variable, VARIABLE_MAX);

	if (!name || !*name || (provider && !provider->name))
		return false;
	text_add(&text, "FI_%s%s%s", provider ? provider->name : "", provider ? "_" : "", name);
	for (char *c = variable; *c; c++) {
		if (*c >= 'a' && *c <= 'z')
			*c -= 'a' - 'A';
	}
	return text.length < VARIABLE_MAX - 1;
}

/* The link that points to the definition, or else the last link. */
static struct parameter **find(const struct fi_provider *provider, const char *variable)
{
	struct parameter **link = &parameters;

	while (*link && ((*link)->provider != provider || strcmp((*link)->variable, variable) != 0))
		link = &(*link)->next;
	return link;
}

static int append(struct parameter **end, const struct fi_provider *provider, const char *variable,
		  enum fi_param_type type, const char *format, va_list arguments)
{
	size_t size = strlen(variable) + 1;
	struct parameter *parameter = calloc(1, sizeof(*parameter) + size);

	if (!parameter || vasprintf(&parameter->help, format, arguments) < 0) {
		free(parameter);
		return -FI_ENOMEM;
	}
	parameter->provider = provider;
	parameter->type = type;
	memcpy(parameter->variable, variable, size);
	*end = parameter;
	return 0;
}

/* The core's only parameter that is a duration. It is defined as an integer, which is what plug-ins
 * expect to read. */
static bool is_time(const struct parameter *parameter)
{
	return !strcmp(parameter->variable, "FI_LOG_INTERVAL");
}

/* Its value must reach neither the log nor fi_getparams. */
static bool is_secret(const struct parameter *parameter)
{
	return !strcmp(parameter->variable, "FI_WEFT_KEY");
}

static bool parse(const char *text, const struct parameter *parameter, void *value)
{
	bool on;

	switch (parameter->type) {
	case FI_PARAM_INT:
		if (is_time(parameter))
			return core_parse_milliseconds(text, value);
		return core_parse_int(word_of(text), value);
	case FI_PARAM_SIZE_T:
		return core_parse_size(word_of(text), value);
	case FI_PARAM_BOOL:
		if (!core_parse_bool(word_of(text), &on))
			return false;
		*(int *)value = on;
		return true;
	default:
		*(const char **)value = trim_value(text);
		return true;
	}
}

/* Complains once about each value, however often it is asked for. */
static void report(struct parameter *parameter, const char *text)
{
	static const char *const expected[] = {
		[FI_PARAM_INT] = "a whole number of at most 31 bits",
		[FI_PARAM_BOOL] = "yes or no, on or off, true or false, 1 or 0",
		[FI_PARAM_SIZE_T] = "a count or a size such as 4096, 64k or 1MiB",
	};
	bool fresh;

	if (!fi_log_enabled(parameter->provider, FI_LOG_WARN, FI_LOG_CORE))
		return;
	core_lock(LOCK_PARAMETERS);
	fresh = !parameter->reported || strcmp(parameter->reported, text) != 0;
	if (fresh) {
		free(parameter->reported);
		parameter->reported = strdup(text);
	}
	core_unlock(LOCK_PARAMETERS);
	if (fresh)
		FI_WARN(parameter->provider, FI_LOG_CORE,
			"cannot read %s=\"%.200s\": it takes %s; using the default",
			parameter->variable, text,
			is_time(parameter) ? DURATION_EXAMPLES : expected[parameter->type]);
}

/* Most values are not read until an endpoint opens, which is too late for fi_info to tell. */
static void check_value(struct parameter *parameter)
{
	char *text = secure_getenv(parameter->variable);
	max_align_t value;

	if (word_of(text).length && !parse(text, parameter, &value))
		report(parameter, text);
}

CORE_EXPORT int fi_param_define(const struct fi_provider *provider, const char *param_name,
				enum fi_param_type type, const char *help_string_fmt, ...)
{
	char variable[VARIABLE_MAX];
	struct parameter **link, *parameter;
	va_list arguments;
	int error;

	if (!variable_name(variable, provider, param_name) || !help_string_fmt ||
	    !*help_string_fmt || (unsigned int)type > FI_PARAM_SIZE_T) {
		FI_WARN(provider, FI_LOG_CORE,
			"cannot define \"%s\": it needs a name under %d bytes, a type and help",
			variable, VARIABLE_MAX - 1);
		return -FI_EINVAL;
	}

	va_start(arguments, help_string_fmt);
	core_lock(LOCK_PARAMETERS);
	link = find(provider, variable);
	if (*link)
		error = (*link)->type == type ? 0 : -FI_EINVAL;
	else
		error = append(link, provider, variable, type, help_string_fmt, arguments);
	parameter = *link;
	core_unlock(LOCK_PARAMETERS);
	va_end(arguments);

	if (error == -FI_EINVAL)
		FI_WARN(provider, FI_LOG_CORE, "%s is already defined with another type", variable);
	if (!error)
		check_value(parameter);
	return error;
}

CORE_EXPORT int fi_param_get(struct fi_provider *provider, const char *param_name, void *value)
{
	char variable[VARIABLE_MAX], *text;
	struct parameter *parameter;

	if (!value || !variable_name(variable, provider, param_name))
		return -FI_EINVAL;
	core_lock(LOCK_PARAMETERS);
	parameter = *find(provider, variable);
	core_unlock(LOCK_PARAMETERS);
	if (!parameter)
		return -FI_ENOENT;

	/* "FI_X= program" is how people unset a variable for one command. */
	text = secure_getenv(variable);
	if (!word_of(text).length)
		return -FI_ENODATA;
	if (!parse(text, parameter, value)) {
		report(parameter, text);
		return -FI_EINVAL;
	}
	FI_INFO(provider, FI_LOG_CORE, "read %s=%s", variable,
		is_secret(parameter) ? "(secret)" : text);
	return 0;
}

static bool listed(const struct fi_param *params, const char *variable)
{
	for (; params->name; params++) {
		if (!strcmp(params->name, variable))
			return true;
	}
	return false;
}

static bool describe(struct fi_param *param, const struct parameter *parameter)
{
	const char *value = secure_getenv(parameter->variable), *note = "";
	char *help;

	/* Give no value, not even a placeholder: a program may export this list as variables. */
	if (is_secret(parameter)) {
		note = word_of(value).length ? ". It is set now" : "";
		value = NULL;
	}
	param->name = strdup(parameter->variable);
	if (!param->name)
		return false;
	param->type = parameter->type;
	param->help_string = asprintf(&help, "%s%s", parameter->help, note) < 0 ? NULL : help;
	param->value = value ? strdup(value) : NULL;
	return param->help_string && (param->value || !value);
}

int core_param_list(struct fi_param **params, int *count)
{
	struct parameter *parameter;
	struct fi_param *list;
	size_t most = 0;
	int filled = 0;

	core_lock(LOCK_PARAMETERS);
	for (parameter = parameters; parameter; parameter = parameter->next)
		most++;
	/* An entry without a name ends the list. */
	list = calloc(most + 1, sizeof(*list));
	for (parameter = parameters; list && parameter; parameter = parameter->next) {
		if (!listed(list, parameter->variable) && !describe(&list[filled++], parameter)) {
			fi_freeparams(list);
			list = NULL;
		}
	}
	core_unlock(LOCK_PARAMETERS);

	*params = list;
	*count = list ? filled : 0;
	return list ? 0 : -FI_ENOMEM;
}

CORE_EXPORT void fi_freeparams(struct fi_param *params)
{
	for (struct fi_param *param = params; param && param->name; param++) {
		free((char *)param->name);
		free((char *)param->help_string);
		free((char *)param->value);
	}
	free(params);
}

void core_param_forget(const struct fi_provider *provider)
{
	core_lock(LOCK_PARAMETERS);
	for (struct parameter **link = &parameters; *link;) {
		struct parameter *parameter = *link;

		if (provider && parameter->provider != provider) {
			link = &parameter->next;
			continue;
		}
		*link = parameter->next;
		free(parameter->help);
		free(parameter->reported);
		free(parameter);
	}
	core_unlock(LOCK_PARAMETERS);
}
