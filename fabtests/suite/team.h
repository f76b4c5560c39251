/* Groups for the cases of collectives. Most are nodes of one process, which share one thread. */
#ifndef SUITE_TEAM_H
#define SUITE_TEAM_H

#include <rdma/fi_collective.h>

#include "device_memory.h"

#define MOST 11

/* Every AV has the nodes in an order of its own, so that no address equals a rank by luck. */
struct world {
	size_t count;
	struct node *nodes[MOST];
	fi_addr_t addresses[MOST][MOST]; /* by whose AV, then by node */
};

/* The world's first nodes, in that order. */
struct team {
	struct world *world;
	size_t count;
	struct fid_mc *groups[MOST];
};

/* One member's part in one call, on 64-bit sums. */
struct part {
	uint64_t *input, *output;
	size_t output_count;
	struct operation *operation;
};

struct shape {
	enum fi_collective_op kind;
	size_t members, count, root;
};

struct world *open_world(size_t count, struct options options);
#define WORLD(count, ...) MARKED(open_world(count, (struct options){ __VA_ARGS__ }))

struct fid_av_set *open_range(struct node *node, fi_addr_t start, fi_addr_t end, uint64_t stride);
struct fid_av_set *open_set(struct node *node, const fi_addr_t *members, size_t count);
struct fid_mc *start_join(struct node *node, struct fid_av_set *set);
void await_join(struct node *node, struct fid_mc *group);
struct team start_team(struct world *world, size_t count);
struct team form_team(struct world *world, size_t count);
ssize_t try_call(struct node *node, struct fid_mc *group, enum fi_collective_op kind,
		 const struct part *part, size_t count, fi_addr_t root);
struct part make_part(struct node *node, struct shape shape, size_t rank);
struct part start_part(const struct team *team, struct shape shape, size_t rank);
void check_part(struct part part, struct shape shape, size_t rank);
void perform(const struct team *team, enum fi_collective_op kind, size_t count, size_t root);

#endif
