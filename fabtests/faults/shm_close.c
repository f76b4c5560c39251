/*
 * Closing an endpoint while its peer is inside process_vm_writev, on its way to our memory. The
 * sender's pages are missing, and a userfaultfd keeps the call waiting for them.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "system.h"

#define HALF (512 * KIB)
#define PAGE_FAULT_MS 1300

static void supply(int faults, char *half)
{
	struct uffdio_zeropage pages = { .range = { (uintptr_t)half, HALF } };

	OK(ioctl(faults, UFFDIO_ZEROPAGE, &pages));
}

/* The receiver's half is let through once the sender is in the call for the other. */
static void be_the_pager(struct process *parent, int faults, char *buffer)
{
	bool seen[2] = { false, false };
	int delay_ms;

	while (!seen[0] || !seen[1]) {
		struct uffd_msg event;

		EQUAL(read(faults, &event, sizeof(event)), sizeof(event));
		seen[event.arg.pagefault.address >= (uintptr_t)buffer + HALF] = true;
	}
	supply(faults, buffer);
	tell(parent, "", 1);
	hear(parent, &delay_ms, sizeof(delay_ms));
	sleep_ms(delay_ms);
	supply(faults, buffer + HALF);
	pause();
}

static void be_the_sender(struct process *parent)
{
	char *buffer =
		mmap(NULL, 2 * HALF, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct uffdio_register range = { .range = { (uintptr_t)buffer, 2 * HALF },
					 .mode = UFFDIO_REGISTER_MODE_MISSING };
	int faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC);
	struct iovec own = { &faults, 1 };
	struct process pager;
	struct node *node;

	if (faults < 0 || ioctl(faults, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }) ||
	    ioctl(faults, UFFDIO_REGISTER, &range))
		skip("cannot use userfaultfd: %s", strerror(errno));
	if (process_vm_readv(getppid(), &(struct iovec){ &(char){ 0 }, 1 }, 1, &own, 1, 0) != 1)
		skip("the kernel does not let a child read its parent");
	node = TOWARD(parent, 0);
	DONE(SEND(node, .len = 8, .flags = FI_DELIVERY_COMPLETE));
	if (in_child(&pager))
		be_the_pager(parent, faults, buffer);
	OK(fi_send(node->ep, buffer, 2 * HALF, NULL, 0, new_operation(node)));
	for (;;)
		progress();
}

/* Returns a receive whose first half has come, and whose second the sender is writing. */
static struct operation *hold_sender_in_its_copy(struct process *sender)
{
	struct operation *receive;
	struct node *node;

	if (!provider_is("shm"))
		skip("needs the shm provider");
	if (config.memory != HOST_MEMORY)
		skip("the kernel's cross-memory calls take only host memory");
	set_number("FI_SHM_CMA", 1);
	if (in_child(sender))
		be_the_sender(sender);
	node = TOWARD(sender, 0);
	DONE(RECV(node, .len = 8));
	receive = RECV(node, .len = 2 * HALF);
	hear(sender, &(char){ 0 }, 1);
	CHECK(!receive->done && untouched(receive->buf + HALF, HALF));
	return receive;
}

static bool is_zero(const uint8_t *bytes, size_t len)
{
	return !bytes[0] && !memcmp(bytes, bytes + 1, len - 1);
}

MANUAL_TEST(close_waits_for_a_slow_copy_that_has_begun, RDM)
{
	struct process sender;
	struct operation *receive = hold_sender_in_its_copy(&sender);

	tell(&sender, &(int){ PAGE_FAULT_MS }, sizeof(int));
	close_node(receive->node);
	CHECK(is_zero(receive->buf + HALF, HALF));
	kill_child(&sender);
}

/* The signal takes effect as the call returns, before the sender can say that it is done. */
MANUAL_TEST(close_waits_for_the_copy_but_not_for_its_stopped_sender, RDM)
{
	struct process sender;
	struct operation *receive = hold_sender_in_its_copy(&sender);

	OK(kill(sender.pid, SIGSTOP));
	tell(&sender, &(int){ 50 }, sizeof(int));
	close_node(receive->node);
	CHECK(is_zero(receive->buf + HALF, HALF));
	kill_child(&sender);
}
