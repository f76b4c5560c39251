/* A plan is one group of FI_LNX_PROV_LINKS, as in "shm+tcp:eth0,eth1". It names an lnx fabric. */
#ifndef WEFT_LNX_PLAN_H
#define WEFT_LNX_PLAN_H

#include "inet/address.h"
#include "link/link.h"

#define PLAN_NAME_SIZE 64
#define PLAN_DOMAIN_LIMIT (1 + LINK_RAIL_LIMIT)
#define PLAN_TEXT_SIZE ((size_t)(PLAN_DOMAIN_LIMIT + 2) * PLAN_NAME_SIZE)

struct plan {
	bool shm;
	char network[PLAN_NAME_SIZE]; /* empty for the best one */
	size_t domain_count;	      /* 0 for any */
	char domains[PLAN_DOMAIN_LIMIT][PLAN_NAME_SIZE];
};

/* Reads up to a '|' or the end, and leaves *text there. Returns NULL, or what is wrong. */
const char *plan_parse(const char **text, struct plan *plan);

void plan_print(const struct plan *plan, char text[PLAN_TEXT_SIZE]);

/*
 * For a plan whose domains are IP interfaces: an address of each, in the family of the socket
 * address `like`. Returns 0, or an error after one warning.
 */
int plan_locate(struct fi_provider *provider, const struct plan *plan, const void *like,
		union inet_address addresses[PLAN_DOMAIN_LIMIT]);

#endif
