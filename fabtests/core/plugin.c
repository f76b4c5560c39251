/*
 * The fake provider as a plug-in. The tests copy this one file under many names, and each copy
 * reads who it is from FILE.spec: "NAME VERSION API [QUIRK]", with the API as 100 * major + minor.
 */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fake.h"

static struct fi_provider provider;
static char spec[128];

static int getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		   const struct fi_info *hints, struct fi_info **info)
{
	return fake_getinfo(&provider, version, hints, info);
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	return fake_open(&provider, attr, fabric);
}

static void cleanup(void)
{
	setenv("FAKE_CLEANED", spec, 1);
}

static void read_spec(void)
{
	char path[PATH_MAX];
	Dl_info self;
	FILE *file;

	dladdr(&provider, &self);
	snprintf(path, sizeof(path), "%s.spec", self.dli_fname);
	file = fopen(path, "r");
	if (!file || !fgets(spec, sizeof(spec), file))
		abort();
	fclose(file);
}

struct fi_provider *fi_prov_ini(void);

FI_EXT_INI
{
	unsigned long version, api;
	struct fi_info *others;
	char *rest;

	read_spec();
	rest = strchr(spec, ' ');
	*rest++ = '\0';
	version = strtoul(rest, &rest, 10);
	api = strtoul(rest, &rest, 10);
	provider = (struct fi_provider){
		.version = FI_VERSION(version, 0),
		.fi_version = FI_VERSION(api / 100, api % 100),
		.name = strstr(rest, "nameless") ? NULL : spec,
		.getinfo = strstr(rest, "hook") ? NULL : getinfo,
		.fabric = strstr(rest, "fabricless") ? NULL : open_fabric,
		.cleanup = cleanup,
	};
	if (strstr(rest, "curious") && !fi_getinfo(fi_version(), NULL, NULL, 0, NULL, &others))
		fi_freeinfo(others);
	if (strstr(rest, "declines"))
		return NULL;
	fi_param_define(&provider, "knob", FI_PARAM_INT, "A plug-in's setting");
	return &provider;
}
