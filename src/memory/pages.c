/* Probing memory through system calls, which return EFAULT where an access would raise a signal. */
#include "memory/pages.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From Linux 5.14. Older headers lack them. */
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

/* Up to this many pages, a system call for each is no slower than populate(). */
#define FEW_PAGES 2

/*
 * Futex calls work on every kernel and in every sandbox. One compares the word with 0 and moves no
 * waiter. The other atomically ORs 0 into the word, so it loses no other thread's store.
 */
static bool word_accessible(uintptr_t word, bool write)
{
	uint32_t unused = 0;
	long result =
		write ? syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0L, word,
				FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0x7ff))
		      : syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &unused, 0);

	return result >= 0 || errno == EAGAIN;
}

/*
 * Checks a whole range at once. Only success is conclusive, since old kernels and device memory
 * refuse the advice. An emulator may accept any advice and do nothing, so page 0 must fail first.
 */
static bool populate(uintptr_t start, size_t length, bool write)
{
	long advice = write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

	return syscall(SYS_madvise, 0L, 1L, advice) && !syscall(SYS_madvise, start, length, advice);
}

bool pages_accessible(const void *start, size_t length, bool write)
{
	uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE), first = (uintptr_t)start, last;
	uintptr_t page = first & -page_size;

	if (!length)
		return true;
	if (__builtin_add_overflow(first, length - 1, &last))
		return false;
	if ((last - page) / page_size >= FEW_PAGES && populate(page, last - page + 1, write))
		return true;
	for (uintptr_t word = first & -sizeof(uint32_t); word_accessible(word, write);
	     word = page) {
		if (last - page < page_size)
			return true;
		page += page_size;
	}
	return false;
}
