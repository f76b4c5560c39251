/*
 * fi_dupinfo, and the older symbol versions of libfabric.so.1. An old caller's structs end at an
 * unreadable page here, so reading one byte too many is a crash.
 */
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness.h"

/* In bytes, on 64-bit Linux, up to the end of the last field. */
static const struct release {
	const char *version;
	size_t info, tx, ep, domain, fabric;
} releases[] = {
	{ "FABRIC_1.0", 112, 72, 80, 120, 28 }, { "FABRIC_1.1", 112, 72, 96, 184, 32 },
	{ "FABRIC_1.2", 120, 72, 96, 184, 32 }, { "FABRIC_1.3", 120, 80, 96, 192, 32 },
	{ "FABRIC_1.7", 120, 80, 96, 200, 32 }, { "FABRIC_1.8", 120, 80, 96, 208, 32 },
	{ "FABRIC_1.9", 120, 80, 96, 224, 32 },
};

#define RELEASES_END (releases + sizeof(releases) / sizeof(releases[0]))

#define VERSIONED(function, version) ((__typeof__(&(function)))symbol(#function, version))

static void *symbol(const char *name, const char *version)
{
	void *address = dlvsym(RTLD_DEFAULT, name, version);

	assert_non_null(address);
	return address;
}

/* Keeps the struct aligned, which leaves at most its padding before the guard. */
static void *before_guard(const void *original, size_t size)
{
	size_t page = (size_t)getpagesize();
	char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);

	assert_int_equal(mprotect(pages + page, page, PROT_NONE), 0);
	memset(pages, 0xee, page);
	return memcpy(pages + page - (size + 7) / 8 * 8, original, size);
}

static struct fi_info *as_of(const struct release *release, const struct fi_info *info)
{
	struct fi_info *old = before_guard(info, release->info);

	old->tx_attr = before_guard(info->tx_attr, release->tx);
	old->ep_attr = before_guard(info->ep_attr, release->ep);
	old->domain_attr = before_guard(info->domain_attr, release->domain);
	old->fabric_attr = before_guard(info->fabric_attr, release->fabric);
	return old;
}

static struct fi_info *filled(int *nics)
{
	struct fi_info *info = fi_allocinfo();

	info->src_addr = strdup("from");
	info->src_addrlen = 5;
	info->nic = fake_nic(nics);
	info->tx_attr->tclass = 1;
	info->ep_attr->auth_key = (uint8_t *)strdup("key");
	info->ep_attr->auth_key_size = 4;
	*info->domain_attr = (struct fi_domain_attr){ .name = strdup("fake0"),
						      .cq_data_size = 4,
						      .max_ep_srx_ctx = 1,
						      .mr_cnt = 1,
						      .tclass = 1,
						      .max_ep_auth_key = 1,
						      .max_group_id = 1,
						      .max_err_cntr_value = 1 };
	info->fabric_attr->prov_name = strdup("fake");
	info->fabric_attr->api_version = 1;
	return info;
}

static void duplicate_is_deep(void **state)
{
	int nics = 0;
	struct fi_info *info = filled(&nics), *copy;

	info->next = fi_allocinfo();
	info->handle = &info->nic->fid;
	copy = fi_dupinfo(info);
	assert_null(copy->next);
	assert_ptr_equal(copy->handle, info->handle);
	assert_int_equal(nics, 2);
	fi_freeinfo(info);
	assert_string_equal(copy->src_addr, "from");
	assert_string_equal((char *)copy->ep_attr->auth_key, "key");
	assert_string_equal(copy->domain_attr->name, "fake0");
	fi_freeinfo(copy);
	assert_int_equal(nics, 0);

	copy = fi_dupinfo(&(struct fi_info){ .caps = FI_MSG });
	assert_true(copy->caps == FI_MSG && !copy->tx_attr && !copy->fabric_attr);
	fi_freeinfo(copy);
	fi_freeinfo(NULL);
}

static void dupinfo_copies_what_the_caller_knew(void **state)
{
	int nics = 0;
	struct fi_info *info = filled(&nics);

	for (const struct release *release = releases; release < RELEASES_END; release++) {
		struct fi_info *copy =
			VERSIONED(fi_dupinfo, release->version)(as_of(release, info));
		struct fi_domain_attr *domain = copy->domain_attr;
		ptrdiff_t age = release - releases;

		assert_int_equal(domain->max_ep_srx_ctx, 1);
		assert_int_equal(domain->mr_cnt, age >= 1);
		assert_int_equal(copy->ep_attr->auth_key != NULL, age >= 1);
		assert_int_equal(copy->fabric_attr->api_version, age >= 1);
		assert_int_equal(copy->nic != NULL, age >= 2);
		assert_int_equal(copy->tx_attr->tclass + domain->tclass, age >= 3 ? 2 : 0);
		assert_int_equal(domain->max_ep_auth_key, age >= 4);
		assert_int_equal(domain->max_group_id, age >= 5);
		assert_int_equal(domain->max_err_cntr_value, age >= 6);
		VERSIONED(fi_freeinfo, release->version)(copy);
		assert_int_equal(nics, 1);
	}
	fi_freeinfo(info);
}

static void getinfo_takes_short_hints_with_any_api_version(void **state)
{
	struct fi_info *hints = filled(NULL), *info;

	for (const struct release *release = releases; release < RELEASES_END; release++) {
		__auto_type getinfo = VERSIONED(fi_getinfo, release->version);

		assert_int_equal(getinfo(fi_version(), NULL, NULL, 0, as_of(release, hints), &info),
				 0);
		assert_int_equal(info->domain_attr->cq_data_size, 4);
		assert_int_equal(info->nic != NULL, release - releases >= 2);
		VERSIONED(fi_freeinfo, release->version)(info);
	}
	fi_freeinfo(hints);
}

static void first_fabric_call_had_no_api_version(void **state)
{
	struct fi_fabric_attr attr = { .name = "net", .prov_name = "fake" };
	__auto_type open_fabric = VERSIONED(fi_fabric, "FABRIC_1.0");
	struct fid_fabric *fabric;

	assert_int_equal(open_fabric(before_guard(&attr, releases[0].fabric), &fabric, NULL), 0);
	assert_int_equal(fabric->api_version, FI_VERSION(1, 4));
	fi_close(&fabric->fid);
	assert_int_equal(open_fabric(NULL, &fabric, NULL), -FI_EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(duplicate_is_deep),
		cmocka_unit_test(dupinfo_copies_what_the_caller_knew),
		cmocka_unit_test(getinfo_takes_short_hints_with_any_api_version),
		cmocka_unit_test(first_fabric_call_had_no_api_version),
	};
	int failed;

	if (sizeof(void *) != 8)
		return 77; /* skipped: the sizes above are those of a 64-bit machine */
	harness_begin();
	harness_install("libfake-fi.so", "fake 1 206");
	failed = cmocka_run_group_tests(tests, NULL, NULL);
	harness_end();
	return failed;
}
