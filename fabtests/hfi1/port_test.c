/*
 * The opx provider below the reliable link: discovery, and two packet ports that talk over the
 * model. Nothing retransmits here, so every lost packet shows. Run it under with-hfi1-model.
 */
#include <poll.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#include "opx/address.h"
#include "opx/discovery.h"
#include "opx/port.h"

#define LARGEST 10240

struct fi_provider *opx_provider_ini(void);

static struct fi_provider *provider;
static struct packet_port *sender, *receiver;
static uint8_t noise[2 * LARGEST];

/* A packet's header says where in the noise its payload comes from. */
struct label {
	uint64_t number, offset, length;
};

static struct packet_port *open_port(const char *job)
{
	struct packet_port *port;
	struct adapter adapter;

	assert_int_equal(adapter_probe(provider, "hfi1_0", &adapter), 0);
	assert_int_equal(opx_port_open(&adapter, job, &port), 0);
	return port;
}

static void open_pair(const char *variable, const char *value)
{
	setenv(variable, value, 1);
	sender = open_port("job");
	receiver = open_port("job");
}

static int clean_up(void **state)
{
	if (sender)
		sender->ops->close(sender);
	if (receiver)
		receiver->ops->close(receiver);
	sender = receiver = NULL;
	for (char **entry = environ; *entry;) {
		char name[64];

		snprintf(name, sizeof(name), "%.*s", (int)strcspn(*entry, "="), *entry);
		if (!strncmp(name, "FI_OPX_", 7) ||
		    (!strncmp(name, "HFI1_MODEL_", 11) && strcmp(name, "HFI1_MODEL_FABRIC") != 0))
			unsetenv(name);
		else
			entry++;
	}
	return 0;
}

/* Cuts the payload at random places, so that some elements are empty and most are unaligned. */
static struct outgoing_packet make_packet(uint64_t number, size_t length, bool stable)
{
	struct label label = { number, rand() % LARGEST, length };
	struct outgoing_packet packet = { .address = receiver->address,
					  .count = 1 + rand() % PACKET_IOV_MAX,
					  .length = length,
					  .stable = stable };

	memcpy(packet.header, &label, sizeof(label));
	for (size_t i = 0, done = 0; i < packet.count; done += packet.iov[i++].iov_len) {
		packet.iov[i].iov_base = noise + label.offset + done;
		packet.iov[i].iov_len =
			i + 1 == packet.count ? length - done : rand() % (length - done + 1);
	}
	return packet;
}

static uint64_t check_packet(const struct incoming_packet *packet)
{
	struct label label;

	memcpy(&label, packet->header, sizeof(label));
	assert_false(packet->refused);
	assert_memory_equal(packet->address, sender->address, sender->address_size);
	assert_int_equal(packet->length, label.length);
	assert_int_equal(memcmp(packet->payload, noise + label.offset, label.length), 0);
	return label.number;
}

/* Lets the adapter run first. */
static int receive(struct packet_port *port, struct incoming_packet *packets)
{
	poll(NULL, 0, 0);
	return port->ops->receive(port, packets, PACKET_BURST);
}

/* Sends a burst, with the sender's receive as its chance to recover. Returns how many arrived. */
static size_t transfer(const struct outgoing_packet *burst, size_t count)
{
	struct incoming_packet packets[PACKET_BURST];
	size_t sent = 0, arrived = 0;
	int got;

	do {
		assert_int_equal(receive(sender, packets), 0);
		if (sent < count)
			sent += sender->ops->send(sender, burst + sent, count - sent);
		got = receive(receiver, packets);
		assert_true(got >= 0);
		for (int i = 0; i < got; i++)
			check_packet(&packets[i]);
		arrived += got;
	} while (sent < count || got);
	return arrived;
}

/* Bursts of every kind of packet, none longer than the receiver's capacity */
static size_t transfer_random(size_t total)
{
	size_t arrived = 0;

	for (size_t done = 0, count; done < total; done += count) {
		struct outgoing_packet burst[PACKET_BURST];
		size_t limit = rand() % 2 ? min_size(sender->mtu, receiver->mtu) : 130;
		bool stable = rand() % 2;

		count = 1 +
			rand() % min_size(min_size(PACKET_BURST, receiver->capacity), total - done);
		for (size_t i = 0; i < count; i++)
			burst[i] = make_packet(done + i, rand() % 4 ? rand() % (limit + 1) : limit,
					       stable && rand() % 8);
		arrived += transfer(burst, count);
	}
	return arrived;
}

static bool model_saw(const char *event)
{
	char path[4096];

	snprintf(path, sizeof(path), "%s/saw-%s", getenv("HFI1_MODEL_FABRIC"), event);
	return access(path, F_OK) == 0;
}

/* First, since the model's record of events lasts for the whole run. */
static void test_sdma_is_for_long_stable_runs_only(void **state)
{
	struct outgoing_packet burst[4];

	open_pair("FI_OPX_SDMA_DISABLE", "1");
	assert_int_equal(transfer_random(200), 200);
	clean_up(state);
	open_pair("FI_OPX_SDMA_DISABLE", "0");
	for (size_t i = 0; i < 4; i++)
		burst[i] = make_packet(i, LARGEST, i % 2);
	assert_int_equal(transfer(burst, 4), 4);
	assert_false(model_saw("sdma"));
	burst[2].stable = true;
	assert_int_equal(transfer(burst, 4), 4);
	assert_true(model_saw("sdma"));
}

static void test_nothing_is_lost_within_the_capacity(void **state)
{
	static const char *const sizes[] = { "usual", "small", "varied" };

	for (size_t round = 0; round < 10; round++) {
		open_pair("HFI1_MODEL_SIZES", sizes[min_size(round, 2)]);
		assert_int_equal(transfer_random(2500), 2500);
		clean_up(state);
	}
}

static void test_a_whole_capacity_can_wait(void **state)
{
	struct incoming_packet packets[PACKET_BURST];

	open_pair("HFI1_MODEL_SIZES", "small");
	for (int round = 0; round < 20; round++) {
		for (size_t sent = 0; sent < receiver->capacity; sched_yield()) {
			struct outgoing_packet packet = make_packet(sent, sender->mtu, false);

			sent += sender->ops->send(sender, &packet, 1);
		}
		assert_int_equal(receive(receiver, packets), receiver->capacity);
		assert_int_equal(receive(receiver, packets), 0);
	}
}

static void test_reception_outlives_a_flood(void **state)
{
	struct incoming_packet packets[PACKET_BURST];

	setenv("HFI1_MODEL_MTU", "8192", 1);
	sender = open_port("job");
	setenv("HFI1_MODEL_SIZES", "small", 1);
	receiver = open_port("job");
	for (size_t sent = 0; sent < 100; sched_yield()) {
		struct outgoing_packet packet = make_packet(sent, sender->mtu, false);

		sent += sender->ops->send(sender, &packet, 1);
	}
	assert_int_equal(receive(receiver, packets), 16);
	for (size_t i = 0; i < 16; i++)
		assert_int_equal(check_packet(&packets[i]), i);
	assert_int_equal(receive(receiver, packets), 0);
	assert_int_equal(transfer((struct outgoing_packet[]){ make_packet(0, 8192, false) }, 1), 1);
}

static void test_other_lanes_and_partitions(void **state)
{
	setenv("FI_OPX_PKEY", "0x8002", 1);
	setenv("HFI1_MODEL_MTU", "2048", 1);
	open_pair("FI_OPX_SL", "1");
	assert_int_equal(sender->mtu, 2048);
	assert_int_equal(transfer_random(300), 300);
}

static void test_damaged_packets_are_dropped(void **state)
{
	setenv("HFI1_MODEL_SIZES", "small", 1);
	open_pair("HFI1_MODEL_CORRUPT", "100");
	assert_int_equal(transfer_random(300), 0);
}

static void test_pio_takes_over_when_pages_cannot_be_pinned(void **state)
{
	open_pair("HFI1_MODEL_UNPINNABLE", "100");
	assert_int_equal(transfer_random(500), 500);
	assert_true(model_saw("unpinnable"));
}

/* A fault costs at most the burst that it strikes, and strikes at most once in 300 packets. */
static void test_traffic_resumes(void **state)
{
	open_pair(*state, "300");
	assert_in_range(transfer_random(1500), 1500 - 5 * PACKET_BURST, 1500);
}

static void test_a_context_can_be_lost(void **state)
{
	struct incoming_packet packets[PACKET_BURST];
	struct outgoing_packet packet;
	int error = strstr(*state, "LID") ? -FI_EADDRNOTAVAIL : -FI_EIO;

	open_pair(*state, "1");
	packet = make_packet(0, 8, false);
	assert_int_equal(sender->ops->send(sender, &packet, 1), 1);
	assert_int_equal(receive(sender, packets), error);
	assert_int_equal(receive(sender, packets), error);
	assert_int_equal(sender->ops->send(sender, &packet, 1), 0);
}

static void test_another_job_is_refused(void **state)
{
	struct incoming_packet packets[PACKET_BURST];
	struct outgoing_packet packet;

	sender = open_port("one job");
	receiver = open_port("another job");
	packet = make_packet(0, 100, false);
	assert_int_equal(sender->ops->send(sender, &packet, 1), 1);
	assert_int_equal(receive(receiver, packets), 0);
	assert_int_equal(receive(sender, packets), 1);
	assert_true(packets->refused);
	assert_memory_equal(packets->address, receiver->address, receiver->address_size);
	assert_memory_equal(packets->header, packet.header, PACKET_HEADER_SIZE);
	assert_int_equal(receive(receiver, packets), 0);
}

static void test_a_packet_wakes_a_sleeper(void **state)
{
	struct incoming_packet packets[PACKET_BURST];
	struct pollfd wait = { .events = POLLIN };
	struct worker *worker;

	open_pair("HFI1_MODEL_SIZES", "usual");
	assert_int_equal(worker_create(clock_now, &worker), 0);
	assert_int_equal(receiver->ops->start(receiver, worker), 0);
	wait.fd = worker->epoll_fd;
	for (int round = 0; round < 3; round++) {
		struct outgoing_packet packet = make_packet(round, 8, false);

		assert_true(receiver->ops->arm(receiver));
		assert_int_equal(poll(&wait, 1, 0), 0);
		assert_int_equal(sender->ops->send(sender, &packet, 1), 1);
		assert_int_equal(poll(&wait, 1, 30000), 1);
		assert_false(receiver->ops->arm(receiver));
		assert_int_equal(receive(receiver, packets), 1);
	}
	clean_up(state);
	worker_release(worker);
}

static void test_contexts_run_out_and_come_back(void **state)
{
	struct packet_port *ports[65];
	struct adapter adapter;

	setenv("HFI1_MODEL_SIZES", "small", 1);
	assert_int_equal(adapter_probe(provider, "hfi1_0", &adapter), 0);
	for (size_t i = 0; i < 65; i++)
		assert_int_equal(opx_port_open(&adapter, "", &ports[i]), i < 64 ? 0 : -FI_EBUSY);
	for (size_t i = 0; i < 64; i++)
		ports[i]->ops->close(ports[i]);
	sender = open_port("");
}

/* The domains that discovery lists, with a space after each */
static const char *domains(const char *node, uint64_t flags)
{
	static char names[64];
	struct fi_info *list = NULL;
	int error = opx_discover(provider, FI_VERSION(2, 6), node, NULL, flags, NULL, &list);
	size_t used = 0;

	assert_int_equal(error, list ? 0 : -FI_ENODATA);
	names[0] = '\0';
	for (const struct fi_info *entry = list; entry; entry = entry->next) {
		used += snprintf(names + used, sizeof(names) - used, "%s ",
				 entry->domain_attr->name);
		assert_string_equal(entry->fabric_attr->name, "OPA-0xfe80000000000000");
		assert_int_equal(entry->addr_format, FI_ADDR_OPX);
		assert_int_not_equal(entry->ep_attr->protocol, FI_PROTO_OPX);
		assert_int_equal(entry->nic->link_attr->speed, 100000000000);
	}
	fi_freeinfo(list);
	return names;
}

static void test_discovery(void **state)
{
	static const char *const cases[][3] = {
		{ "HFI1_MODEL_UNITS", "2", "hfi1_0 hfi1_1 " },
		{ "HFI1_MODEL_UNITS", "0", "" },
		{ "HFI1_MODEL_CHIP", "8", "" },
		{ "FI_OPX_HFI_SELECT", "1", "hfi1_1 " },
		{ "FI_OPX_HFI_SELECT", "2", "" },
		{ "FI_OPX_SL", "31", "" }, /* the management lane */
		{ "FI_OPX_SL", "32", "" },
		{ "FI_OPX_PKEY", "0xffff", "" },
		{ "FI_OPX_PKEY", "0x8003", "" },
		{ "FI_OPX_PKEY", "0x8001x", "" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		setenv("HFI1_MODEL_UNITS", "2", 1);
		setenv(cases[i][0], cases[i][1], 1);
		assert_string_equal(domains(NULL, 0), cases[i][2]);
		clean_up(state);
	}
}

static void test_addresses_as_text(void **state)
{
	static const char *const bad[] = {
		"localhost",
		"fi_addr_opx://",
		"fi_addr_opx://2",
		"fi_addr_opx://2:",
		"fi_addr_opx://0:1",
		"fi_addr_opx://49152:1",
		"fi_addr_opx://2:256",
		"fi_addr_opx://2:11 ",
		"fi_addr_opx://-2:11",
		"fi_addr_opx://0002.000b",
		"fi_addr_opx://0002.000b.00.00.00.00",
	};
	struct opx_address parsed;
	char text[64];

	setenv("HFI1_MODEL_UNITS", "2", 1);
	sender = open_port("");
	sender->ops->print(sender, sender->address, text, sizeof(text));
	assert_int_equal(opx_address_ops.resolve(FI_ADDR_OPX, text, NULL, &parsed), sizeof(parsed));
	assert_memory_equal(&parsed, sender->address, sizeof(parsed));
	assert_string_equal(domains(text, FI_SOURCE), "hfi1_0 ");
	assert_string_equal(domains(text, 0), "hfi1_0 hfi1_1 ");
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_string_equal(domains(bad[i], 0), "");
	parsed.magic[0] ^= 1;
	assert_int_equal(opx_address_ops.canonical(FI_ADDR_OPX, &parsed, text), -FI_EINVAL);
}

/* Mercury asks for FI_PROTO_OPX, and turns the text's fields into bytes without the library. */
static void test_addresses_as_mercury_reads_them(void **state)
{
	static const uint8_t bytes[] = { 0x57, 0x4f, 0x02, 0x0b, 0x00, 0x34, 0x12, 0x00 };
	struct fi_info hints = { .ep_attr = &(struct fi_ep_attr){ .protocol = FI_PROTO_OPX } };
	struct opx_address parsed;
	struct fi_info *list;
	char text[64];

	assert_int_equal(opx_discover(provider, FI_VERSION(2, 6), NULL, NULL, 0, &hints, &list), 0);
	fi_freeinfo(list);
	assert_int_equal(
		opx_address_ops.resolve(FI_ADDR_OPX, "fi_addr_opx://4660:11", NULL, &parsed),
		sizeof(bytes));
	assert_memory_equal(&parsed, bytes, sizeof(bytes));
	opx_address_ops.print(FI_ADDR_OPX, bytes, text, sizeof(text));
	assert_string_equal(text, "fi_addr_opx://1234.000b.00.57.4f.02");
}

#define port_test(name) cmocka_unit_test_teardown(name, clean_up)
#define fault_test(name, fault)                                                                    \
	((struct CMUnitTest){ #name ": " #fault, name, NULL, clean_up, "HFI1_MODEL_" #fault })

int main(void)
{
	const struct CMUnitTest tests[] = {
		port_test(test_sdma_is_for_long_stable_runs_only),
		port_test(test_nothing_is_lost_within_the_capacity),
		port_test(test_a_whole_capacity_can_wait),
		port_test(test_reception_outlives_a_flood),
		port_test(test_other_lanes_and_partitions),
		port_test(test_damaged_packets_are_dropped),
		port_test(test_pio_takes_over_when_pages_cannot_be_pinned),
		port_test(test_another_job_is_refused),
		port_test(test_a_packet_wakes_a_sleeper),
		port_test(test_contexts_run_out_and_come_back),
		port_test(test_discovery),
		port_test(test_addresses_as_text),
		port_test(test_addresses_as_mercury_reads_them),
		fault_test(test_traffic_resumes, HALT),
		fault_test(test_traffic_resumes, FREEZE),
		fault_test(test_traffic_resumes, LINK_DOWN),
		fault_test(test_a_context_can_be_lost, NEW_LID),
		/* Last, since the adapter stays dead. */
		fault_test(test_a_context_can_be_lost, FAILURE),
	};

	if (!getenv("HFI1_MODEL_FABRIC")) {
		fputs("run this under fabtests/with-hfi1-model\n", stderr);
		return 2;
	}
	alarm(120);
	provider = opx_provider_ini();
	for (size_t i = 0; i < sizeof(noise); i++)
		noise[i] = rand();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
