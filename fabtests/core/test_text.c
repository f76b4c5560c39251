/* fi_tostr and fi_strerror. The layouts expected here are what libfabric 2.6 prints. */
#include <arpa/inet.h>
#include <limits.h>

#include <rdma/fi_trigger.h>

#include "harness.h"

#define TEXT(c_type, value, type) fi_tostr(&(c_type){ value }, type)
#define assert_named(constant, type) assert_string_equal(TEXT(int, constant, type), #constant)

static void enumerators(void **state)
{
	assert_named(FI_EP_RDM, FI_TYPE_EP_TYPE);
	assert_named(FI_SOCKADDR_IP, FI_TYPE_ADDR_FORMAT);
	assert_named(FI_THREAD_DOMAIN, FI_TYPE_THREADING);
	assert_named(FI_PROGRESS_MANUAL, FI_TYPE_PROGRESS);
	assert_named(FI_PROTO_LNX, FI_TYPE_PROTOCOL);
	assert_named(FI_AV_TABLE, FI_TYPE_AV_TYPE);
	assert_named(FI_UINT128, FI_TYPE_ATOMIC_TYPE);
	assert_named(FI_MSWAP, FI_TYPE_ATOMIC_OP);
	assert_named(FI_JOIN_COMPLETE, FI_TYPE_EQ_EVENT);
	assert_named(FI_OP_CNTR_ADD, FI_TYPE_OP_TYPE);
	assert_named(FI_GATHER, FI_TYPE_COLLECTIVE_OP);
	assert_named(FI_HMEM_ZE, FI_TYPE_HMEM_IFACE);
	assert_named(FI_CQ_FORMAT_TAGGED, FI_TYPE_CQ_FORMAT);
	assert_named(FI_CQ_COND_THRESHOLD, FI_TYPE_CQ_WAIT_COND);
	assert_named(FI_WAIT_YIELD, FI_TYPE_WAIT_OBJ);
	assert_string_equal(TEXT(int, FI_LOG_DEBUG, FI_TYPE_LOG_LEVEL), "debug");
	assert_string_equal(TEXT(int, FI_LOG_EP_DATA, FI_TYPE_LOG_SUBSYS), "ep_data");
	assert_string_equal(TEXT(int, -1, FI_TYPE_LOG_SUBSYS), "Unknown");
	assert_string_equal(TEXT(int, 99, FI_TYPE_EP_TYPE), "Unknown");
	assert_string_equal(TEXT(int, 0, (enum fi_type)(FI_TYPE_WAIT_OBJ + 1)), "Unknown type");
	assert_string_equal(fi_tostr(NULL, FI_TYPE_VERSION), "2.6.0");
	assert_null(fi_tostr(NULL, FI_TYPE_INFO));
}

static void flags(void **state)
{
	const uint64_t bit_59 = FI_DIRECTED_RECV;

	assert_string_equal(TEXT(uint64_t, 0, FI_TYPE_CAPS), "");
	assert_string_equal(TEXT(uint64_t, FI_HMEM | bit_59 | FI_MSG, FI_TYPE_CAPS),
			    "FI_MSG, FI_DIRECTED_RECV, FI_HMEM");
	assert_string_equal(TEXT(uint64_t, bit_59, FI_TYPE_MODE), "FI_CONTEXT");
	assert_string_equal(TEXT(uint64_t, bit_59, FI_TYPE_OP_FLAGS), "FI_CLAIM");
	assert_string_equal(TEXT(uint64_t, FI_TAGGED | FI_RECV, FI_TYPE_CQ_EVENT_FLAGS),
			    "FI_RECV, FI_TAGGED");
	assert_string_equal(TEXT(uint64_t, FI_ORDER_ATOMIC_WAW | FI_ORDER_SAS, FI_TYPE_MSG_ORDER),
			    "FI_ORDER_SAS, FI_ORDER_ATOMIC_WAW");
	assert_string_equal(TEXT(int, FI_MR_LOCAL | FI_MR_ENDPOINT, FI_TYPE_MR_MODE),
			    "FI_MR_LOCAL, FI_MR_ENDPOINT");
}

static void entry_nests_its_attributes(void **state)
{
	struct sockaddr_in address = { AF_INET, htons(80), { htonl(INADDR_LOOPBACK) }, { 0 } };
	struct fi_rx_attr rx = { .caps = FI_MSG, .size = 7 };
	struct fi_fabric_attr fabric = { .name = "net", .prov_version = FI_VERSION(206, 0) };
	struct fi_info info = { .caps = FI_MSG | FI_RMA,
				.addr_format = FI_SOCKADDR,
				.src_addr = &address,
				.src_addrlen = sizeof(address),
				.rx_attr = &rx,
				.fabric_attr = &fabric };

	assert_string_equal(fi_tostr(&info, FI_TYPE_INFO),
			    "fi_info:\n"
			    "    caps: [ FI_MSG, FI_RMA ]\n"
			    "    mode: [  ]\n"
			    "    addr_format: FI_SOCKADDR\n"
			    "    src_addrlen: 16\n"
			    "    dest_addrlen: 0\n"
			    "    src_addr: fi_sockaddr_in://127.0.0.1:80\n"
			    "    dest_addr: (null)\n"
			    "    handle: (nil)\n"
			    "    fi_tx_attr: (null)\n"
			    "    fi_rx_attr:\n"
			    "        caps: [ FI_MSG ]\n"
			    "        mode: [  ]\n"
			    "        op_flags: [  ]\n"
			    "        msg_order: [  ]\n"
			    "        size: 7\n"
			    "        iov_limit: 0\n"
			    "    fi_ep_attr: (null)\n"
			    "    fi_domain_attr: (null)\n"
			    "    fi_fabric_attr:\n"
			    "        name: net\n"
			    "        prov_name: (null)\n"
			    "        prov_version: 206.0\n"
			    "        api_version: 0.0\n"
			    "    nic: (nil)\n");
}

#define assert_prints(c_type, type, expected, ...)                                                 \
	assert_contains(fi_tostr(&(c_type){ __VA_ARGS__ }, type), expected)

static void other_structs(void **state)
{
	assert_prints(struct fi_tx_attr, FI_TYPE_TX_ATTR, "rma_iov_limit: 0\n    tclass: 0x201\n",
		      .tclass = FI_TC_LOW_LATENCY);
	assert_prints(struct fi_ep_attr, FI_TYPE_EP_ATTR,
		      "0x00000000000000aa\n    tx_ctx_cnt: FI_SHARED_CONTEXT\n    rx_ctx_cnt: 0\n",
		      .mem_tag_format = 0xaa, .tx_ctx_cnt = FI_SHARED_CONTEXT);
	assert_prints(struct fi_domain_attr, FI_TYPE_DOMAIN_ATTR,
		      "FI_RM_ENABLED\n    av_type: FI_AV_UNSPEC\n    mr_mode: [ FI_MR_RAW ]\n",
		      .resource_mgmt = FI_RM_ENABLED, .mr_mode = FI_MR_RAW);
	assert_prints(struct fi_av_attr, FI_TYPE_AV_ATTR, "name: n\n    flags: [ FI_SYMMETRIC ]\n",
		      .name = "n", .flags = FI_SYMMETRIC);
	assert_prints(struct fi_cq_attr, FI_TYPE_CQ_ATTR, "FI_WAIT_FD\n    signaling_vector: -1\n",
		      .wait_obj = FI_WAIT_FD, .signaling_vector = -1);
	assert_prints(struct fi_mr_attr, FI_TYPE_MR_ATTR,
		      "[ FI_RECV, FI_READ ]\n    offset: 0x10\n", .access = FI_READ | FI_RECV,
		      .offset = 16);
	assert_prints(struct fi_cntr_attr, FI_TYPE_CNTR_ATTR, "events: FI_CNTR_EVENTS_BYTES\n",
		      .events = FI_CNTR_EVENTS_BYTES);
	assert_prints(struct fi_cq_err_entry, FI_TYPE_CQ_ERR_ENTRY, "err: 265\n    prov_errno: 3\n",
		      .err = FI_ETRUNC, .prov_errno = 3);
}

static void addresses_are_read_to_their_length_only(void **state)
{
	struct sockaddr_in6 six = { AF_INET6, htons(9), 0, IN6ADDR_LOOPBACK_INIT, 0 };
	char bytes[3] = { 'a', 'b', 'c' };

#define assert_address(format, address, expected)                                                  \
	assert_prints(struct fi_info, FI_TYPE_INFO, "dest_addr: " expected "\n",                   \
		      .addr_format = (format), .dest_addr = &(address),                            \
		      .dest_addrlen = sizeof(address))
	assert_address(FI_SOCKADDR_IN6, six, "fi_sockaddr_in6://[::1]:9");
	assert_address(FI_ADDR_STR, bytes, "abc");
	assert_address(FI_FORMAT_UNSPEC, bytes, "616263");
	assert_address(FI_ADDR_IB_UD, bytes, "fi_addr_ib_ud://6162:6300:::0/0/0/0");
}

static int print_self(const struct fid *fid, char *buffer, size_t size)
{
	memset(buffer, 'x', size);
	return 0;
}

static void objects(void **state)
{
	struct fi_bus_attr bus = { FI_BUS_PCI, { .pci = { .bus_id = 59 } } };
	struct fi_link_attr link = { .state = FI_LINK_UP };
	struct fid_nic nic = { .fid.fclass = FI_CLASS_NIC, .bus_attr = &bus, .link_attr = &link };
	struct fi_ops ops = { .size = sizeof(ops), .tostr = print_self };
	struct fid fid = { .fclass = FI_CLASS_EP };
	char buffer[4];

	assert_prints(struct fi_info, FI_TYPE_INFO, "\n                bus_id: 59\n", .nic = &nic);
	assert_contains(fi_tostr(&nic, FI_TYPE_FID), "state: FI_LINK_UP\n");
	assert_contains(fi_tostr(&fid, FI_TYPE_FID), "fid: 0x");
	fid.ops = &ops;
	assert_string_equal(fi_tostr_r(buffer, sizeof(buffer), &fid, FI_TYPE_FID), "xxx");
}

static void short_buffers_get_a_prefix(void **state)
{
	struct fi_info *info = fi_allocinfo();
	const char *whole = fi_tostr(info, FI_TYPE_INFO);

	for (size_t size = 1; size <= strlen(whole) + 1; size++) {
		char *buffer = test_malloc(size);

		assert_ptr_equal(fi_tostr_r(buffer, size, info, FI_TYPE_INFO), buffer);
		assert_int_equal(strlen(buffer), size - 1);
		assert_memory_equal(buffer, whole, size - 1);
		test_free(buffer);
	}
	assert_null(fi_tostr_r(NULL, 8, info, FI_TYPE_INFO));
	assert_null(fi_tostr_r((char[1]){ 0 }, 0, info, FI_TYPE_INFO));
	fi_freeinfo(info);
}

static void error_texts(void **state)
{
	assert_string_equal(fi_strerror(FI_ENODATA), "No data available");
	assert_string_equal(fi_strerror(-FI_ETRUNC), fi_strerror(FI_ETRUNC));
	assert_string_equal(fi_strerror(FI_ERRNO_MAX), fi_strerror(FI_EOTHER));
	assert_string_equal(fi_strerror(INT_MIN), fi_strerror(FI_EOTHER));
	for (int code = FI_EOTHER; code < FI_ERRNO_MAX; code++) {
		for (int earlier = FI_EOTHER; earlier < code; earlier++)
			assert_string_not_equal(fi_strerror(code), fi_strerror(earlier));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(enumerators),
		cmocka_unit_test(flags),
		cmocka_unit_test(entry_nests_its_attributes),
		cmocka_unit_test(other_structs),
		cmocka_unit_test(addresses_are_read_to_their_length_only),
		cmocka_unit_test(objects),
		cmocka_unit_test(short_buffers_get_a_prefix),
		cmocka_unit_test(error_texts),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
