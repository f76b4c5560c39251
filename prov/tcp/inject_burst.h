/*
 * Decides when the kernel may hold back frames that lack FRAME_MAY_WAIT, such as injects, so that a
 * burst of them shares a packet.
 *
 * Their sender owes us no further call, so they are held only while the standby thread would send
 * them. That takes a millisecond, so they are also held only for a program whose recent bursts to
 * this peer were each followed at once by a poll. The first frame of a burst is never held.
 */
#ifndef WEFT_TCP_INJECT_BURST_H
#define WEFT_TCP_INJECT_BURST_H

#include "link/worker.h"

/* A burst is long if it has more frames than this. */
#define INJECT_BURST_FEW 8
/* After this many long bursts in a row that a poll followed, all but the first few frames wait. */
#define INJECT_STREAK_TO_HOLD 8
/* After this many, all but the first. By then the calls saved outweigh one wrong guess. */
#define INJECT_STREAK_TO_HOLD_MORE 64
/* Frames gather for this long after one has left, which is the time of several system calls. */
#define INJECT_GATHER_TIME (25 * MICROSECOND)
/* A program that takes longer than this to its next frame or poll is computing. */
#define INJECT_PAUSE (100 * MICROSECOND)

/* One for each channel. It starts as zeroes. */
struct inject_burst {
	uint64_t poll;	  /* worker_burst() at its first frame */
	uint64_t last_at; /* the time of the latest frame */
	uint64_t sent_at; /* and of the latest that was not held */
	uint32_t frames;
	uint8_t streak;
	bool watched; /* the link must call inject_burst_end() in the next pass */
};

static inline void inject_burst_notice_pause(struct inject_burst *burst, uint64_t now)
{
	if (burst->watched && now - burst->last_at > INJECT_PAUSE)
		burst->streak = 0;
}

/* Counts a frame. Returns true if it may wait for the next pass, or for a frame that may not. */
static inline bool inject_burst_holds(struct inject_burst *burst, const struct worker *worker)
{
	uint32_t at_once = burst->streak < INJECT_STREAK_TO_HOLD_MORE ? INJECT_BURST_FEW : 1;
	uint64_t now;

	if (worker->standby.duty != STANDBY_ASIDE || worker->sleepers)
		return false;
	if (burst->poll != worker_burst(worker)) {
		burst->poll = worker_burst(worker);
		burst->frames = 0;
	}
	if (++burst->frames < at_once)
		return false;
	now = worker->clock();
	inject_burst_notice_pause(burst, now);
	burst->last_at = now;
	burst->watched = burst->frames > at_once;
	if (burst->watched && burst->streak >= INJECT_STREAK_TO_HOLD &&
	    now - burst->sent_at < INJECT_GATHER_TIME)
		return true;
	burst->sent_at = now;
	return false;
}

/* A pass has come, and the link is about to send what it holds. */
static inline void inject_burst_end(struct inject_burst *burst, const struct worker *worker)
{
	if (likely(!burst->watched))
		return;
	if (burst->frames > INJECT_BURST_FEW && burst->streak < INJECT_STREAK_TO_HOLD_MORE)
		burst->streak++;
	inject_burst_notice_pause(burst, worker->clock());
	burst->watched = false;
}

#endif
