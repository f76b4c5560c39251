/* Reading and writing plans, and finding their interfaces. */
#include "lnx/plan.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "inet/interface.h"

/* RDM is native to every network, so the layer that job scripts name is not needed. */
#define LAYER ";ofi_rxm"

static_assert(PLAN_DOMAIN_LIMIT == 16 && PLAN_NAME_SIZE == 64, "the messages state the limits");

static const char *take_name(const char **text, const char *ends, char name[PLAN_NAME_SIZE])
{
	size_t length = strcspn(*text, ends);

	if (!length)
		return "a name is missing";
	if (length >= PLAN_NAME_SIZE)
		return "a name has over 63 characters";
	for (size_t i = 0; i < length; i++) {
		name[i] = (*text)[i];
		if (name[i] <= ' ' || name[i] > '~')
			return "a name has a space or an unprintable character";
	}
	name[length] = '\0';
	*text += length;
	return NULL;
}

static const char *take_domain(const char **text, struct plan *plan)
{
	const char *fault = plan->domain_count == PLAN_DOMAIN_LIMIT
				    ? "a group has over 16 domains"
				    : take_name(text, ",+|", plan->domains[plan->domain_count]);

	for (size_t i = 0; !fault && i < plan->domain_count; i++) {
		if (!strcmp(plan->domains[i], plan->domains[plan->domain_count]))
			fault = "a domain is named twice";
	}
	plan->domain_count += !fault;
	return fault;
}

static const char *take_provider(const char **text, struct plan *plan)
{
	char name[PLAN_NAME_SIZE];
	const char *fault = take_name(text, ":;,+|", name);

	if (fault)
		return fault;
	for (char *letter = name; *letter; letter++)
		*letter = (char)tolower(*letter);
	if (!strcmp(name, "shm")) {
		plan->shm = true;
		return NULL;
	}
	if (*plan->network && strcmp(plan->network, name) != 0)
		return "a group has two network providers; separate groups with '|'";
	memcpy(plan->network, name, strlen(name) + 1);
	if (!strncmp(*text, LAYER, strlen(LAYER)))
		*text += strlen(LAYER);
	for (char lead = ':'; !fault && **text == lead; lead = ',') {
		++*text;
		fault = take_domain(text, plan);
	}
	return fault;
}

const char *plan_parse(const char **text, struct plan *plan)
{
	const char *fault;

	memset(plan, 0, sizeof(*plan));
	while (!(fault = take_provider(text, plan)) && **text == '+')
		++*text;
	if (!fault && **text && **text != '|')
		return "a provider is followed by something other than '+', '|' or its domains";
	return fault;
}

void plan_print(const struct plan *plan, char text[PLAN_TEXT_SIZE])
{
	char *end = stpcpy(stpcpy(text, plan->shm ? "shm+" : ""), plan->network);

	for (size_t i = 0; i < plan->domain_count; i++)
		end = stpcpy(stpcpy(end, i ? "," : ":"), plan->domains[i]);
}

int plan_locate(struct fi_provider *provider, const struct plan *plan, const void *like,
		union inet_address addresses[PLAN_DOMAIN_LIMIT])
{
	sa_family_t family = ((const struct sockaddr *)like)->sa_family;
	struct inet_interfaces list = { 0 };
	int error = inet_list_interfaces(provider, &list);

	for (size_t i = 0; !error && i < plan->domain_count; i++) {
		size_t at = 0;

		while (at < list.count && (list.items[at].address.any.sa_family != family ||
					   strcmp(list.items[at].name, plan->domains[i]) != 0))
			at++;
		if (at < list.count)
			addresses[i] = list.items[at].address;
		else
			error = refuse(
				provider, FI_LOG_CORE, -FI_ENODEV,
				"no match: FI_LNX_PROV_LINKS names \"%s\", which is not up with "
				"an IPv%d address; this host has %s\n",
				plan->domains[i], family == AF_INET ? 4 : 6,
				inet_listing(&list).text);
	}
	free(list.items);
	return error;
}
