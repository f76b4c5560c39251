/*
 * The addresses of an AV, by index and by value. A binary address costs its own size and under 20
 * bytes more. A named table lives in memory that the user's other processes on the host can open,
 * and that vanishes with the last of them. The caller locks against its own threads.
 */
#ifndef WEFT_OBJECT_AV_TABLE_H
#define WEFT_OBJECT_AV_TABLE_H

#include <pthread.h>

#include "base/compiler.h"

#define AV_TABLE_LIMIT ((size_t)1 << 28)
#define AV_TABLE_NONE SIZE_MAX

/* The part that processes share, ahead of a named table's arrays. */
struct av_table_header {
	uint64_t version;
	pthread_mutex_t mutex;
	size_t slot_size;
	size_t capacity; /* a power of two */
	size_t end;	 /* no index from here on is in use */
	size_t vacancy_count;
};

struct av_table {
	struct av_table_header *header;
	struct av_table_header own_header;
	uint32_t *buckets; /* an index plus one, as in `chain`; 0 ends a chain */
	uint32_t *chain;
	uint32_t
		*vacancies; /* the free indexes below `end`: a binary heap, with the lowest first */
	uint16_t *sizes;    /* 0 for a free index */
	char *slots;	    /* the address; for strings in a private table, a pointer to it */
	/* A named table's map_addr, where programs expect to read the fi_addr_t of each entry. */
	uint64_t *handles;
	bool indirect;
	size_t mapped_size; /* nonzero for a named table */
	int memory_fd;
	int name_fd;
};

/* `address_size` is 0 for strings. */
void av_table_init(struct av_table *table, size_t address_size);

/* Opens the table of that name, or makes it with room for `count` if `create` allows. */
int av_table_open_named(struct av_table *table, size_t address_size, const char *name, size_t count,
			bool create);
void av_table_destroy(struct av_table *table);

/* Returns 0 or a negative error. A named table gives an address that it has its old index. */
int av_table_insert(struct av_table *table, const void *address, size_t size, size_t *index);
bool av_table_remove(struct av_table *table, size_t index);

/* Copies the address. Returns its size, or 0 for a free index. */
size_t av_table_get(struct av_table *table, size_t index, void *address);

/* Returns the index, or AV_TABLE_NONE. */
size_t av_table_find(struct av_table *table, const void *address, size_t size);

/* For av_named.c: the bytes behind the header, and pointing the arrays at them. */
size_t av_table_bytes(size_t slot_size, size_t capacity);
void av_table_lay_out(struct av_table *table, void *memory, size_t capacity);

#endif
