/* The fake built-in providers. Defining their table keeps the linker from taking the real one. */
#include "base/text.h"
#include "core/registry.h"
#include "core/source.h"

#include "fixture.h"

char fixture_initialised[64];

#define FAKE(id)                                                                                   \
	static struct fi_provider id##_fake;                                                       \
	static int id##_getinfo(uint32_t version, const char *node, const char *service,           \
				uint64_t flags, const struct fi_info *hints,                       \
				struct fi_info **info)                                             \
	{                                                                                          \
		return fake_getinfo(&id##_fake, version, hints, info);                             \
	}                                                                                          \
	static int id##_open(struct fi_fabric_attr *attr, struct fid_fabric **fabric,              \
			     void *context)                                                        \
	{                                                                                          \
		return fake_open(&id##_fake, attr, fabric);                                        \
	}                                                                                          \
	static struct fi_provider *id##_initialise(void)                                           \
	{                                                                                          \
		id##_fake = (struct fi_provider){ .version = FI_VERSION(206, 0),                   \
						  .fi_version = FI_VERSION(2, 6),                  \
						  .name = #id,                                     \
						  .getinfo = id##_getinfo,                         \
						  .fabric = id##_open };                           \
		stpcpy(strchr(fixture_initialised, '\0'), #id " ");                                \
		return &id##_fake;                                                                 \
	}

FAKE(shm)
FAKE(udp)
FAKE(tcp)

const struct builtin_provider core_builtin_providers[] = {
	{ "shm", shm_initialise },
	{ "udp", udp_initialise },
	{ "tcp", tcp_initialise },
	{ NULL, NULL },
};

int fixture_begin(void **state)
{
	harness_begin();
	fixture_initialised[0] = '\0';
	return 0;
}

int fixture_end(void **state)
{
	core_registry_reset();
	harness_end();
	return 0;
}

const char *found_with(const struct fi_info *hints, uint32_t version, uint64_t flags)
{
	static char buffer[512];
	struct text names = text_in(buffer, sizeof(buffer));
	struct fi_info *list = (struct fi_info *)buffer;
	int error = fi_getinfo(version, NULL, NULL, flags, hints, &list);

	if (error) {
		assert_null(list);
		text_add(&names, "%d", error);
	}
	for (struct fi_info *entry = list; entry; entry = entry->next) {
		struct fi_fabric_attr *attr = entry->fabric_attr;

		if (entry->ep_attr->type == FI_EP_MSG) {
			assert_null(strchr(attr->prov_name, ';'));
			continue;
		}
		if (flags != FI_PROV_ATTR_ONLY)
			assert_int_equal(attr->api_version, version);
		text_add(&names, "%s%s", names.length ? " " : "", attr->prov_name);
		if (attr->prov_version != FI_VERSION(206, 0))
			text_add(&names, "@%u", FI_MAJOR(attr->prov_version));
	}
	fi_freeinfo(list);
	return buffer;
}

const char *found(const char *prov_name)
{
	struct fi_fabric_attr fabric = { .prov_name = (char *)prov_name };
	struct fi_info hints = { .fabric_attr = &fabric };

	return found_with(prov_name ? &hints : NULL, fi_version(), 0);
}
