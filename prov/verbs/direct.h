/*
 * Reads and writes that the NIC carries out alone, with the program's keys.
 *
 * A key that the target's NIC refuses breaks the queue pair at both ends. So these requests have a
 * queue pair of their own, beside the one that carries frames and on its path, and a wrong key
 * costs no message. What was outstanding on it is declined, and the target's CPU gives the verdict.
 * Both ends then make a new one, and tell each other its number in a FRAGMENT_DIRECT.
 */
#ifndef WEFT_VERBS_DIRECT_H
#define WEFT_VERBS_DIRECT_H

#include "link/direct.h"
#include "verbs/channel.h"

/* mlx5 takes 256 bytes for any request of such a queue pair, which leave 60 for inline data. */
#define DIRECT_DEPTH 64
#define DIRECT_INLINE_LIMIT 60

extern const struct direct_ops verbs_direct_ops;

/* Makes the queue pair, if the link has a use for one and the peer may have. */
struct verbs_direct_terms verbs_direct_open(struct verbs_channel *channel, bool peer_may);
/* When the connection's path, its read depths and the peer's terms are known. */
void verbs_direct_join(struct verbs_channel *channel);
void verbs_direct_close(struct verbs_channel *channel);
/* channel_ops.trust */
void verbs_channel_trust(struct channel *channel);

/* For a completion that is of no channel's main queue pair. */
void verbs_direct_complete(struct verbs_link *link, const struct ibv_wc *completion);
/* Posts what was waiting. Makes no upcall. */
void verbs_direct_resume(struct verbs_channel *channel);
/* Posts a request after whose completion nothing is `unplaced`, unless a completion is coming. */
void verbs_direct_confirm(struct verbs_channel *channel);
bool verbs_direct_is_idle(const struct verbs_channel *channel);
/* Waits until `deadline` for all that has been posted, and delivers nothing. */
void verbs_direct_await(struct verbs_channel *channel, uint64_t deadline);

/* A FRAGMENT_DIRECT says how our queue pair stands, and does no harm if that is no news. */
bool verbs_direct_send_state(struct verbs_channel *channel);
void verbs_direct_take_state(struct verbs_channel *channel, uint64_t word);

#endif
