/* Running a case as an ordinary user, since the kernel spares root some of its limits. */
#ifndef FAULTS_USER_H
#define FAULTS_USER_H

#include <sys/resource.h>

#include "system.h"

/*
 * Changes to a user id that nothing else uses, if this process may, and says whether it did. The
 * process is then not dumpable, which a leak check cannot bear: end the case with leave().
 */
bool become_new_user(void);

/* Sets the soft limit, or skips the case if the hard one is lower. */
void limit_descriptors(rlim_t count);

#endif
