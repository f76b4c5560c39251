/* Runs the query, and lists the interfaces that match or the reasons why none does. */
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_errno.h>

#include "../common/json.h"
#include "../common/reasons.h"
#include "info.h"

static void begin_json(void)
{
	json_open(NULL, '{');
	json_text("library", library_path());
	json_open("interfaces", '[');
}

static void put_json_failure(int error, const struct reasons *reasons)
{
	begin_json();
	json_close(']');
	json_text("error", fi_strerror(-error));
	json_open("reasons", '[');
	for (size_t i = 0; i < reasons->count; i++)
		json_text(NULL, reasons->lines[i]);
	json_close(']');
	json_close('}');
}

struct fi_info *query_interfaces(const struct query *query)
{
	const struct reasons *reasons;
	struct fi_info *list;
	int error = fi_getinfo(API_VERSION, query->node, query->service, query->flags, query->hints,
			       &list);

	if (!error)
		return list;
	reasons = reasons_collect(query->node, query->service, query->flags, query->hints);
	if (query->json)
		put_json_failure(error, reasons);
	else
		reasons_print(error, reasons);
	exit(finish_output(-error < 256 ? -error : 1));
}

bool is_first(const struct fi_info *list, const struct fi_info *info,
	      bool (*same)(const struct fi_info *, const struct fi_info *))
{
	while (!same(list, info))
		list = list->next;
	return list == info;
}

bool same_domain(const struct fi_info *one, const struct fi_info *other)
{
	return !strcmp(one->fabric_attr->prov_name, other->fabric_attr->prov_name) &&
	       !strcmp(one->domain_attr->name, other->domain_attr->name);
}

static void put_summary(const struct fi_info *info)
{
	printf("provider: %s\n", info->fabric_attr->prov_name);
	printf("    fabric: %s\n", info->fabric_attr->name);
	printf("    domain: %s\n", info->domain_attr->name);
	printf("    version: %s\n", version_text(info->fabric_attr->prov_version));
	printf("    type: %s\n", fi_tostr(&info->ep_attr->type, FI_TYPE_EP_TYPE));
	printf("    protocol: %s\n", fi_tostr(&info->ep_attr->protocol, FI_TYPE_PROTOCOL));
}

int report_interfaces(struct query *query)
{
	struct fi_info *list = query_interfaces(query);
	size_t shown = 0;

	if (query->json)
		begin_json();
	for (const struct fi_info *info = list; info; info = info->next) {
		if (query->containing && !strstr(fi_tostr(info, FI_TYPE_INFO), query->containing))
			continue;
		if (query->json)
			describe_interface(info);
		else if (query->verbose)
			printf("---\n%s", fi_tostr(info, FI_TYPE_INFO));
		else
			put_summary(info);
		shown++;
	}
	if (query->json) {
		json_close(']');
		json_close('}');
	}
	fi_freeinfo(list);
	if (!shown)
		fail(FI_ENODATA, "no interface's attributes contain \"%s\"", query->containing);
	return 0;
}
