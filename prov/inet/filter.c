/* Applies the "iface" parameter, with which a user chooses among the interfaces. */
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "inet/interface.h"

#define SEPARATORS ",; \t\r\n\"'"
#define TERM_LIMIT 255
#define NOT_CHOSEN SIZE_MAX

struct term {
	char pattern[TERM_LIMIT + 1];
	bool excludes;
	bool is_subnet;
	union inet_address subnet;
	unsigned int prefix;
};

static bool parse_term(const char *text, size_t length, struct term *term)
{
	char *slash, *end;
	unsigned long prefix;

	if (length > TERM_LIMIT)
		return false;
	memcpy(term->pattern, text, length);
	term->pattern[length] = '\0';
	slash = strchr(term->pattern, '/');
	if (slash)
		*slash++ = '\0';
	term->is_subnet = inet_parse_host(term->pattern, &term->subnet);
	term->prefix = inet_is_v6(&term->subnet) ? 128 : 32;
	if (!slash)
		return true;
	prefix = strtoul(slash, &end, 10);
	if (!term->is_subnet || end == slash || *end || prefix > term->prefix)
		return false;
	term->prefix = (unsigned int)prefix;
	return true;
}

static bool term_matches(const struct term *term, const struct inet_interface *interface)
{
	char device[IF_NAMESIZE];

	if (term->is_subnet)
		return inet_in_subnet(&interface->address, &term->subnet, term->prefix);
	/* The alias "eth0:1" is an address of eth0. */
	snprintf(device, sizeof(device), "%s", interface->name);
	device[strcspn(device, ":")] = '\0';
	if (!fnmatch(term->pattern, interface->name, FNM_CASEFOLD) ||
	    !fnmatch(term->pattern, device, FNM_CASEFOLD))
		return true;
	/* Without the punctuation, "f*" would choose every fe80:: address. */
	return strpbrk(term->pattern, ".:") &&
	       !fnmatch(term->pattern, inet_host_text(&interface->address).text, FNM_CASEFOLD);
}

/* Applies the terms of one kind, and returns their number, or -1 for a malformed term. */
static ptrdiff_t apply_terms(const char *text, bool exclusions, struct inet_interfaces *list)
{
	bool all_exclude = text[strspn(text, SEPARATORS)] == '^';
	ptrdiff_t applied = 0;

	while (*(text += strspn(text, SEPARATORS))) {
		struct term term = { .excludes = all_exclude || *text == '^' || *text == '!' };
		size_t length;

		text += strspn(text, "^!= ");
		length = strcspn(text, SEPARATORS);
		if (!parse_term(text, length, &term))
			return -1;
		text += length;
		if (term.excludes != exclusions)
			continue;
		for (size_t i = 0; i < list->count; i++) {
			struct inet_interface *item = &list->items[i];

			if (!term_matches(&term, item))
				continue;
			if (exclusions)
				item->preference = NOT_CHOSEN;
			else
				item->preference = min_size(item->preference, (size_t)applied);
		}
		applied++;
	}
	return applied;
}

static int no_match(struct fi_provider *provider, const char *filter, const char *why,
		    const struct inet_interfaces *list)
{
	char name[32];

	snprintf(name, sizeof(name), "%s", provider->name);
	for (char *letter = name; *letter; letter++)
		*letter = (char)(*letter >= 'a' && *letter <= 'z' ? *letter - 'a' + 'A' : *letter);
	return refuse(provider, FI_LOG_CORE, -FI_ENODATA,
		      "no match: FI_%s_IFACE=%.200s %s; the interfaces that are up: %s\n", name,
		      filter, why, inet_listing(list).text);
}

int inet_filter_interfaces(struct fi_provider *provider, const char *filter,
			   struct inet_interfaces *list)
{
	ptrdiff_t inclusions;
	size_t kept = 0;

	if (!list->count)
		return refuse(provider, FI_LOG_CORE, -FI_ENODATA,
			      "no match: no network interface is up, not even loopback\n");
	if (!filter)
		return 0;
	for (size_t i = 0; i < list->count; i++)
		list->items[i].preference = NOT_CHOSEN;
	inclusions = apply_terms(filter, false, list);
	if (inclusions < 0)
		return no_match(provider, filter,
				"has a term that is no name, glob or subnet like 10.1.0.0/16",
				list);
	for (size_t i = 0; !inclusions && i < list->count; i++)
		list->items[i].preference = 0;
	apply_terms(filter, true, list);
	for (size_t i = 0; i < list->count; i++)
		kept += list->items[i].preference != NOT_CHOSEN;
	if (!kept)
		return no_match(provider, filter, "leaves nothing to use", list);
	inet_sort_interfaces(list);
	list->count = kept;
	return 0;
}
