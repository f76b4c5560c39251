/* The core's own share of the reasons why fi_getinfo found nothing. */
#ifndef CORE_EXPLAIN_H
#define CORE_EXPLAIN_H

#include "core/names.h"
#include "core/registry_view.h"

/* Logs the names that no provider has, the providers that were not asked, and those that failed. */
void core_explain_selection(const struct provider_view *view, const struct selection *selection);

#endif
