/*
 * "example": a small provider of tagged messages between the processes of one host. It carries
 * them in Unix datagrams, which are reliable and ordered, and needs only the installed headers.
 */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_log.h>

#define MESSAGE_MAX 4096

/*
 * The inline calls of the API jump through most slots unchecked, so no such slot may be NULL. With
 * the calling conventions of Linux, one function can fill all those that return a number.
 */
long example_unsupported(void);
#define UNSUPPORTED ((void *)example_unsupported)

/* The name that the kernel gives a socket that is bound to none: a zero and five hex digits. */
struct address {
	char name[6];
};

struct address_vector {
	struct fid_av av;
	struct address *addresses;
	size_t count;
};

extern struct fi_provider example_provider;

int example_open_cq(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
		    void *context);
int example_open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
			  void *context);

/* The operations that every object has. */
#define OBJECT_OPS(close_function, bind_function, control_function)                                \
	{                                                                                          \
		sizeof(struct fi_ops), .close = (close_function), .bind = (bind_function),         \
				       .control = (control_function), .ops_open = UNSUPPORTED      \
	}

#endif
