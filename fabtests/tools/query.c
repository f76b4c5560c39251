/* A program that asks shm to reach other hosts, and prints nothing of its own. */
#include "../../util/common/tool.h"
#include "../../util/common/tool_ep.h"

int main(void)
{
	struct fi_info *hints = tool_ep_hints("shm", NULL, FI_EP_RDM, FI_REMOTE_COMM), *found;
	int error = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &found);

	fi_freeinfo(hints);
	return -error;
}
