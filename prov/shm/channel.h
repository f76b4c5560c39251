/* The private state of a shared-memory link and its channels. */
#ifndef WEFT_SHM_CHANNEL_H
#define WEFT_SHM_CHANNEL_H

#include <errno.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "link/direct.h"
#include "shm/layout.h"
#include "shm/shm.h"

/* The most rings that are polled on every pass. A sender to any other rings the doorbell. */
#define HOT_LIMIT 64
/*
 * A sender leaves two lines of its ring free: the one after the last entry, which publish() may
 * have to clear, and one for the frame that announces a close.
 */
#define SPARE_LINES 2
/* For this long after the peer was verified, we assume that no other process has its id. */
#define VERIFY_PERIOD (200 * MICROSECOND)

struct ring_cursor {
	struct line *lines;
	uint32_t index;
	uint32_t capacity;
	uint64_t lap;  /* ENTRY_LAP or 0 */
	uint64_t base; /* lines in all the earlier laps */
};

/* How payloads are copied into the pool for one peer; see copy.c. */
struct copy_method {
	bool nontemporal;
	uint8_t votes;	      /* samples in a row that the other method has won */
	uint8_t countdown;    /* copies until the next sample */
	uint16_t sampled;     /* the bytes that the first half of a sample has timed, or 0 */
	uint32_t cached_time; /* which they took */
};

/* The ranges of one round of gets, from the sender's private memory to the receiver's. */
struct copy_list {
	size_t count;
	uint64_t epoch; /* the sender's, when it registered the buffers; see struct guard */
	struct iovec from[COPY_IOV_LIMIT];
	struct iovec to[COPY_IOV_LIMIT];
};

/* How far we have served the peer's struct relay. */
struct relay_cursor {
	uint64_t serial;
	uint64_t slots; /* a bit for each that it holds */
	size_t offset;	/* in the range */
	uint32_t pieces;
	uint8_t range;
	bool refused;
};

/* In a link's private memory, which only a peer that may make cross-memory calls can read. */
struct card {
	uint64_t cookie;
	uint64_t build;	    /* the rest, and the regions, have this build's layout */
	uint64_t pid_space; /* see shm_pid_space() */
	struct exposure exposure;
};

struct shm_channel {
	/* What the fast paths use. */
	struct ring_cursor in;
	uint32_t report_at; /* the index of `in` at which we next update `ours->consumed` */
	uint32_t limit;	    /* lines of `out` below this index are known to be free */
	struct ring_cursor out;
	uint8_t *stale; /* for each line of `out`: it holds payload that could pass for a header */
	uint64_t pass;	/* the worker's pass count at the last shm_send() */
	uint32_t claimed;  /* lines of `out` below this index have been claimed in this burst */
	uint32_t reply_at; /* the line of `out` that was last claimed for a reply */
	struct side *theirs;
	struct side *ours;
	struct sink *sink; /* of a frame that is arriving in pieces */
	struct channel base;

	/* Sending. */
	uint64_t consumed;	  /* the last valid value of `theirs->consumed` */
	struct transfer *pending; /* partly sent; nothing overtakes it */
	uint32_t lines_wanted;	  /* by the send that was refused */
	uint64_t slots;		  /* a bit for each pool slot that the peer may still be reading */
	unsigned int slot_count;
	uint32_t pool_end; /* where this channel's last piece in the pool ends */
	struct copy_method copy_method;
	struct list blocked_entry; /* in link->blocked */

	uint64_t aged_position; /* the position of `in` at the last age_hot_rings() */
	uint32_t visit_period;	/* the link's `periods` when `visits` began to count */
	uint8_t visits;		/* polls that found frames while the ring was cold */
	bool hot;		/* in link->hot */
	bool connector;		/* we connected, and the peer accepted */
	bool announced;		/* the engine knows of the channel */
	bool has_preamble;	/* the peer's preamble has come */
	bool shared;		/* our segment has been sent, so our frames go through the ring */
	bool failed;
	bool closed; /* by the engine; the channel is freed once the peer has read its slots */

	/* Cross-memory copies. */
	struct list registrations; /* our buffers that the peer may read */
	struct list pulls;	   /* the engine's gets, in order */
	struct list device_copies; /* its gets and puts of device memory */
	struct list copying_entry; /* in link->copying */
	struct relay_cursor relay;
	uint64_t relays_asked;
	unsigned int rounds_alone; /* since the peer last relayed one, or asked us to */
	bool may_not_read;	   /* the peer's memory: the kernel or the settings forbid it */
	uint64_t verified_at;	   /* when direct access last found the peer's card */

	/* Direct access. */
	struct target *target; /* what we know of the peer's regions, or NULL; see access.c */
	uint64_t name_hash;    /* of the peer's name, if we connected */
	uint64_t recalled;     /* the last ticket that we recalled, until the peer has passed it */
	bool unreachable;      /* the peer's regions are, for good */
	bool at_gate;	       /* the next entry of `in` is an offer, and the gate was held */
	uint8_t slots_refused; /* slot_count, when an offer last found no room in the pool */

	/* The socket and the set-up. */
	struct watch socket; /* its descriptor is -1 once the channel is parked */
	bool socket_blocked; /* the socket was full, and the engine is owed a writable upcall */
	bool starved;	     /* the next packet waits until we have a descriptor or memory */
	bool shared_early;   /* counted in link->early_count */
	bool waits_for_peer; /* nothing but our preamble is sent before theirs has come */
	uint64_t opened_at;
	struct rings *rings;
	size_t rings_size;
	struct segment *their_segment; /* while NULL, the peer's frames come by the socket */
	char *their_pool;	       /* mapped apart from the rest of their segment */
	struct preamble their_preamble;
	struct guard guard;
	pid_t pid;		  /* 0 if the peer is outside our pid namespace */
	size_t number;		  /* its index in link->channels */
	struct list setup_entry;  /* in link->setup */
	struct list parked_entry; /* in link->parked */
	struct task wake_up;	  /* wakes the peer once, for a batch of calls with FI_MORE */
};

struct slot {
	struct shm_channel *holder;
	uint64_t end; /* it is free when the holder's peer has consumed this much */
};

struct shm_link {
	struct poller poller;
	struct segment *segment;
	struct list blocked; /* channels that wait for room */
	struct list copying; /* channels that may have pulls or registrations */
	unsigned int hot_count;
	bool busy;	 /* the last pass found frames */
	bool may_sleep;	 /* hot rings are in NOTIFY_WAKE mode, not NOTIFY_NONE */
	bool armed;	 /* arm() has run, and no pass since */
	bool slept;	 /* since the last ageing */
	bool unattended; /* only the standby thread has slept since may_sleep was set */
	struct shm_channel *hot[HOT_LIMIT];
	uint32_t periods; /* of ageing, so far */
	struct timer ageing;
	struct timer second_look;

	struct shm_channel **channels; /* by number; NULL where a channel has been freed */
	size_t channel_capacity;
	size_t first_gap;	  /* no NULL in `channels` comes before this index */
	unsigned int large_count; /* channels with LARGE_RINGS */
	uint64_t held_slots;
	struct slot slots[SLOT_COUNT];

	struct ipc *ipc; /* NULL until it meets device memory */

	struct link base;
	struct fi_provider *provider;
	size_t pull_size; /* SIZE_MAX if single copies are off */
	char *folder;	  /* of the sockets, or NULL for abstract ones */
	int segment_fd;
	struct watch listener;
	bool starved;
	uid_t overflow_user;
	uint64_t preamble_timeout;
	unsigned int early_count; /* channels that sent descriptors to a peer not yet heard from */
	struct list setup;	  /* channels with a set-up step to retry, or a preamble due */
	struct timer retry;	  /* retries those steps, and accepting */

	struct card card;
	struct region_watcher watcher;
	pid_t pid;

	int spare_fd; /* a datagram socket, or negative; see shm_spend_spare() */
	struct watch wake_socket;
	uint64_t wake_id;
	struct list parked; /* in the order of their next checks */
	size_t parked_count;
	struct timer check;
};

/* The address of a Unix socket. */
struct unix_address {
	struct sockaddr_un address;
	socklen_t size;
};

static inline struct shm_channel *shm_channel(struct channel *channel)
{
	return container_of(channel, struct shm_channel, base);
}

static inline struct shm_link *shm_link(struct link *link)
{
	return container_of(link, struct shm_link, base);
}

/*
 * Takes a free line out of the peer's cache, so that the send that fills it need not wait. This is
 * a store, since Zen 4 ignores a prefetch for writing of a line that both cores have. The store is
 * harmless, since the peer reads only the first word of a free line.
 */
static inline void claim_line(struct line *line)
{
	*(volatile uint64_t *)&line->tag = 0;
}

/*
 * Within one process, the two ends of a ring map it at different addresses. So ThreadSanitizer must
 * be told, by an address that both know, that writing an entry comes before reading it.
 */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#include <unistd.h>
#define annotate_ring_write() __tsan_release(&environ)
#define annotate_ring_read() __tsan_acquire(&environ)
#else
#define annotate_ring_write() ((void)0)
#define annotate_ring_read() ((void)0)
#endif

static inline uint64_t cursor_position(const struct ring_cursor *cursor)
{
	return cursor->base + cursor->index;
}

static inline void cursor_wrap(struct ring_cursor *cursor)
{
	cursor->index = 0;
	cursor->lap ^= ENTRY_LAP;
	cursor->base += cursor->capacity;
}

static inline bool shm_has_input(const struct shm_channel *channel)
{
	const struct line *line = &channel->in.lines[channel->in.index];

	/* Pairs with the release in publish(). */
	return (atomic_load_explicit(&line->control, memory_order_acquire) & ENTRY_LAP) ==
	       channel->in.lap;
}

/* channel.c */
/* Takes the socket, also when it fails. */
int shm_channel_open(struct shm_link *link, int fd, pid_t pid, bool connector,
		     struct shm_channel **result);
/* Hands an accepted channel to the engine, unless that has been done. */
void shm_channel_announce(struct shm_channel *channel);
/* Brings the socket's place in the epoll set up to date with the channel's state. */
int shm_watch_socket(struct shm_channel *channel);
void shm_channel_fail(struct shm_channel *channel, int error);
/* The peer has closed or died: delivers what it left in the ring, and ends the channel. */
void shm_channel_lose(struct shm_channel *channel);
void shm_channel_free(struct shm_channel *channel);

/* setup.c */
int shm_begin_setup(struct shm_channel *channel);
/* Handles the packets that have come by the socket, up to the one with the peer's segment. */
void shm_read_socket(struct shm_channel *channel);
/* Sends our descriptors if it is time to. Returns true if that failed and will be retried. */
bool shm_share(struct shm_channel *channel);
void shm_retry_setup(struct shm_link *link);
void shm_end_setup(struct shm_channel *channel);

/* packet.c; the first two return false if the socket has not taken everything */
bool shm_send_packet(struct shm_channel *channel, struct packet packet, const void *payload,
		     size_t length);
bool shm_send_packets(struct shm_channel *channel, struct transfer *transfer);
void shm_block_on_socket(struct shm_channel *channel);
/* Has the next pass continue what waited for the socket, by the ring if that is now in use. */
void shm_unblock_socket(struct shm_channel *channel);

/* park.c */
void shm_park_init(struct shm_link *link);
bool shm_park(struct channel *channel);
/* After a hang-up: parks our side too if the peer has parked its own, and says whether it has. */
bool shm_follow_parking(struct shm_channel *channel);
void shm_forget_parked(struct shm_channel *channel);
/* Makes a descriptor of the peer's link readable. */
void shm_wake_peer(struct shm_channel *channel);
/* Whether the peer is known to have closed the channel or died. Makes no upcall. */
bool shm_peer_is_gone(struct shm_channel *channel);

/* name.c */
uint64_t shm_hash_name(const char *name);
/* Makes the link's listener and its wake socket, and takes their names. */
int shm_listen(struct shm_link *link);
void shm_unlisten(struct shm_link *link);
/* Returns a socket that is connected to a process of our user, or an error. */
int shm_connect_socket(struct shm_link *link, const char *name, pid_t *pid);
int shm_locate_wake_socket(const struct shm_link *link, uint64_t id, struct unix_address *target);

/* user.c */
uid_t shm_overflow_user(struct shm_link *link);
/* Whether other users' processes may appear to have our user id. */
bool shm_user_is_ambiguous(struct shm_link *link);
/* Returns 0 and the process at the other end if it is our user's, or else an error. */
int shm_check_user(struct shm_link *link, int fd, pid_t *pid);
/* Logs why shm_check_user() said -FI_EACCES, and returns that. */
int shm_refuse_user(struct shm_link *link, pid_t pid);

/* proc.c */
/* Reads the start of a file as a string. Returns 0 or an error. Outside the worker, pass no link.
 */
int shm_read_text(struct shm_link *link, const char *path, char *text, size_t size);
/* Names our pid namespace, or is 0 if /proc does not show that one. */
uint64_t shm_pid_space(void);
bool shm_is_in_proc(pid_t pid);
/* Opens a process's memfd by its label. Returns a descriptor, or an error. */
int shm_open_memory_of(pid_t pid, const char *label);
/* 0 if all of a range is mapped for that access, -FI_EACCES if not, or another error. */
int shm_check_mapping(pid_t pid, const struct iovec *range, bool writing);
bool shm_thread_is_gone(pid_t pid, pid_t thread);
/* True if a thread was seen, at some moment of this call, to be outside that system call. */
bool shm_thread_is_outside(struct shm_link *link, pid_t pid, pid_t thread, long call);

/* link.c */
void shm_retry_soon(struct shm_link *link);

/* memory.c */
/* Returns the descriptor of a new zeroed and sealed memfd, mapped at *memory, or an error. */
int shm_make_memory(const char *label, size_t size, void **memory);
/*
 * These refuse a peer's memfd unless it is sealed and has a valid size. The first returns the size.
 */
ssize_t shm_map_rings(int fd, void **rings);
int shm_map_segment(struct shm_channel *channel, int fd);
void shm_unmap_segment(struct shm_channel *channel);
#define SEGMENT_LABEL_SIZE 32
const char *shm_segment_label(uint64_t name_hash, char label[SEGMENT_LABEL_SIZE]);
/* Maps a peer's segment, up to the pool, before the peer has sent it. NULL if it cannot. */
struct segment *shm_find_segment(const struct shm_channel *channel);

/* socket.c; its errors include -ENOTCONN, for a connection that the peer has closed */
int shm_new_socket(int type);
/* Sends one message, with a descriptor unless that is -1. Returns 0 or an error. */
int shm_socket_send(int fd, const struct iovec *iov, size_t count, int descriptor);
/*
 * Copies the next message, and its descriptor or -1, but leaves it in the socket. Returns its size
 * or an error, which is -EMFILE if there is no room for the descriptor.
 */
ssize_t shm_socket_peek(int fd, void *message, size_t size, int *descriptor);
/* Discards the next message. Returns 0 or an error. */
int shm_socket_skip(int fd);
/*
 * A link holds one spare descriptor, so that it can still receive a memfd or open a file when
 * sockets have taken all the others. If `result` says that descriptors have run out, this closes
 * the spare and returns true: try again, and afterwards call shm_restore_spare().
 */
bool shm_spend_spare(struct shm_link *link, ssize_t result);
void shm_restore_spare(struct shm_link *link);

/* send.c */
int shm_send(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
	     const void *payload, size_t length);
int shm_post(struct channel *channel, struct transfer *transfer);
int shm_offer(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
	      const struct buffer *iov, size_t count, uint64_t *ticket);
/* False if other peers hold so much of the pool that an offer of this much data cannot be sent. */
bool shm_pool_suits_offer(struct shm_channel *channel, size_t length);
bool shm_has_room_for_notice(struct shm_channel *channel);
/* Whether the ring and the pool now have room for what a blocked channel wanted to send. */
bool shm_has_room(struct shm_channel *channel);
/* Continues the blocked channels that have room. Returns nonzero if there was one. */
int shm_resume(struct shm_link *link);

/* pool.c */
/* Takes back the slots that the peer has read, or with `all` the rest too. */
void shm_reclaim(struct shm_channel *channel, bool all);
/* Takes back what it can, a relay's slots included, and returns whether any are left. */
bool shm_peer_still_reads(struct shm_channel *channel);
/* Holds RELAY_SLOTS in a row, and returns their bits, or 0. */
uint64_t shm_hold_relay_slots(struct shm_channel *channel);
bool shm_holds_too_much(const struct shm_channel *channel);
/* Finds room in the pool for up to `length` bytes, and returns how many. */
size_t shm_find_slots(struct shm_channel *channel, size_t length, size_t *offset);
/* Marks that room as in use until the peer has consumed the entry that was just published. */
void shm_hold_slots(struct shm_channel *channel, size_t offset, size_t length);

/* copy.c */
/* `to` must be the start of a cache line. */
void shm_copy(struct copy_method *method, char *to, const char *from, size_t length);

/* receive.c */
/* Delivers up to `budget` entries, and returns how many. */
unsigned int shm_receive(struct shm_channel *channel, unsigned int budget);
/* Delivers a PACKET_FRAME. Returns false if it is malformed. */
bool shm_receive_packet(struct shm_channel *channel, const struct packet *packet,
			const void *payload, size_t length);

/* poll.c */
void shm_poll_init(struct shm_link *link);
/* Rings our own doorbell, so that the next pass polls the channel. */
void shm_schedule_poll(struct shm_channel *channel);
void shm_make_cold(struct shm_channel *channel);
/* Called after sending a frame, and after freeing room, if shm_wants_notification(). */
void shm_notify_frame(struct shm_channel *channel);
void shm_notify_room(struct shm_channel *channel);
void shm_wake_after_batch(struct task *task);

/* pull.c */
int shm_get(struct channel *channel, struct zcopy *zcopy);
/* Carries out one round of the gets, or all of them. */
void shm_pull(struct shm_channel *channel);
void shm_finish_pulls(struct shm_channel *channel);

/* relay.c */
/* Moves what the peer will relay of a round, and cuts that off its ranges. True if it was all. */
bool shm_relay(struct shm_channel *channel, struct copy_list *round);
/* Copies one piece for each peer that asks and has room. Returns whether there was any. */
bool shm_serve_relays(struct shm_link *link);
/* Frees the slots of a relay if the peer has ended it, or `surely` because the peer is gone. */
void shm_end_relay(struct shm_channel *channel, bool surely);

/* lend.c */
int shm_register_buffer(struct channel *channel, const struct buffer *buffer, enum buffer_use use,
			struct remote_buffer *key, void **handle);
void shm_deregister_buffer(struct link *link, void *handle);
bool shm_revoke(struct channel *channel, void *handle);
bool shm_is_registered(const struct shm_channel *channel, const struct iovec *iov);

/* ipc.c, export.c and import.c; see ipc.h */
bool shm_takes_device(struct channel *channel, const struct buffer *buffer);
/* Makes the key of a device buffer. Returns a count for deregistering to decrement, or NULL. */
unsigned int *shm_export(struct shm_channel *channel, const struct buffer *buffer,
			 struct remote_buffer *key);
int shm_get_device(struct channel *channel, struct zcopy *zcopy);
int shm_get_at_once(struct channel *channel, struct zcopy *zcopy);
int shm_put(struct channel *channel, struct zcopy *zcopy);
void shm_copy_on_device(struct shm_channel *channel);
void shm_close_imports(struct shm_channel *channel);
void shm_ipc_free(struct shm_link *link);

/* exposure.c */
void shm_expose(struct shm_link *link);
/* On return no peer reads or writes a region through this link. */
void shm_end_exposure(struct shm_link *link);
uint64_t shm_build(void);

/* access.c */
/* The link's `access`. If `notifies`, it does nothing unless the ring has room for the notice. */
int shm_reach(struct shm_channel *channel, struct zcopy *zcopy,
	      const struct direct_request *request, bool notifies);
/* Reads the peer's private memory. */
bool shm_fetch(struct shm_channel *channel, void *to, const void *from, size_t size);
void shm_forget_target(struct shm_channel *channel);

/* offer.c */
extern const struct direct_ops shm_direct_ops;

/* Whether the next entry of the ring has to wait for the peer, who then notifies us. */
static inline bool shm_waits_at_gate(const struct shm_channel *channel)
{
	/* Pairs with the store in recall(). */
	return channel->at_gate && (atomic_load(&channel->ours->gate) & GATE_HELD);
}

static inline void shm_add_to_copying(struct shm_channel *channel)
{
	if (list_empty(&channel->copying_entry))
		list_append(&shm_link(channel->base.link)->copying, &channel->copying_entry);
}

static inline bool shm_lacks_descriptors(ssize_t error)
{
	return error == -EMFILE || error == -ENFILE;
}

/* Whether an errno of process_vm_readv or process_vm_writev means that every call will fail. */
static inline bool shm_is_denial(int error)
{
	return error == EPERM || error == EACCES || error == ENOSYS;
}

static inline bool shm_wants_notification(const struct shm_channel *channel)
{
	/*
	 * The processor may do this load before the preceding store; poll.c says why that is safe.
	 */
	atomic_signal_fence(memory_order_seq_cst);
	return atomic_load_explicit(&channel->theirs->notify_mode, memory_order_relaxed);
}

#endif
