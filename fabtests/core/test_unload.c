/* dlclose of the library, whose standby thread runs for as long as a domain is open. */
#include <dlfcn.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <rdma/fi_domain.h>

#define SYMBOL(library, name) ((__typeof__(name) *)dlsym(library, #name))

/* Tests run in the build folder. */
static void *open_library(int flags)
{
	return dlopen("lib/libfabric.so.1", RTLD_NOW | flags);
}

static void an_open_domain_keeps_the_library_loaded(void **state)
{
	struct fi_info hints = { .fabric_attr = &(struct fi_fabric_attr){ .prov_name = "shm" } };
	void *library = open_library(0);
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fi_info *info;

	assert_non_null(library);
	if (SYMBOL(library, fi_getinfo)(FI_VERSION(2, 0), NULL, NULL, 0, &hints, &info))
		skip();
	info->domain_attr->data_progress = FI_PROGRESS_AUTO;
	assert_int_equal(SYMBOL(library, fi_fabric)(info->fabric_attr, &fabric, NULL), 0);
	assert_int_equal(fi_domain(fabric, info, &domain, NULL), 0);
	SYMBOL(library, fi_freeinfo)(info);
	assert_int_equal(dlclose(library), 0);

	library = open_library(RTLD_NOLOAD);
	assert_non_null(library);
	assert_int_equal(fi_close(&domain->fid), 0);
	assert_int_equal(fi_close(&fabric->fid), 0);
	assert_int_equal(dlclose(library), 0);
	assert_null(open_library(RTLD_NOLOAD));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_open_domain_keeps_the_library_loaded),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
