/*
 * The engine's own struct fi_info allocation. A plug-in may run under an older core, whose structs
 * are shorter and whose newest fi_dupinfo() it cannot bind. So the engine allocates full-size
 * entries itself, in the way that any core's fi_freeinfo() expects, and reads other people's
 * entries only as far as the running core knows them.
 */
#ifndef WEFT_OBJECT_INFO_H
#define WEFT_OBJECT_INFO_H

#include <rdma/fabric.h>

/*
 * A flat, shallow snapshot of an entry, in which missing attribute structs and fields that the core
 * lacks read as zero. The attribute pointers in `info` still tell which structs were given.
 */
struct info_view {
	struct fi_info info;
	struct fi_tx_attr tx_attr;
	struct fi_rx_attr rx_attr;
	struct fi_ep_attr ep_attr;
	struct fi_domain_attr domain_attr;
	struct fi_fabric_attr fabric_attr;
};

/* Takes the snapshot under a core of the given version. A NULL entry reads as all zero. */
void info_view(struct info_view *view, const struct fi_info *info, uint32_t core_version);

/* A zeroed entry with all five attribute structs, or NULL without memory. */
struct fi_info *info_new(void);

/* A deep copy of one entry, with all five attribute structs, or NULL without memory. */
struct fi_info *info_copy(const struct fi_info *info);

/* Frees a whole list, which may be empty. */
void info_free(struct fi_info *list);

/* These store a copy, or NULL for NULL, in *copy. They return 0 or -FI_ENOMEM. */
int info_copy_text(char **copy, const char *text);
int info_copy_key(uint8_t **copy, const uint8_t *key, size_t size);

#endif
