/*
 * The two processes: forked on one host, or a server and a client on two. The fork comes before
 * the first call into the library, and a forked follower never outlives its leader.
 */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <hwloc.h>

#include "bench.h"

static pid_t follower;

/* Neighbours in hwloc's order share the most cache. Threads of one core are the last resort. */
static void choose_cpus(hwloc_topology_t topology, hwloc_const_cpuset_t allowed, int cpus[2])
{
	static const hwloc_obj_type_t levels[] = { HWLOC_OBJ_CORE, HWLOC_OBJ_PU };
	hwloc_cpuset_t usable = hwloc_bitmap_alloc();
	int found = 0;

	for (size_t i = 0; i < COUNT_OF(levels) && found < 2; i++) {
		hwloc_obj_t object = NULL;

		found = 0;
		while (found < 2 &&
		       (object = hwloc_get_next_obj_by_type(topology, levels[i], object)))
			if (!hwloc_bitmap_and(usable, object->cpuset, allowed) &&
			    !hwloc_bitmap_iszero(usable))
				cpus[found++] = hwloc_bitmap_first(usable);
	}
	hwloc_bitmap_free(usable);
	if (!found)
		fail(1, "hwloc finds no CPU that this process may use; name two with --cpus");
	if (found == 1)
		cpus[1] = cpus[0];
}

static hwloc_topology_t plan_placement(struct options *options)
{
	hwloc_cpuset_t allowed = hwloc_bitmap_alloc();
	hwloc_topology_t topology;

	if (!allowed || hwloc_topology_init(&topology) || hwloc_topology_load(topology) ||
	    hwloc_get_cpubind(topology, allowed, HWLOC_CPUBIND_PROCESS))
		fail(1, "hwloc cannot read this machine's topology: %s", strerror(errno));
	if (options->cpus[0] < 0)
		choose_cpus(topology, allowed, options->cpus);
	hwloc_bitmap_free(allowed);
	if (options->one_core)
		options->cpus[1] = options->cpus[0];
	for (int i = 0; i < 2; i++)
		if (!hwloc_get_pu_obj_by_os_index(topology, options->cpus[i]))
			fail(1, "--cpus names CPU %d, which this process cannot use",
			     options->cpus[i]);
	/* Two processes that spin on one CPU would measure the scheduler's time slice. */
	if (options->cpus[0] == options->cpus[1] && !options->listen && !options->server)
		options->blocking = true;
	return topology;
}

static void pin(hwloc_topology_t topology, int cpu)
{
	if (hwloc_set_cpubind(topology, hwloc_get_pu_obj_by_os_index(topology, cpu)->cpuset,
			      HWLOC_CPUBIND_PROCESS))
		fail(1, "cannot pin to CPU %d: %s", cpu, strerror(errno));
	hwloc_topology_destroy(topology);
}

/* A leader in a timed loop would not notice that its follower had failed. */
static void on_child(int signal_number, siginfo_t *child, void *context)
{
	static const char message[] = "fi_bench: the second process failed\n";

	if (child->si_pid != follower || (child->si_code == CLD_EXITED && !child->si_status))
		return;
	(void)!write(STDERR_FILENO, message, sizeof(message) - 1);
	_exit(child->si_code == CLD_EXITED ? child->si_status : 1);
}

static void fork_follower(struct bench *bench)
{
	struct sigaction action = { .sa_sigaction = on_child,
				    .sa_flags = SA_SIGINFO | SA_NOCLDSTOP | SA_RESTART };
	pid_t leader = getpid();
	int sockets[2];

	if (!bench->options.domain && !bench->options.source)
		tool_ep_prefer_loopback();
	if (bench->options.floor == FLOOR_MEMORY)
		bench->shared = floor_map();
	control_pair(sockets, bench->options.floor == FLOOR_SOCKET);
	sigaction(SIGCHLD, &action, NULL);
	follower = fork();
	if (follower < 0)
		fail(errno, "cannot start the second process: %s", strerror(errno));
	bench->leader = follower != 0;
	bench->control.socket = sockets[bench->leader];
	if (bench->leader) {
		close(sockets[0]);
		return;
	}
	/* The leader's end stays open here: when it fails, its message is the only one. */
	if (prctl(PR_SET_PDEATHSIG, SIGTERM) || getppid() != leader)
		_exit(1);
}

/* Every idle peer holds descriptors of its own. */
static void raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

void process_start(struct bench *bench)
{
	struct options *options = &bench->options;
	hwloc_topology_t topology = plan_placement(options);

	if (options->peers)
		raise_descriptor_limit();
	if (options->listen) {
		fprintf(stderr, "fi_bench: waiting for a client on port %u\n", options->port);
		control_accept(&bench->control, options->source, options->port, AF_UNSPEC);
	} else if (options->server) {
		time_limit(options->limit, "connecting to %s", options->server);
		control_connect(&bench->control, options->server, options->port, 0, AF_UNSPEC);
		bench->leader = true;
	} else {
		fork_follower(bench);
	}
	time_limit(options->limit, "starting up; see --limit");
	pin(topology, options->cpus[!bench->leader]);
	control_agree(&bench->control, options_describe(options));
}

int process_finish(struct bench *bench)
{
	int status = 0;

	if (follower > 0 && waitpid(follower, &status, 0) < 0)
		fail(errno, "cannot wait for the second process: %s", strerror(errno));
	close(bench->control.socket);
	return status ? 1 : 0;
}
