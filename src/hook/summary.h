/* The counts of FI_HOOK=profile. Without that hook, none of these does anything. */
#ifndef WEFT_HOOK_SUMMARY_H
#define WEFT_HOOK_SUMMARY_H

#include "hook/transfer.h"

/* The first fabric has opened. */
void summary_start(void);

/* Prints the report, if there was any activity, and stops counting until the next start. */
void summary_report(void);

/* In a forked child. */
void summary_forget(void);

/* `name` is a constant. */
void summary_count_call(const char *name, size_t length, int error);
void summary_count_transfer(const struct hook_transfer *transfer, bool sent);
void summary_count_unexpected(void);
void summary_count_polling(uint64_t duration, uint64_t reads);
void summary_count_blocking(uint64_t duration);
void summary_count_slow_path(enum slow_path path, const char *link);

/* Gives a peer its rank, which the first sends to it may have lacked. */
void summary_name_peer(const struct hook_peer *peer);

#endif
