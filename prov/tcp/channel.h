/*
 * The TCP link's own state. A channel is a stream of frames in each direction, carried by one
 * socket at a time. Each side keeps what it has sent until the other confirms it in a report
 * (report.c), so that a new socket can go on where a lost one stopped. A position is an offset in a
 * stream, and "ACK" always means TCP's own.
 *
 * An idle channel owns almost no buffer: all channels of a worker share those of its poller.
 */
#ifndef WEFT_TCP_CHANNEL_H
#define WEFT_TCP_CHANNEL_H

#include "inet/address.h"
#include "tcp/inject_burst.h"
#include "tcp/output.h"

#define TCP_STAGING_SIZE ((size_t)64 * 1024)
/* Up to here, copying a frame costs less than waiting for the report that frees its memory. */
#define TCP_SEND_SIZE ((size_t)6 * 1024)
/* Larger writes gain no more bandwidth. */
#define TCP_WRITE_SIZE ((size_t)2 << 20)
/* Beyond two sockets, one epoll_wait() is cheaper than a recv() for each. */
#define TCP_HOT_LIMIT 2
/* A connection is parked only after the peer has sent nothing for this long. */
#define TCP_PARK_IDLE_TIME (80 * MILLISECOND)

/* The link's bits of the control word. */
#define TCP_WANTS_QUICK_ACK (UINT64_C(1) << 62) /* later frames may be waiting for TCP's ACK */
#define TCP_REPORT (UINT64_C(1) << 63) /* the link's own frame: `tag` bytes have been read */

/* In the data word of a report. */
#define TCP_REPORT_ASKS 1  /* the peer must send a report in return */
#define TCP_REPORT_PARKS 2 /* the end of the connection follows, and is no failure */

/* Little-endian. */
struct tcp_header {
	uint64_t control;
	uint64_t tag;
	uint64_t data;
};

static_assert(sizeof(struct tcp_header) == 24, "the header is part of the wire format");

enum tcp_phase {
	TCP_PHASE_CONNECTING,
	TCP_PHASE_PROBING,  /* connecting timed out; see connect.c */
	TCP_PHASE_RESUMING, /* silent until the peer shows that it has resumed too */
	TCP_PHASE_OPEN,
	TCP_PHASE_BLOCKED, /* the socket's buffer is full */
	TCP_PHASE_BROKEN,  /* nothing can be sent; what has arrived is still to be delivered */
	TCP_PHASE_DOWN,	   /* there is no socket */
};

/* Positions in the outgoing stream; see window.c. */
struct tcp_window {
	uint64_t edge;	     /* of the peer's window */
	uint64_t buffer_end; /* the socket takes everything before this without blocking */
	uint64_t origin;  /* added to the kernel's count of acknowledged bytes, gives a position */
	bool established; /* false once the connection is ending */
};

/* What has been sent to one peer since the program last polled or paused. */
struct tcp_burst {
	uint64_t poll; /* the number of that poll */
	size_t messages;
	size_t bytes;
	unsigned int immediate; /* small frames that had to be written at once */
};

struct tcp_channel {
	struct channel base;
	struct tcp_poller *poller; /* NULL between release and adopt */
	struct watch watch;
	struct task task;
	enum tcp_phase phase;
	int error; /* why it is broken; 0 if it is being parked */
	bool accepted;

	struct tcp_output output;
	struct tcp_window window;
	uint64_t completed; /* the end of the last frame whose send may have completed */
	uint64_t delivered; /* while down: all before this had reached the peer's host */
	uint64_t asked;	    /* the end of our last report that asks for one */
	bool must_ask;
	bool kernel_holds; /* the last write had MSG_MORE */
	size_t last_write; /* sizes new chunks; a smaller write only halves it */
	struct tcp_burst burst;
	struct inject_burst injects;
	uint64_t sent_at;   /* coarse: when a message last began a burst or could not wait */
	uint64_t busy_at;   /* when a transfer was last queued or written */
	struct timer timer; /* the connect timeout, and later tcp_recheck() */
	uint64_t recheck_delay;
	uint64_t rechecked;  /* peer_progress() when the timer was started */
	size_t refused_size; /* of a frame that waits for the window, or 0 */
	bool nagle;	     /* the kernel may hold small frames back; see send.c */
	bool corked;	     /* inside an upcall, after which the channel is flushed */
	bool refused;	     /* the engine is owed a writable upcall */

	uint64_t taken;	   /* bytes of the peer's stream that have been read */
	uint64_t reported; /* of those, how many the peer has been told of */
	uint64_t awaited;  /* the end of a transfer that expects its report with the engine's ack */
	struct list unreported_entry;
	uint64_t taken_at_timer;
	bool must_report;
	uint64_t parked_at; /* `taken` when the peer said that it parks */
	struct sink *sink;  /* of the frame that is arriving */
	bool large;	    /* the last frame was large, so expect another */
	bool quick_ack;	    /* the last frame had TCP_WANTS_QUICK_ACK */
	uint8_t partial_size;
	char partial[sizeof(struct tcp_header)]; /* the start of a header */

	bool hot;	     /* read on every pass, without epoll; see poller.c */
	unsigned int misses; /* passes since a hot channel had input */

	struct list unacked_entry;
	bool suspect; /* the peer's host seemed gone at the last check */
	union inet_address local;
	union inet_address remote;
};

struct tcp_poller {
	struct poller base;
	struct worker *worker;
	size_t links;

	struct tcp_channel *recent[TCP_HOT_LIMIT]; /* the last to have input, the latest first */
	unsigned int streak;			   /* reads since any other channel had input */
	unsigned int idle_passes;		   /* since any channel had input */
	uint64_t epoll_checked_at;		   /* by the clock, while no channel is hot */
	uint64_t next_clock_pass;		   /* the pass that next reads the clock for that */
	uint64_t quiet_until; /* while another link has the traffic: the next pass with work here */
	size_t readers;	      /* channels that wait for EPOLLIN */
	size_t writers;	      /* and for EPOLLOUT */

	struct list unacked; /* channels with data that still lacks its ACK */
	struct timer watchdog;
	uint64_t peer_timeout;

	struct list unreported; /* channels that have read frames since their last report */
	struct timer report_timer;

	struct tcp_spares spares;
	_Alignas(CACHE_LINE) char staging[TCP_STAGING_SIZE];
};

static inline struct tcp_channel *tcp_channel(struct channel *channel)
{
	return container_of(channel, struct tcp_channel, base);
}

static inline void tcp_put_header(char *bytes, uint64_t control, uint64_t tag, uint64_t data)
{
	struct tcp_header header = { htole64(control), htole64(tag), htole64(data) };

	memcpy(bytes, &header, sizeof(header));
}

static inline bool tcp_has_output(const struct tcp_channel *channel)
{
	return channel->output.unwritten;
}

static inline bool tcp_fits(const struct tcp_channel *channel, size_t size)
{
	const struct tcp_output *output = &channel->output;

	return output->end + size <= min_size(channel->window.edge, channel->window.buffer_end);
}

static inline bool tcp_within_host(const struct tcp_channel *channel)
{
	return inet_is_loopback(&channel->remote) ||
	       inet_same_host(&channel->local, &channel->remote);
}

/* channel.c */

/* A channel around a socket, or NULL without memory. It is in no poller yet. */
struct tcp_channel *tcp_channel_new(struct link *link, int fd, enum tcp_phase phase,
				    const union inet_address *remote);
int tcp_channel_attach(struct tcp_channel *channel, struct tcp_poller *poller);
void tcp_channel_detach(struct tcp_channel *channel);
/* Stops sending, and has the channel go down from its task. May be called from anywhere. */
void tcp_channel_break(struct tcp_channel *channel, int error);
/* Also brings the epoll set up to date. */
void tcp_channel_set_phase(struct tcp_channel *channel, enum tcp_phase phase);

/* connect.c */

/* A socket that is connecting from `source`, or a negative error. */
int tcp_start_connect(union inet_address source, const union inet_address *remote);
void tcp_limit_connecting(struct tcp_channel *channel);
void tcp_connecting_expired(struct tcp_channel *channel);
void tcp_finish_connecting(struct tcp_channel *channel, uint32_t events);

/* resume.c */

/* Closes the socket of a broken channel that has been read to the end, and tells the engine. */
void tcp_lose_socket(struct tcp_channel *channel);
uint64_t tcp_position(struct channel *channel);
int tcp_resume(struct channel *channel, struct channel *fresh, uint64_t position);
void tcp_cut(struct channel *channel);
bool tcp_park(struct channel *channel);

/* window.c */

/* Brings channel->window up to date. Returns false if the connection is ending. */
bool tcp_measure_window(struct tcp_channel *channel);
bool tcp_has_room(const struct tcp_channel *channel, size_t size);
void tcp_release_transfers(struct tcp_channel *channel);
/* The timer of a channel that waits for the peer's window, or for a report of its transfers. */
void tcp_recheck(struct tcp_channel *channel);
void tcp_recheck_soon(struct tcp_channel *channel);

/* report.c */

/* Queues a report with these TCP_REPORT_* flags. */
void tcp_report(struct tcp_channel *channel, uint64_t flags);
void tcp_take_report(struct tcp_channel *channel, uint64_t position, uint64_t flags);
/* The channel has read a frame, which must be reported in time even if nothing is sent. */
void tcp_schedule_report(struct tcp_channel *channel);
void tcp_report_timer_expired(struct timer *timer);

/* poller.c */

/* The worker's poller, made if need be, or NULL without memory. */
struct tcp_poller *tcp_poller_hold(struct worker *worker, const struct settings *settings);
void tcp_poller_release(struct tcp_poller *poller);
/* Makes epoll watch for the events that the channel's phase needs. */
int tcp_poller_watch(struct tcp_channel *channel);
/* Reads a channel that epoll has reported. */
void tcp_poller_read(struct tcp_channel *channel);
void tcp_poller_forget(struct tcp_channel *channel);

/* send.c */

int tcp_send(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
	     const void *payload, size_t length);
int tcp_post(struct channel *channel, struct transfer *transfer);
/* Writes what an open channel holds, as far as the socket takes it. Makes no upcall. */
void tcp_flush(struct tcp_channel *channel);
/* Has the kernel send what it is gathering. */
void tcp_push(struct tcp_channel *channel);
/* Flushes, and tells the engine of finished transfers and of new room. */
void tcp_end_turn(struct tcp_channel *channel);

/* receive.c */

/* Delivers a bounded amount of input, and returns whether there was any. */
bool tcp_receive(struct tcp_channel *channel);

/* liveness.c */

void tcp_keep_alive(struct tcp_channel *channel);
/* Has the watchdog follow the channel until the peer's host has acknowledged everything. */
void tcp_watch_acks(struct tcp_channel *channel);
void tcp_watchdog_expired(struct timer *timer);
/* Restores the retransmission timeout, so that the kernel keeps trying after the close. */
void tcp_prepare_to_close(struct tcp_channel *channel);
/* The position before which the peer's host has everything. */
uint64_t tcp_delivered(const struct tcp_channel *channel);
/* The time since the socket last received data. */
uint64_t tcp_idle_time(const struct tcp_channel *channel);
bool tcp_drained(struct channel *channel);

#endif
