/* Parameters come from a struct and log lines go to it, so that tests can set and read them. */
#include "rig.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/providers/fi_log.h>

struct rig rig;

int rig_reset(void **state)
{
	rig = (struct rig){ .provider.name = "tcp" };
	return 0;
}

void rig_expect_warning(const char *text)
{
	assert_int_equal(rig.warnings, 1);
	if (!strstr(rig.warning, text))
		fail_msg("\"%s\" is not in: %s", text, rig.warning);
	rig.warnings = 0;
}

uint32_t fi_version(void)
{
	return FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION);
}

const char *fi_strerror(int error)
{
	return strerror(error);
}

int fi_log_enabled(const struct fi_provider *provider, enum fi_log_level level,
		   enum fi_log_subsys subsystem)
{
	return level == FI_LOG_WARN;
}

void fi_log(const struct fi_provider *provider, enum fi_log_level level,
	    enum fi_log_subsys subsystem, const char *function, int line, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(rig.warning, sizeof(rig.warning), format, arguments);
	va_end(arguments);
	rig.warnings++;
}

int fi_param_define(const struct fi_provider *provider, const char *name, enum fi_param_type type,
		    const char *help, ...)
{
	return 0;
}

int fi_param_get(struct fi_provider *provider, const char *name, void *value)
{
	if (strcmp(name, "iface") == 0 && rig.iface)
		*(const char **)value = rig.iface;
	else if (strcmp(name, "port_low_range") == 0 && rig.low_port)
		*(int *)value = rig.low_port;
	else if (strcmp(name, "port_high_range") == 0 && rig.high_port)
		*(int *)value = rig.high_port;
	else
		return -FI_ENODATA;
	return 0;
}

bool rig_ip(const char *commands)
{
	int input[2], status = -1;
	pid_t child;

	if (pipe2(input, O_CLOEXEC))
		return false;
	dprintf(input[1], "%s\n", commands);
	close(input[1]);
	child = fork();
	if (child == 0) {
		dup2(input[0], STDIN_FILENO);
		execlp("ip", "ip", "-batch", "-", NULL);
		_exit(1);
	}
	close(input[0]);
	return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

/* An ordinary user becomes root of a user namespace first, so that ip(8) may work. */
static bool become_root(void)
{
	unsigned int user = geteuid();
	bool mapped;
	int map;

	if (user == 0)
		return true;
	if (unshare(CLONE_NEWUSER))
		return false;
	map = open("/proc/self/uid_map", O_WRONLY | O_CLOEXEC);
	if (map < 0)
		return false;
	mapped = dprintf(map, "0 %u 1", user) > 0;
	close(map);
	return mapped;
}

/* A child tries first, because a process cannot come back from a network that does not work. */
bool rig_enter_network(void)
{
	static int permitted = -1;
	int status = -1;

	if (permitted < 0) {
		pid_t child = fork();

		if (child == 0)
			_exit(!become_root() || unshare(CLONE_NEWNET) || !rig_ip("link set lo up"));
		permitted = child > 0 && waitpid(child, &status, 0) == child && status == 0;
	}
	return permitted && become_root() && !unshare(CLONE_NEWNET) && rig_ip("link set lo up");
}

void rig_require_network(void)
{
	if (!rig_enter_network()) {
		print_message("this takes ip(8), and root or user namespaces\n");
		skip();
	}
}
