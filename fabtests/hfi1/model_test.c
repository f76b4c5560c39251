/*
 * Holds the model to the driver's refusals and the adapter's checks, through the kernel interface
 * alone. libpsm2 shows that the model accepts what is right; this shows that it rejects what is
 * wrong. Run it under with-hfi1-model --expect violation.
 */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>
#include <rdma/hfi/hfi1_user.h>

#define HALTED (UINT64_C(1) << 11)
#define ERROR_FLAGS (UINT64_MAX << 53)

/* A context that sends to itself */
static struct {
	int fd;
	uint16_t lid;
	struct hfi1_ctxt_info info;
	struct hfi1_base_info base;
	volatile uint64_t *plain, *start, *credits, *headers, *registers, *events, *status;
	volatile struct hfi1_sdma_comp_entry *ring;
	const volatile uint8_t *eager;
	unsigned written;
} device;

static unsigned read_lid(void)
{
	FILE *file = fopen("/sys/class/infiniband/hfi1_0/ports/1/lid", "r");
	char text[16];

	assert_non_null(file);
	assert_non_null(fgets(text, sizeof(text), file));
	fclose(file);
	return strtoul(text, NULL, 0);
}

static void *try_map(uint64_t token, size_t length, int protection)
{
	return mmap(NULL, length, protection, MAP_SHARED, device.fd, (off_t)(token & ~0xfffULL));
}

static void *map(uint64_t token, size_t length, int protection)
{
	char *address = try_map(token, length, protection);

	assert_true(address != MAP_FAILED);
	return address + (token & 0xfff);
}

static int error_of(unsigned long command, void *argument)
{
	return ioctl(device.fd, command, argument) ? errno : 0;
}

static void open_without_pkey(void)
{
	struct hfi1_user_info user = { .userversion = 0x60003 };
	const struct hfi1_ctxt_info *info = &device.info;
	const struct hfi1_base_info *base = &device.base;

	setenv("HFI1_MODEL_SIZES", "small", 1);
	device.lid = read_lid();
	device.fd = open("/dev/hfi1_0", O_RDWR);
	assert_int_equal(error_of(HFI1_IOCTL_ASSIGN_CTXT, &user), 0);
	assert_int_equal(error_of(HFI1_IOCTL_CTXT_INFO, &device.info), 0);
	assert_int_equal(error_of(HFI1_IOCTL_USER_INFO, &device.base), 0);
	device.plain = map(base->pio_bufbase, info->credits * 64, PROT_WRITE);
	device.start = map(base->pio_bufbase_sop, info->credits * 64, PROT_WRITE);
	device.credits = map(base->sc_credits_addr, 4096, PROT_READ);
	device.headers =
		map(base->rcvhdr_bufbase, info->rcvhdrq_cnt * info->rcvhdrq_entsize, PROT_READ);
	device.eager = map(base->rcvegr_bufbase, info->egrtids * info->rcvegr_size, PROT_READ);
	device.registers = map(base->user_regbase, 4096, PROT_READ | PROT_WRITE);
	device.events = map(base->events_bufbase, 4096, PROT_READ);
	device.status = map(base->status_bufbase, 4096, PROT_READ);
	device.ring = map(base->sdma_comp_bufbase, info->sdma_ring_size * 8, PROT_READ);
	device.written = 0;
}

static int open_device(void **state)
{
	open_without_pkey();
	return error_of(HFI1_IOCTL_SET_PKEY, &(uint16_t){ 0x8001 });
}

static int close_device(void **state)
{
	unsetenv("HFI1_MODEL_LINK_DOWN");
	return close(device.fd);
}

/* Any wait runs the engine, which makes these tests exact. */
static bool readable(void)
{
	return poll(&(struct pollfd){ device.fd, POLLIN, 0 }, 1, 0) == 1;
}

static struct hfi1_pkt_header header_for(size_t length)
{
	return (struct hfi1_pkt_header){
		.pbc = { htole16(16 + length / 4) },
		.lrh = { htobe16(2), htobe16(device.lid), htobe16(15 + length / 4),
			 htobe16(device.lid) },
		.bth = { htobe32(0xc0008001), htobe32(0x800000 | device.info.ctxt) },
		.kdeth = { .ver_tid_offset = htole32(1U << 30), .jkey = htole16(device.base.jkey) },
	};
}

static void write_block(volatile uint64_t *view, const void *block, int words)
{
	for (int word = 0; word < words; word++) {
		uint64_t value;

		memcpy(&value, (const char *)block + word * 8, 8);
		view[device.written % device.info.credits * 8 + word] = value;
	}
	device.written++;
}

static void write_packet(struct hfi1_pkt_header header, size_t length)
{
	char block[64];

	memset(block, 'x', sizeof(block));
	write_block(device.start, &header, 8);
	for (size_t done = 0; done < length; done += 64)
		write_block(device.plain, block, 8);
	readable();
}

static void send_packet(size_t length)
{
	assert_int_equal(error_of(HFI1_IOCTL_CREDIT_UPD, NULL), 0);
	write_packet(header_for(length), length);
}

static uint64_t flags_of(unsigned entry)
{
	return le64toh(device.headers[(entry + 1) * device.info.rcvhdrq_entsize / 8 - 1]);
}

static void expect_halt_and_reset(void)
{
	assert_false(readable());
	assert_true(*device.credits & HALTED);
	assert_int_equal(error_of(HFI1_IOCTL_CTXT_RESET, NULL), 0);
	assert_int_equal(*device.credits & 0xfff, 0);
	device.written = 0;
}

static void test_the_driver_refuses_bad_calls(void **state)
{
	struct hfi1_user_info user = { .userversion = 0x60003 };
	int assigned = device.fd;

	assert_int_equal(error_of(HFI1_IOCTL_ASSIGN_CTXT, &user), EINVAL);
	assert_int_equal(error_of(HFI1_IOCTL_SET_PKEY, &(uint16_t){ 0xffff }), EINVAL);
	assert_int_equal(error_of(HFI1_IOCTL_SET_PKEY, &(uint16_t){ 0x8009 }), ENOENT);
	assert_ptr_equal(try_map(device.base.sc_credits_addr, 4096, PROT_WRITE), MAP_FAILED);
	assert_int_equal(errno, EPERM);
	assert_ptr_equal(try_map(device.base.user_regbase, 8192, PROT_READ), MAP_FAILED);
	assert_int_equal(errno, EINVAL);
	assert_ptr_equal(try_map(device.base.user_regbase + 0x10000, 4096, PROT_READ), MAP_FAILED);

	device.fd = open("/dev/hfi1_0", O_RDWR);
	assert_int_equal(error_of(HFI1_IOCTL_CTXT_INFO, &device.info), EINVAL);
	user.userversion = 0x50003;
	assert_int_equal(error_of(HFI1_IOCTL_ASSIGN_CTXT, &user), ENODEV);
	close(assigned);
	assert_int_equal(open("/dev/hfi1_1", O_RDWR), -1);
}

static void test_each_send_check_halts_the_context(void **state)
{
	static const struct {
		unsigned byte;
		uint8_t flip;
	} faults[] = {
		{ 1, 0x10 },  /* lane */
		{ 2, 0x80 },  /* error injection */
		{ 3, 0x10 },  /* bypass */
		{ 3, 0x40 },  /* fifth bit of the service class */
		{ 9, 0x01 },  /* next header */
		{ 13, 0x10 }, /* LRH length */
		{ 15, 0x01 }, /* source LID */
		{ 16, 0x40 }, /* opcode */
		{ 19, 0x03 }, /* pkey */
		{ 21, 0x01 }, /* QP prefix */
		{ 32, 0x01 }, /* job key */
	};

	for (size_t index = 0; index < sizeof(faults) / sizeof(*faults); index++) {
		struct hfi1_pkt_header header = header_for(0);

		((uint8_t *)&header)[faults[index].byte] ^= faults[index].flip;
		write_packet(header, 0);
		expect_halt_and_reset();
	}
	send_packet(0);
	assert_true(readable());
}

static void test_nothing_leaves_before_a_pkey_is_set(void **state)
{
	open_without_pkey();
	send_packet(0);
	expect_halt_and_reset();
}

static void test_the_wrong_view_halts_the_context(void **state)
{
	struct hfi1_pkt_header header = header_for(64);

	write_block(device.plain, &header, 8);
	expect_halt_and_reset();
	write_block(device.start, &header, 8);
	write_block(device.start, &header, 8);
	expect_halt_and_reset();
}

static void test_a_packet_waits_for_its_padding(void **state)
{
	struct hfi1_pkt_header header = header_for(8);

	write_block(device.start, &header, 8);
	write_block(device.plain, &header, 7);
	assert_false(readable());
	device.plain[15] = 0;
	assert_true(readable());
}

static void test_credits_return_lazily(void **state)
{
	unsigned threshold = device.info.credits * 33 / 100;
	struct hfi1_pkt_header asking = header_for(0);

	while (device.written < threshold) {
		assert_int_equal(*device.credits & 0x7ff, 0);
		write_packet(header_for(0), 0);
	}
	write_packet(header_for(0), 0);
	assert_int_equal(*device.credits & 0x7ff, threshold);
	assert_int_equal(error_of(HFI1_IOCTL_CREDIT_UPD, NULL), 0);
	assert_int_equal(*device.credits & 0x7ff, threshold + 1);
	asking.pbc[1] = htole16(1 << 9);
	write_packet(asking, 0);
	assert_int_equal(*device.credits & 0x7ff, threshold + 2);
}

static void test_blocks_that_were_not_returned_cannot_be_used(void **state)
{
	size_t whole_ring = (size_t)(device.info.credits - 1) * 64;

	write_packet(header_for(0), 0);
	device.registers[ur_rcvhdrhead] = device.info.rcvhdrq_entsize / 4;
	write_packet(header_for(whole_ring), whole_ring);
	expect_halt_and_reset();
}

static void test_a_full_header_queue_drops_packets(void **state)
{
	unsigned count = device.info.rcvhdrq_cnt;

	for (unsigned packet = 0; packet < count + 3; packet++)
		send_packet(0);
	for (unsigned entry = 0; entry < count - 1; entry++)
		assert_int_equal(flags_of(entry) >> 28 & 15, entry % 13 + 1);
	assert_int_equal(flags_of(count - 1), 0);
	assert_true(readable());
	device.registers[ur_rcvhdrhead] = (count - 1) * device.info.rcvhdrq_entsize / 4;
	assert_false(readable());
}

static void test_a_full_eager_ring_drops_payloads(void **state)
{
	unsigned room = device.info.egrtids * device.info.rcvegr_size / 2048;

	for (unsigned packet = 0; packet <= room; packet++) {
		send_packet(2048);
		assert_int_equal(flags_of(packet % device.info.rcvhdrq_cnt) & ERROR_FLAGS,
				 packet < room ? 0 : UINT64_C(1) << 59);
		device.registers[ur_rcvhdrhead] = device.registers[ur_rcvhdrtail];
	}
	device.registers[ur_rcvegrindexhead] = 1;
	send_packet(2048);
	assert_int_equal(flags_of((room + 1) % device.info.rcvhdrq_cnt) & ERROR_FLAGS, 0);
}

static ssize_t submit(uint16_t packets, uint16_t fragment, void *payload, size_t length)
{
	struct {
		struct sdma_req_info info;
		struct hfi1_pkt_header header;
	} request = { { 2 << 8 | EAGER << 4, packets, fragment, 1 }, header_for(128) };
	struct iovec vectors[] = { { &request, sizeof(request) }, { payload, length } };

	return writev(device.fd, vectors, 2) == 1 ? 0 : errno;
}

static void test_sdma_cuts_a_request_into_packets(void **state)
{
	uint8_t payload[300];

	for (size_t byte = 0; byte < sizeof(payload); byte++)
		payload[byte] = byte % 251;
	assert_int_equal(submit(3, 130, payload, sizeof(payload)), EINVAL);
	assert_int_equal(submit(4, 128, payload, sizeof(payload)), EFAULT);
	assert_int_equal(device.ring[1].status, ERROR);
	assert_int_equal(submit(3, 128, payload, sizeof(payload)), 0);
	assert_true(readable());
	assert_int_equal(device.ring[1].status, COMPLETE);
	assert_int_equal(flags_of(2) & 0xfff, 15 + 44 / 4);
	assert_memory_equal((const void *)device.eager, payload, sizeof(payload));
}

static void test_link_down_freezes_the_context(void **state)
{
	setenv("HFI1_MODEL_LINK_DOWN", "2", 1);
	open_device(state);
	send_packet(0);
	assert_int_equal(*device.events, 0);
	send_packet(0);
	assert_int_equal(*device.events, HFI1_EVENT_FROZEN | HFI1_EVENT_LINKDOWN);
	while (!(device.status[1] & HFI1_STATUS_IB_READY))
		usleep(1000);
	send_packet(0);
	assert_int_equal(flags_of(1), 0);
	assert_int_equal(error_of(HFI1_IOCTL_CTXT_RESET, NULL), 0);
	assert_int_equal(flags_of(0), 0);
	assert_int_equal(error_of(HFI1_IOCTL_ACK_EVENT, &(unsigned long){ 1 }), 0);
	assert_int_equal(*device.events, HFI1_EVENT_LINKDOWN);
	device.written = 0;
	send_packet(0);
	assert_int_equal(flags_of(0) >> 28 & 15, 1);
}

static void test_a_child_has_its_own_lid(void **state)
{
	pid_t child = fork();
	int status;

	if (!child)
		_exit(read_lid() == device.lid);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

#define device_test(name) cmocka_unit_test_setup_teardown(name, open_device, close_device)

int main(void)
{
	const struct CMUnitTest tests[] = {
		device_test(test_the_driver_refuses_bad_calls),
		device_test(test_each_send_check_halts_the_context),
		cmocka_unit_test_teardown(test_nothing_leaves_before_a_pkey_is_set, close_device),
		device_test(test_the_wrong_view_halts_the_context),
		device_test(test_a_packet_waits_for_its_padding),
		device_test(test_credits_return_lazily),
		device_test(test_blocks_that_were_not_returned_cannot_be_used),
		device_test(test_a_full_header_queue_drops_packets),
		device_test(test_a_full_eager_ring_drops_payloads),
		device_test(test_sdma_cuts_a_request_into_packets),
		cmocka_unit_test_teardown(test_link_down_freezes_the_context, close_device),
		device_test(test_a_child_has_its_own_lid),
	};

	/* On a real adapter these tests would halt contexts and send malformed packets. */
	if (!getenv("HFI1_MODEL_FABRIC")) {
		fputs("run this under fabtests/with-hfi1-model\n", stderr);
		return 2;
	}
	alarm(60);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
