/* What the hooks keep for each thread: its id, and the wait that it is in. */
#ifndef WEFT_HOOK_WAITING_H
#define WEFT_HOOK_WAITING_H

void waiting_prepare(void);
void waiting_finish(void);

/* In a forked child. */
void waiting_forget(void);

/* Ends the calling thread's run of empty reads, as of the last one. */
void waiting_end(void);

#endif
