/*
 * Descriptors that a forked child must not keep. A child that held our sockets would hold our
 * ports and hide our death from peers, so every descriptor that the library opens is adopted here
 * and closed in the child. Open them close-on-exec as well.
 */
#ifndef WEFT_BASE_DESCRIPTOR_H
#define WEFT_BASE_DESCRIPTOR_H

#include <stddef.h>

/*
 * Takes the result of the call that made the descriptor: `descriptor_adopt(socket(...))`.
 * Returns the descriptor, or a negative errno.
 */
int descriptor_adopt(int fd);

/* Does nothing for a negative descriptor. */
void descriptor_close(int fd);

/* ftruncate(), returning a negative errno. Past `ulimit -f` that is -EFBIG, with no SIGXFSZ. */
int descriptor_resize(int fd, size_t size);

/* Installs the fork handlers, as the first adoption would. Call it to order other handlers after
 * them. */
void descriptor_watch_forks(void);

/* Changes in a child at each fork. An object made under another value belongs to an ancestor. */
unsigned int descriptor_generation(void);

#endif
