/* What a provider gives the library, and how it reads its settings. See fi_provider(3). */
#ifndef RDMA_PROVIDERS_FI_PROV_H
#define RDMA_PROVIDERS_FI_PROV_H

#include <rdma/fabric.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A plug-in's file name ends in FI_LIB_SUFFIX. */
#define FI_LIB_EXTENSION "fi"
#define FI_LIB_SUFFIX FI_LIB_EXTENSION ".so"

/* Opens the definition of a plug-in's one export. */
#define FI_EXT_INI                                                                                 \
	__attribute__((visibility("default"), EXTERNALLY_VISIBLE)) struct fi_provider *            \
	fi_prov_ini(void)

/* A provider's entry points. */
struct fi_provider {
	uint32_t version;	   /* of the provider */
	uint32_t fi_version;	   /* the newest API that it implements */
	struct fi_context context; /* reserved for the library */
	const char *name;
	int (*getinfo)(uint32_t version, const char *node, const char *service, uint64_t flags,
		       const struct fi_info *hints, struct fi_info **info);
	int (*fabric)(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context);
	void (*cleanup)(void);
};

/* Declares the setting FI_<PROVIDER>_<NAME>. The help text is a printf format. */
int fi_param_define(const struct fi_provider *provider, const char *param_name,
		    enum fi_param_type type, const char *help_string_fmt, ...);

/* Reads a declared setting, or returns -FI_ENODATA and leaves *value alone. */
int fi_param_get(struct fi_provider *provider, const char *param_name, void *value);

/* Reads an FI_PARAM_STRING. The text is not the caller's to free. */
static inline int fi_param_get_str(struct fi_provider *provider, const char *param_name,
				   char **value)
{
	return fi_param_get(provider, param_name, value);
}

/* Reads an FI_PARAM_INT. */
static inline int fi_param_get_int(struct fi_provider *provider, const char *param_name, int *value)
{
	return fi_param_get(provider, param_name, value);
}

/* Reads an FI_PARAM_BOOL as 0 or 1. */
static inline int fi_param_get_bool(struct fi_provider *provider, const char *param_name,
				    int *value)
{
	return fi_param_get(provider, param_name, value);
}

/* Reads an FI_PARAM_SIZE_T. */
static inline int fi_param_get_size_t(struct fi_provider *provider, const char *param_name,
				      size_t *value)
{
	return fi_param_get(provider, param_name, value);
}

#ifdef __cplusplus
}
#endif

#endif
