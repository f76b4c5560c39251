/* Running a case as an ordinary user. */
#include "user.h"

#include <grp.h>
#include <signal.h>
#include <sys/prctl.h>

/* Above the ranges that distributions hand out, and below those that some tools take as signed. */
#define FIRST_UNUSED_ID 0x70000000

bool become_new_user(void)
{
	uid_t id = FIRST_UNUSED_ID + (uid_t)getpid();

	/* Plug-ins load now, since the new user may be unable to read the build tree. */
	close_node(NODE(0));
	if (setgroups(0, NULL) || setresgid(id, id, id) || setresuid(id, id, id))
		return false;
	/* A change of user clears this. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	return true;
}

void limit_descriptors(rlim_t count)
{
	struct rlimit limit;

	OK(getrlimit(RLIMIT_NOFILE, &limit));
	if (limit.rlim_max < count)
		skip("it takes %zu descriptors, and the hard limit is lower", (size_t)count);
	limit.rlim_cur = count;
	OK(setrlimit(RLIMIT_NOFILE, &limit));
}
