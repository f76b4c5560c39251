/* What the tests of inet and of the TCP link run on: a stand-in for the core, and a network. */
#ifndef FABTESTS_TCP_RIG_H
#define FABTESTS_TCP_RIG_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <rdma/providers/fi_prov.h>

struct rig {
	struct fi_provider provider;
	/* The provider's parameters, unset when zero. */
	const char *iface;
	int low_port;
	int high_port;
	/* What has been logged. */
	int warnings;
	char warning[2048];
};

extern struct rig rig;

/* A cmocka set-up function. */
int rig_reset(void **state);

/* Expects one warning since the last call, which contains the text. */
void rig_expect_warning(const char *text);

/* Moves the process to a new network that has loopback only. False if that is not permitted. */
bool rig_enter_network(void);

/* The same, but it skips the test instead of returning false. */
void rig_require_network(void);

/* Runs lines of ip(8) commands, and returns whether they all succeeded. */
bool rig_ip(const char *commands);

#endif
