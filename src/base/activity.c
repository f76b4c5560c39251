/* The one instance of the counts. */
#include "base/activity.h"

struct activity process_activity;
