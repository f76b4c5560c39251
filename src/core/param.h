/* Parameters, as the rest of the core sees them. */
#ifndef CORE_PARAM_H
#define CORE_PARAM_H

#include <rdma/providers/fi_prov.h>

#include "base/text.h"

/* Each returns false, and leaves *value alone, unless it can read the whole word. */
bool core_parse_bool(struct word word, bool *value);
bool core_parse_int(struct word word, int *value);
bool core_parse_size(struct word word, size_t *value);
bool core_parse_milliseconds(const char *text, int *value);

/* What fi_getparams returns, once the providers have defined their parameters. */
int core_param_list(struct fi_param **params, int *count);

/* Drops a provider's parameters, or for NULL every parameter. */
void core_param_forget(const struct fi_provider *provider);

#endif
