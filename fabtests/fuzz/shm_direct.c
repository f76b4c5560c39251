/*
 * Fuzzes what direct access reads from memory that a peer can write: offers, the gate, the cursor's
 * address, and the segment's access page. An input is a script of offers, recalls and accesses over
 * one channel, among which regions open and close and that memory is corrupted.
 *
 * Neither end may crash or hang, and no byte may be written outside a region. Until the access page
 * has been corrupted, none may be written to a region that is closed either.
 */
#include <sys/syscall.h>
#include <unistd.h>

#include "../shm/rig.h"
#include "fuzz.h"
#include "script.h"

#define STEP_LIMIT 200
#define REGIONS 12 /* more than a table starts with */
#define REGION_SIZE OFFER_DATA_LIMIT
#define TICKETS 8

enum step {
	STEP_SEND,
	STEP_OFFER,
	STEP_RECALL,
	STEP_ACCESS,
	STEP_HAS_READ,
	STEP_POLL,
	STEP_ARM,
	STEP_OPEN_OR_CLOSE_REGION,
	STEP_CLOSE,
	STEP_CORRUPT_LINE,
	STEP_CORRUPT_GATE,
	STEP_CORRUPT_SIDE,
	STEP_CORRUPT_PAGE,
	STEP_COUNT,
};

static struct region_table table;
static struct region *regions[REGIONS];
static char memory[REGIONS][REGION_SIZE], local[REGION_SIZE];
static uint64_t tickets[2][TICKETS];
static bool page_is_corrupt;

/* Reads are the kernel's own, which takes any address. */
static ssize_t call(bool writing, const struct iovec *ours, size_t count,
		    const struct iovec *theirs, size_t their_count)
{
	size_t offset = (uintptr_t)theirs->iov_base - (uintptr_t)memory;

	if (!writing)
		return syscall(SYS_process_vm_readv, getpid(), ours, count, theirs, their_count, 0);
	require(their_count == 1 && theirs->iov_len == iov_length(ours, count));
	require(offset < sizeof(memory) && theirs->iov_len <= REGION_SIZE - offset % REGION_SIZE);
	require(page_is_corrupt || (regions[offset / REGION_SIZE] && offset / REGION_SIZE % 3));
	return (ssize_t)iov_gather(theirs->iov_base, ours, count);
}

/* A region's key is its index, and every third one is read-only. */
static void open_or_close(size_t index)
{
	struct region *region = regions[index];

	if (region) {
		region_disable(region);
		require(region_revoke(&table, region));
		region_free(&table, region);
		regions[index] = NULL;
		return;
	}
	region = region_new(&table, &(struct iovec){ memory[index], REGION_SIZE }, 1,
			    index % 3 ? REMOTE_ACCESS : FI_REMOTE_READ);
	require(region && region_publish(&table, region, index));
	region_enable(region);
	regions[index] = region;
}

static void take_access(struct script *script, struct zcopy *zcopy, struct direct_request *request)
{
	static const uint64_t choices[] = { FI_READ, FI_WRITE | FI_REMOTE_CQ_DATA,
					    FI_WRITE | FI_INJECT };
	size_t length = take_number(script) % (REGION_SIZE + 1);

	*zcopy = (struct zcopy){ .iov = { host_buffer(local, length) },
				 .count = 1,
				 .length = length };
	*request = (struct direct_request){ .range_count = 1, .ranges = { { .len = length } } };
	request->flags = choices[take_byte(script) % ARRAY_SIZE(choices)];
	request->ranges[0].key = take_byte(script) % REGIONS;
	request->ranges[0].addr = take_number(script);
}

static bool is_odd(uint64_t control)
{
	return frame_length(control) % 2;
}

static void offer(struct script *script, struct end *end, uint64_t *ticket)
{
	size_t head = sizeof(struct fi_rma_iov), length = take_number(script) % (REGION_SIZE + 1);
	struct buffer iov[] = { host_buffer(local, head), host_buffer(local, length) };

	if (shm_direct_ops.route(end->channel, FI_WRITE, length) >= ROUTE_DIRECT_OR_OFFER)
		shm_offer(end->channel, frame_with_length(0, head + length), 0, 0, iov, 2, ticket);
}

static void use_channel(struct script *script, enum step step, struct end *end)
{
	struct shm_channel *channel = shm_channel(end->channel);
	uint64_t *ticket = &tickets[end - rig.ends][take_byte(script) % TICKETS];
	struct direct_request request;
	struct zcopy zcopy;
	size_t index;

	switch (step) {
	case STEP_SEND:
		end_send(end, take_number(script) % FRAME_SIZE);
		break;
	case STEP_OFFER:
		offer(script, end, ticket);
		break;
	case STEP_RECALL:
		take_access(script, &zcopy, &request);
		if (*ticket)
			shm_direct_ops.recall(end->channel, *ticket, &zcopy, &request);
		break;
	case STEP_ACCESS:
		take_access(script, &zcopy, &request);
		shm_direct_ops.access(end->channel, &zcopy, &request);
		break;
	case STEP_HAS_READ:
		shm_direct_ops.has_read(end->channel, *ticket ? *ticket : UINT64_MAX, is_odd);
		break;
	case STEP_CLOSE:
		end_close(end);
		break;
	case STEP_CORRUPT_LINE:
		index = (channel->in.index + take_byte(script)) % channel->in.capacity;
		corrupt(script, &channel->in.lines[index], sizeof(struct line));
		break;
	case STEP_CORRUPT_GATE:
		corrupt(script, &channel->theirs->gate, sizeof(channel->theirs->gate));
		break;
	default:
		corrupt(script, channel->theirs, offsetof(struct side, gate));
	}
}

static void take_step(struct script *script)
{
	uint8_t choice = take_byte(script);
	enum step step = choice / 2 % STEP_COUNT;
	struct end *end = &rig.ends[choice % 2];

	page_is_corrupt |= step == STEP_CORRUPT_PAGE;
	if (step == STEP_POLL)
		host_poll(end->host);
	else if (step == STEP_ARM)
		host_arm(end->host);
	else if (step == STEP_OPEN_OR_CLOSE_REGION)
		open_or_close(take_byte(script) % REGIONS);
	else if (step == STEP_CORRUPT_PAGE)
		corrupt(script, &shm_link(end->host->link)->segment->access,
			sizeof(struct access_page));
	else if (end->channel)
		use_channel(script, step, end);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct script script = { data, size };
	struct end *end;

	region_table_init(&table);
	memset(regions, 0, sizeof(regions));
	memset(tickets, 0, sizeof(tickets));
	page_is_corrupt = false;
	for (size_t i = 0; i < REGIONS / 2; i++)
		open_or_close(i);
	rig_direct = (struct rig_direct){ &table, call };
	rig_open(0);
	shm_link(rig.hosts[0].link)->large_count = take_byte(&script) % 2 * 100;
	end = rig_connect(&rig.hosts[0], &rig.hosts[1]);
	end->corrupt = end->peer->corrupt = true;
	for (int steps = 0; script.left && steps < STEP_LIMIT; steps++)
		take_step(&script);
	rig_close();
	region_table_destroy(&table);
	return 0;
}
