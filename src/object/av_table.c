/* The table of addresses: arrays by index, and hash chains through them by value. */
#include "object/av_table.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/descriptor.h"
#include "base/hash.h"

#define FIRST_CAPACITY 16

size_t av_table_bytes(size_t slot_size, size_t capacity)
{
	return capacity * (slot_size + 3 * sizeof(uint32_t) + sizeof(uint16_t));
}

void av_table_lay_out(struct av_table *table, void *memory, size_t capacity)
{
	table->slots = memory;
	table->buckets = (uint32_t *)(table->slots + capacity * table->header->slot_size);
	table->chain = table->buckets + capacity;
	table->vacancies = table->chain + capacity;
	table->sizes = (uint16_t *)(table->vacancies + capacity);
}

void av_table_init(struct av_table *table, size_t address_size)
{
	*table = (struct av_table){ .header = &table->own_header,
				    .indirect = !address_size,
				    .memory_fd = -1,
				    .name_fd = -1 };
	table->own_header.slot_size = address_size ? address_size : sizeof(char *);
}

static char *slot(const struct av_table *table, size_t index)
{
	char *place = table->slots + index * table->header->slot_size;

	return table->indirect ? *(char **)place : place;
}

void av_table_destroy(struct av_table *table)
{
	descriptor_close(table->name_fd);
	descriptor_close(table->memory_fd);
	if (table->mapped_size) {
		munmap(table->header, table->mapped_size);
		return;
	}
	for (size_t i = 0; table->indirect && i < table->header->end; i++) {
		if (table->sizes[i])
			free(slot(table, i));
	}
	free(table->slots);
}

static void add_vacancy(struct av_table *table, size_t index)
{
	size_t place = table->header->vacancy_count++;

	for (; place && table->vacancies[(place - 1) / 2] > index; place = (place - 1) / 2)
		table->vacancies[place] = table->vacancies[(place - 1) / 2];
	table->vacancies[place] = (uint32_t)index;
}

static void fill_lowest_vacancy(struct av_table *table)
{
	uint32_t *vacancies = table->vacancies;
	size_t count = --table->header->vacancy_count, place = 0;

	for (size_t child = 1; child < count; place = child, child = 2 * child + 1) {
		child += child + 1 < count && vacancies[child + 1] < vacancies[child];
		if (vacancies[child] > vacancies[count])
			break;
		vacancies[place] = vacancies[child];
	}
	vacancies[place] = vacancies[count];
}

/*
 * A process that died with the mutex leaves at worst one index half inserted, and unused, and the
 * vacancies half sorted, which are therefore listed again.
 */
static void lock(struct av_table *table)
{
	if (!table->mapped_size || pthread_mutex_lock(&table->header->mutex) != EOWNERDEAD)
		return;
	table->header->vacancy_count = 0;
	for (size_t index = 0; index < table->header->end; index++) {
		if (!table->sizes[index])
			add_vacancy(table, index);
	}
	pthread_mutex_consistent(&table->header->mutex);
}

static void unlock(struct av_table *table)
{
	if (table->mapped_size)
		pthread_mutex_unlock(&table->header->mutex);
}

static uint32_t *bucket(const struct av_table *table, const void *address, size_t size)
{
	return &table->buckets[hash_bytes(address, size) & (table->header->capacity - 1)];
}

static void chain_in(struct av_table *table, size_t index)
{
	uint32_t *head = bucket(table, slot(table, index), table->sizes[index]);

	table->chain[index] = *head;
	*head = (uint32_t)index + 1;
}

/* Only a table without vacancies grows. */
static int grow(struct av_table *table)
{
	struct av_table_header *header = table->header;
	size_t capacity = header->capacity ? 2 * header->capacity : FIRST_CAPACITY;
	char *old_slots = table->slots;
	const uint16_t *old_sizes = table->sizes;
	void *memory;

	if (table->mapped_size || capacity > AV_TABLE_LIMIT)
		return -ENOSPC;
	memory = calloc(1, av_table_bytes(header->slot_size, capacity));
	if (!memory)
		return -ENOMEM;
	av_table_lay_out(table, memory, capacity);
	header->capacity = capacity;
	if (header->end) {
		memcpy(table->slots, old_slots, header->end * header->slot_size);
		memcpy(table->sizes, old_sizes, header->end * sizeof(*old_sizes));
	}
	free(old_slots);
	for (size_t index = 0; index < header->end; index++)
		chain_in(table, index);
	return 0;
}

static size_t find(const struct av_table *table, const void *address, size_t size)
{
	uint32_t link = table->header->capacity ? *bucket(table, address, size) : 0;

	for (; link; link = table->chain[link - 1]) {
		if (table->sizes[link - 1] == size && !memcmp(slot(table, link - 1), address, size))
			return link - 1;
	}
	return AV_TABLE_NONE;
}

static int insert(struct av_table *table, const void *address, size_t size, size_t *index)
{
	struct av_table_header *header = table->header;
	int error;

	*index = header->vacancy_count ? table->vacancies[0] : header->end;
	error = *index == header->capacity ? grow(table) : 0;
	if (error)
		return error;
	if (table->indirect) {
		char *copy = malloc(size);

		if (!copy)
			return -ENOMEM;
		((char **)table->slots)[*index] = copy;
	}
	if (header->vacancy_count)
		fill_lowest_vacancy(table);
	memcpy(slot(table, *index), address, size);
	header->end = max_size(header->end, *index + 1);
	table->sizes[*index] = (uint16_t)size;
	if (table->handles)
		table->handles[*index] = *index;
	chain_in(table, *index);
	return 0;
}

int av_table_insert(struct av_table *table, const void *address, size_t size, size_t *index)
{
	int error = 0;

	lock(table);
	*index = table->mapped_size ? find(table, address, size) : AV_TABLE_NONE;
	if (*index == AV_TABLE_NONE)
		error = insert(table, address, size, index);
	unlock(table);
	return error;
}

static size_t size_at(const struct av_table *table, size_t index)
{
	return index < table->header->end ? table->sizes[index] : 0;
}

bool av_table_remove(struct av_table *table, size_t index)
{
	size_t size;

	lock(table);
	size = size_at(table, index);
	if (size) {
		uint32_t *link = bucket(table, slot(table, index), size);

		while (*link && *link != index + 1)
			link = &table->chain[*link - 1];
		if (*link)
			*link = table->chain[index];
		if (table->indirect)
			free(slot(table, index));
		table->sizes[index] = 0;
		add_vacancy(table, index);
	}
	unlock(table);
	return size;
}

size_t av_table_get(struct av_table *table, size_t index, void *address)
{
	size_t size;

	lock(table);
	size = size_at(table, index);
	if (size)
		memcpy(address, slot(table, index), size);
	unlock(table);
	return size;
}

size_t av_table_find(struct av_table *table, const void *address, size_t size)
{
	size_t index;

	lock(table);
	index = find(table, address, size);
	unlock(table);
	return index;
}
