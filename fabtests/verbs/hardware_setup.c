/* Discovery, addresses and settings, on the double. */
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "hardware.h"

static void expect_no_entry(const char *cure)
{
	struct fi_info *hints, *info;

	capture_log();
	hints = make_hints(&(struct options){ 0 });
	EQUAL(query(API_VERSION, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
	LOGGED(cure);
}

TEST(hardware_missing_device_is_explained, ALL)
{
	device.absent = true;
	expect_no_entry("install ibverbs-providers");
}

TEST(hardware_port_that_is_down_is_explained, ALL)
{
	device.port_down = true;
	expect_no_entry("port 1 of double0 is down; check the cable");
}

TEST(hardware_device_can_be_ruled_out, ALL)
{
	OK(setenv("FI_VERBS_DEVICE_NAME", "mlx5,double1", 1));
	expect_no_entry("device_name");
}

/* As fi_info asks: another provider answers, so no "no match" line becomes a warning. */
static void expect_passed_over(const char *why)
{
	struct fi_info *info;

	capture_log();
	OK(fi_getinfo(API_VERSION, NULL, NULL, 0, NULL, &info));
	fi_freeinfo(info);
	LOGGED(why);
}

TEST(hardware_passing_over_a_port_without_an_address_is_explained, RDM)
{
	device.has_no_ip = true;
	device.infiniband = false;
	expect_passed_over("port 1 of double0, which is active: its network interface is down");
}

TEST(hardware_passing_over_for_the_device_setting_is_explained, RDM)
{
	OK(setenv("FI_VERBS_DEVICE_NAME", "mlx5", 1));
	expect_passed_over("port 1 of double0, which is active: FI_VERBS_DEVICE_NAME");
}

TEST(hardware_passing_over_for_the_interface_setting_is_explained, RDM)
{
	OK(setenv("FI_VERBS_IFACE", "ib9", 1));
	expect_passed_over("port 1 of double0, which is active: FI_VERBS_IFACE");
}

static void write_text(const char *path, const char *text)
{
	FILE *file = fopen(path, "we");

	CHECK(file && fputs(text, file) >= 0 && !fclose(file));
}

TEST(hardware_passing_over_a_device_without_a_driver_is_explained, RDM)
{
	static const char *const steps[] = { "infiniband", "bnxt_re0", "ports", "2" };

	if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
	    mount("none", "/sys/class", "tmpfs", 0, NULL))
		skip("no mount namespace can be made");
	OK(chdir("/sys/class"));
	for (size_t i = 0; i < COUNT(steps); i++)
		OK(mkdir(steps[i], 0755) || chdir(steps[i]));
	write_text("state", "4: ACTIVE\n");
	expect_passed_over("port 2 of bnxt_re0, which is active: libibverbs does not list it");
}

TEST(hardware_port_that_is_used_draws_no_warning, RELIABLE)
{
	struct pair p;

	capture_log();
	p = connected_pair((struct options){ 0 });
	CHECK(!strstr(warnings, "double0"));
	if (device.has_no_ip)
		CHECK(!strcmp(p.a->info->fabric_attr->name, "fe80::/64"));
}

TEST(hardware_entry_describes_the_nic, ALL)
{
	const struct fid_nic *nic;

	OK(setenv("FI_VERBS_DEVICE_NAME", "mlx5,dou", 1));
	nic = DOMAIN(0)->info->nic;
	CHECK(!strcmp(nic->device_attr->name, "double0"));
	CHECK(!strcmp(nic->link_attr->address, device.has_no_ip ? "fe80::7" : "::ffff:127.0.0.1"));
	EQUAL(nic->link_attr->speed, 100000000000);
	EQUAL(nic->link_attr->mtu, 1024);
	EQUAL(nic->link_attr->state, FI_LINK_UP);
	EQUAL(nic->bus_attr->bus_type, FI_BUS_UNKNOWN);
}

TEST(hardware_timers_are_set_by_default, RELIABLE)
{
	connected_pair((struct options){ 0 });
	EQUAL(last_path.rnr_timer, 12);
	EQUAL(last_path.retry_count, 6);
	EQUAL(last_path.ack_timeout, 18);
}

TEST(hardware_timers_and_traffic_class_follow_the_settings, RELIABLE)
{
	capture_log();
	set_number("FI_VERBS_TOS", 106);
	set_number("FI_VERBS_MIN_RNR_TIMER", 3);
	set_number("FI_VERBS_ACK_TIMEOUT", 20);
	set_number("FI_VERBS_RETRY_COUNT", 8);
	connected_pair((struct options){ 0 });
	EQUAL(last_path.traffic_class, 106);
	EQUAL(last_path.rnr_timer, 3);
	EQUAL(last_path.ack_timeout, 20);
	EQUAL(last_path.retry_count, 6);
	LOGGED("retry_count=8");
}

TEST(hardware_datagram_text_is_checked, DGRAM)
{
	static const char *const texts[] = {
		"fi_addr_ib_ud://",
		"fi_addr_ib_ud://::1:2/0/ffff",
		"fi_addr_ib_ud://::1:2/0/ffff/0/",
		"fi_addr_ib_ud://::1:1000000/0/ffff/0",
		"fi_addr_ib_ud://::1:2/-1/ffff/0",
		"fi_addr_ib_ud://nowhere:2/0/ffff/0",
	};
	struct node *node = NODE(0);

	EQUAL(fi_av_insertsvc(node->av, "fi_addr_ib_ud://::1:2/0/ffff/0", NULL, NULL, 0, NULL), 1);
	for (size_t i = 0; i < COUNT(texts); i++) {
		trying("%s", texts[i]);
		CHECK(fi_av_insertsvc(node->av, texts[i], NULL, NULL, 0, NULL) < 1);
	}
}
