/* The fi_profile interface, on an endpoint that sends to itself. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <rdma/fi_profile.h>
#include <rdma/fi_tagged.h>

#include "../../util/common/tool.h"
#include "../../util/common/tool_ep.h"

#include <cmocka.h>

static struct tool_ep ep;
static struct fid_profile *profile;
static char buffer[1000];

struct sighting {
	size_t count;
	struct fi_cq_err_entry last;
	uint64_t unexpected; /* as read from inside the callback */
};

static int set_up(void **state)
{
	struct fi_info *hints = tool_ep_hints("tcp", NULL, FI_EP_RDM, FI_TAGGED | FI_SOURCE);
	_Alignas(max_align_t) char name[TOOL_EP_NAME_MAX];

	time_limit(60, "a test hung");
	hints->domain_attr->threading = FI_THREAD_SAFE;
	tool_ep_open(&ep, tool_ep_find(hints, NULL, NULL), false);
	fi_freeinfo(hints);
	tool_ep_name(&ep, name);
	ep.peer = tool_ep_insert(&ep, name);
	return fi_profile_open(&ep.endpoint->fid, 0, &profile, NULL);
}

static int tear_down(void **state)
{
	int error = fi_profile_close(profile);

	tool_ep_close(&ep);
	return error;
}

static uint64_t value_of(const char *name)
{
	struct fi_profile_desc variables[32];
	size_t count = COUNT_OF(variables);
	ssize_t found = fi_profile_query_vars(profile, variables, &count);
	uint64_t value = UINT64_MAX;

	for (ssize_t i = 0; i < found; i++)
		if (!strcmp(variables[i].name, name))
			assert_int_equal(fi_profile_read_u64(profile, variables[i].id, &value), 0);
	assert_int_not_equal(value, UINT64_MAX);
	return value;
}

/* Returns when the message has arrived and the send's completion has been read. */
static void send_to_self(uint64_t tag, size_t size)
{
	uint64_t received = value_of("received");

	assert_int_equal(fi_tsend(ep.endpoint, buffer, size, NULL, ep.peer, tag, NULL), 0);
	for (size_t done = 0; !done || value_of("received") == received;)
		done += tool_ep_poll(&ep, 1, false);
}

static void receive(uint64_t tag, size_t size)
{
	assert_int_equal(fi_trecv(ep.endpoint, buffer, size, NULL, FI_ADDR_UNSPEC, tag, 0, buffer),
			 0);
}

static void counters_follow_the_traffic(void **state)
{
	send_to_self(1, 100);
	send_to_self(2, 30);
	receive(3, 8);
	assert_int_equal(value_of("sent"), 2);
	assert_int_equal(value_of("bytes_sent"), 130);
	assert_int_equal(value_of("bytes_received"), 130);
	assert_int_equal(value_of("FI_VAR_UNEXP_MSG_CNT"), 2);
	assert_in_range(value_of("unexpected_bytes"), 130, 1000);
	assert_int_equal(value_of("posted_receives"), 1);
	assert_int_equal(value_of("pending_transmits"), 0);
	assert_int_equal(value_of("peers"), 1);
	assert_in_range(value_of("FI_VAR_CONNECTION_CNT"), 1, 2);
	assert_int_equal(value_of("unread_completions"), 0);

	receive(2, 30);
	receive(1, 99);
	assert_int_equal(fi_cancel(&ep.endpoint->fid, buffer), 0);
	assert_int_equal(value_of("unread_completions"), 3);
	assert_int_equal(value_of("errors"), 1);
	assert_int_equal(value_of("unexpected_messages") + value_of("unexpected_bytes"), 0);
}

static void reset_clears_totals_and_not_levels(void **state)
{
	send_to_self(1, 100);
	fi_profile_reset(profile, 0);
	assert_int_equal(value_of("bytes_sent"), 0);
	send_to_self(1, 5);
	assert_int_equal(value_of("bytes_sent"), 5);
	assert_int_equal(value_of("unexpected_messages"), 2);
}

static void a_series_of_reads_sees_one_moment(void **state)
{
	fi_profile_start_reads(profile, 0);
	receive(1, 8);
	assert_int_equal(value_of("posted_receives"), 0);
	fi_profile_end_reads(profile, 0);
	assert_int_equal(value_of("posted_receives"), 1);
}

static void the_unexpected_queue_is_listed(void **state)
{
	struct fi_cq_err_entry entries[3] = { 0 };
	size_t size = sizeof(entries[0]);

	send_to_self(7, 10);
	send_to_self(8, 20);
	assert_int_equal(profile->ops->read_var(profile, FI_VAR_UNEXP_MSG_QUEUE, entries, &size),
			 -FI_ETOOSMALL);
	assert_int_equal(size, 2 * sizeof(entries[0]));
	assert_int_equal(entries[1].tag, 0);
	assert_int_equal(profile->ops->read_var(profile, FI_VAR_UNEXP_MSG_QUEUE, entries, &size),
			 0);
	assert_int_equal(entries[0].tag, 7);
	assert_int_equal(entries[1].len, 20);
	assert_int_equal(entries[1].src_addr, ep.peer);
}

static int note(struct fid_profile *fid, struct fi_profile_desc *event, void *entry, size_t size,
		void *context)
{
	struct sighting *sighting = context;

	assert_int_equal(size, sizeof(sighting->last));
	sighting->count++;
	memcpy(&sighting->last, entry, size);
	return (int)fi_profile_read_u64(fid, FI_VAR_UNEXP_MSG_CNT, &sighting->unexpected);
}

static void events_call_back_until_the_profile_closes(void **state)
{
	struct sighting kept = { 0 }, matched = { 0 };

	assert_int_equal(
		fi_profile_register_callback(profile, FI_EVENT_UNEXP_MSG_RECVD, note, &kept), 0);
	assert_int_equal(
		fi_profile_register_callback(profile, FI_EVENT_UNEXP_MSG_MATCHED, note, &matched),
		0);
	send_to_self(5, 10);
	send_to_self(6, 20);
	assert_true(kept.count == 2 && kept.unexpected == 2 && kept.last.tag == 6);
	assert_int_equal(matched.count, 0);
	receive(5, 10);
	assert_true(matched.count == 1 && matched.unexpected == 1 && matched.last.len == 10);
	assert_int_equal(fi_profile_close(profile), 0);
	receive(6, 20);
	assert_int_equal(matched.count, 1);
	assert_int_equal(fi_profile_open(&ep.endpoint->fid, 0, &profile, NULL), 0);
}

static void bad_input_is_refused(void **state)
{
	struct fi_profile_desc one[2] = { 0 };
	struct fid_profile *other;
	size_t count = 0, size = 4;
	uint64_t value;

	assert_int_equal(fi_profile_query_events(profile, NULL, &count), 0);
	assert_int_equal(count, 2);
	count = 1;
	assert_int_equal(fi_profile_query_vars(profile, one, &count), 1);
	assert_true(count > 10 && one[0].name && !one[1].name);
	assert_int_equal(fi_profile_query_vars(profile, one, NULL), -FI_EINVAL);
	assert_int_equal(fi_profile_read_u64(profile, FI_VAR_OFI_MEM, &value), -FI_EINVAL);
	assert_int_equal(fi_profile_read_u64(profile, UINT32_MAX, &value), -FI_EINVAL);
	assert_int_equal(profile->ops->read_var(profile, FI_VAR_UNEXP_MSG_CNT, &value, &size),
			 -FI_ETOOSMALL);
	assert_int_equal(fi_profile_register_callback(profile, 2, note, NULL), -FI_EINVAL);
	assert_int_equal(fi_profile_open(&ep.endpoint->fid, 1, &other, NULL), -FI_EBADFLAGS);
	assert_int_equal(fi_profile_open(&ep.domain->fid, 0, &other, NULL), -FI_ENOSYS);
}

static void it_opens_before_the_endpoint_is_enabled(void **state)
{
	struct fid_profile *early = NULL;
	struct fid_ep *endpoint;
	uint64_t value = 1;

	assert_int_equal(fi_endpoint(ep.domain, ep.info, &endpoint, NULL), 0);
	assert_int_equal(fi_profile_open(&endpoint->fid, 0, &early, NULL), 0);
	assert_int_equal(fi_profile_read_u64(early, FI_VAR_UNEXP_MSG_CNT, &value), 0);
	assert_int_equal(value, 0);
	assert_int_equal(fi_close(&endpoint->fid), 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(counters_follow_the_traffic),
		TEST(reset_clears_totals_and_not_levels),
		TEST(a_series_of_reads_sees_one_moment),
		TEST(the_unexpected_queue_is_listed),
		TEST(events_call_back_until_the_profile_closes),
		TEST(bad_input_is_refused),
		TEST(it_opens_before_the_endpoint_is_enabled),
	};

	tool_ep_prefer_loopback();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
