/*
 * The feature table: a row for each provider and endpoint type. Each column is a query of its own,
 * because a provider reports some capabilities only when it is asked for them.
 */
#include <string.h>

#include "info.h"

static const struct feature {
	const char *title;
	uint64_t caps;
} features[] = {
	{ "msg", FI_MSG },
	{ "tagged", FI_TAGGED },
	{ "rma", FI_RMA },
	{ "atomic", FI_ATOMIC },
	{ "collective", FI_COLLECTIVE },
	{ "hmem", FI_MSG | FI_HMEM },
	{ "trigger", FI_MSG | FI_TRIGGER },
	{ "multi-recv", FI_MSG | FI_MULTI_RECV },
	{ "directed", FI_MSG | FI_DIRECTED_RECV },
	{ "remote", FI_MSG | FI_REMOTE_COMM },
};

static bool same_row(const struct fi_info *one, const struct fi_info *other)
{
	return !strcmp(one->fabric_attr->prov_name, other->fabric_attr->prov_name) &&
	       one->ep_attr->type == other->ep_attr->type;
}

static struct fi_info *query_feature(struct query *query, uint64_t caps)
{
	uint64_t asked = query->hints->caps;
	struct fi_info *list;

	query->hints->caps |= caps;
	if (fi_getinfo(API_VERSION, query->node, query->service, query->flags, query->hints, &list))
		list = NULL;
	query->hints->caps = asked;
	return list;
}

static void put_row(const struct fi_info *row, struct fi_info *const *having)
{
	printf("%-14s %-11s %6zu", row->fabric_attr->prov_name,
	       fi_tostr(&row->ep_attr->type, FI_TYPE_EP_TYPE), row->tx_attr->inject_size);
	for (size_t i = 0; i < COUNT_OF(features); i++) {
		const struct fi_info *found = having[i];

		while (found && !same_row(found, row))
			found = found->next;
		printf(" %*s", (int)strlen(features[i].title), found ? "yes" : "-");
	}
	putchar('\n');
}

int report_features(struct query *query)
{
	struct fi_info *list = query_interfaces(query);
	struct fi_info *having[COUNT_OF(features)];

	printf("%-14s %-11s %6s", "provider", "type", "inject");
	for (size_t i = 0; i < COUNT_OF(features); i++) {
		having[i] = query_feature(query, features[i].caps);
		printf(" %s", features[i].title);
	}
	putchar('\n');
	for (const struct fi_info *info = list; info; info = info->next)
		if (is_first(list, info, same_row))
			put_row(info, having);
	for (size_t i = 0; i < COUNT_OF(features); i++)
		fi_freeinfo(having[i]);
	fi_freeinfo(list);
	return 0;
}
