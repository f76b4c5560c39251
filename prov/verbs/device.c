/* Opens a domain's device, reads its asynchronous events, and registers memory of our own. */
#include "verbs/device.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "object/mr.h"
#include "placement/placement.h"
#include "verbs/queue.h"
#include "verbs/region.h"
#include "verbs/verbs.h"

/* 7 is the field's largest value, but soft-RoCE takes it to mean "for ever". */
#define RETRY_COUNT 6
#define ACK_TIMEOUT_USUAL 18 /* about a second */
#define ACK_TIMEOUT_LEAST 12
#define ACK_TIMEOUT_UNIT UINT64_C(4096)
/* 0.64 ms. rdma_cm would leave it at 655 ms, which is then the price of one late receive. */
#define RNR_TIMER 12
#define MAX_CONNECTIONS 16384
/* The inode of the initial user namespace. CAP_IPC_LOCK in any other lifts no memlock limit. */
#define FIRST_USER_NAMESPACE 0xeffffffdU

void verbs_define_parameters(struct fi_provider *provider)
{
	inet_define_parameters(provider);
	mr_cache_define_parameters();
	fi_param_define(provider, "device_name", FI_PARAM_STRING,
			"Devices to list: names or their beginnings, separated by commas (default: "
			"all, the nearest first)");
	fi_param_define(
		provider, "max_connections", FI_PARAM_SIZE_T,
		"The most connections of an FI_EP_RDM endpoint, at least 2. With more peers, "
		"idle connections are given up (default: what the memlock limit has room "
		"for, up to 16384)");
	fi_param_define(provider, "tos", FI_PARAM_SIZE_T,
			"The traffic class of RoCE packets, from 0 to 255: four times the DSCP of "
			"the lossless queue (default: the system's)");
	fi_param_define(provider, "ack_timeout", FI_PARAM_SIZE_T,
			"The NIC sends a packet again after 4.096 us times 2 to this power, from 1 "
			"to 31 (default: 18, or less to meet FI_WEFT_PEER_TIMEOUT_MS)");
	fi_param_define(provider, "retry_count", FI_PARAM_SIZE_T,
			"How often the NIC sends a packet again, from 0 to 7 (default: 6)");
	fi_param_define(provider, "min_rnr_timer", FI_PARAM_SIZE_T,
			"The code, from 0 to 31, for how long a sender waits when no receive is "
			"posted (default: 12, which is 0.64 ms)");
}

static int read_setting(struct fi_provider *provider, const char *name, size_t least, size_t most,
			int fallback)
{
	size_t value = setting_size(provider, name, SIZE_MAX);

	if (value >= least && value <= most)
		return (int)value;
	if (value != SIZE_MAX)
		log_warn(provider, FI_LOG_DOMAIN, "ignoring %s=%zu: it must be from %zu to %zu\n",
			 name, value, least, most);
	return fallback;
}

/* A silent peer is probed within half of the peer timeout, so the retries get the other half. */
static struct verbs_tuning read_tuning(struct fi_provider *provider, uint64_t peer_timeout)
{
	int retries = read_setting(provider, "retry_count", 0, 7, RETRY_COUNT);
	int timeout = ACK_TIMEOUT_USUAL;

	while (timeout > ACK_TIMEOUT_LEAST &&
	       (ACK_TIMEOUT_UNIT << timeout) * (uint64_t)(retries + 1) > peer_timeout / 2)
		timeout--;
	return (struct verbs_tuning){
		.retry_count = (uint8_t)retries,
		.ack_timeout = (uint8_t)read_setting(provider, "ack_timeout", 1, 31, timeout),
		.rnr_timer = (uint8_t)read_setting(provider, "min_rnr_timer", 0, 31, RNR_TIMER),
		.max_connections = (size_t)read_setting(provider, "max_connections", 2, INT_MAX,
							MAX_CONNECTIONS),
		.traffic_class = read_setting(provider, "tos", 0, UINT8_MAX, -1),
	};
}

static int find_ports(struct verbs_device *device, const char *name)
{
	struct verbs_ports *ports = &device->ports;
	int error = verbs_list_ports(device->provider, false, ports);
	size_t kept = 0;

	if (error)
		return error == -FI_ENODATA ? -FI_ENODEV : error;
	for (size_t i = 0; i < ports->count; i++) {
		if (!strcmp(ports->items[i].device, name))
			ports->items[kept++] = ports->items[i];
	}
	ports->count = kept;
	if (!kept)
		return refuse(device->provider, FI_LOG_DOMAIN, -FI_ENODEV,
			      "\"%s\" is not the name of a device with a port that is up; fi_info "
			      "lists those as domains\n",
			      name);
	device->name = ports->items->device;
	device->limits = &ports->items->limits;
	return 0;
}

static int open_context(struct verbs_device *device)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	int error;

	errno = ENODEV;
	for (size_t i = 0; list && list[i] && !device->context; i++) {
		if (!strcmp(ibv_get_device_name(list[i]), device->name))
			device->context = ibv_open_device(list[i]);
	}
	if (device->context && !fcntl(device->context->async_fd, F_SETFL, O_NONBLOCK))
		device->pd = ibv_alloc_pd(device->context);
	error = device->pd ? 0 : verbs_errno();
	if (list)
		ibv_free_device_list(list);
	if (error)
		log_warn(device->provider, FI_LOG_DOMAIN,
			 "cannot open %s: %s; check the permissions in /dev/infiniband\n",
			 device->name, fi_strerror(-error));
	return error;
}

/*
 * Before Linux 5.12, a fork can give the parent's pinned pages to the child, unless ibv_fork_init()
 * came before the first registration.
 */
static bool survives_fork(const struct verbs_device *device)
{
	if (ibv_is_fork_initialized() != IBV_FORK_DISABLED || !ibv_fork_init())
		return true;
	log_warn(device->provider, FI_LOG_DOMAIN,
		 "memory was registered before fork protection could be turned on, so fork is "
		 "unsafe and registrations are not cached; set RDMAV_FORK_SAFE=1\n");
	return false;
}

static int register_pages(void *device, void *start, size_t size, bool writable, void **mr)
{
	/* On iWARP, the local buffer of an RDMA read needs remote write access too. */
	int access = writable ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE
			      : IBV_ACCESS_REMOTE_READ;

	*mr = ibv_reg_mr(((struct verbs_device *)device)->pd, start, size, access);
	return *mr ? 0 : verbs_errno();
}

static void deregister_pages(void *mr)
{
	ibv_dereg_mr(mr);
}

static int open_cache(struct verbs_device *device)
{
	struct rcache_config config = { .provider = device->provider,
					.device = device,
					.register_pages = register_pages,
					.deregister = deregister_pages };
	/* Half of the device's regions are left to our buffers and to the program. */
	size_t limit = survives_fork(device) ? (size_t)device->limits->max_mr / 2 : 0;

	mr_cache_read_limits(&config);
	config.max_count = min_size(config.max_count, limit);
	return rcache_open(&config, &device->cache);
}

void verbs_device_close(struct verbs_device *device)
{
	rcache_close(device->cache);
	if (device->pd)
		ibv_dealloc_pd(device->pd);
	if (device->context)
		ibv_close_device(device->context);
	free(device->ports.items);
	free(device);
}

int verbs_device_open(const struct domain *domain, const char *name, struct verbs_device **result)
{
	struct verbs_device *device = calloc(1, sizeof(*device));
	int error;

	if (!device)
		return -FI_ENOMEM;
	device->provider = domain->transport_class->provider;
	device->settings = &domain->fabric->settings;
	device->tuning = read_tuning(device->provider, device->settings->peer_timeout);
	device->inline_size = VERBS_INLINE_LIMIT;
	device->region_limit = verbs_pinnable() / 2;
	error = find_ports(device, name);
	if (!error)
		error = open_context(device);
	if (!error) {
		device->node = placement_node(device->name);
		error = open_cache(device);
	}
	if (error)
		verbs_device_close(device);
	else
		*result = device;
	return error;
}

void verbs_close_domain(struct domain *domain)
{
	verbs_device_close(domain->device);
}

int verbs_open_domain(struct domain *domain)
{
	const char *name = domain->info->domain_attr->name;
	struct verbs_device *device = NULL;
	int error = verbs_device_open(domain, name ? name : "", &device);

	if (error)
		return error;
	domain->device = device;
	domain->uses_descriptors = verbs_uses_descriptors(domain);
	device->exposes = verbs_exposes_regions(domain, device);
	return 0;
}

static bool port_suits(const struct verbs_port *port, const union inet_address *address,
		       const char *fabric)
{
	const union inet_address *own = &port->interface.address;

	if (address->any.sa_family && !inet_is_wildcard(address))
		return inet_same_host(own, address);
	if (address->any.sa_family && address->any.sa_family != own->any.sa_family)
		return false;
	return !fabric || !strcmp(fabric, inet_subnet_text(&port->interface).text);
}

const struct verbs_port *verbs_device_locate(const struct verbs_device *device,
					     const struct fi_info *info, const void *name,
					     union inet_address *address)
{
	const char *fabric = info->fabric_attr ? info->fabric_attr->name : NULL;
	const void *source = name ? name : info->src_addr;
	union inet_address wanted = { 0 };

	if (source && inet_import(&wanted, source, name ? sizeof(wanted) : info->src_addrlen))
		return refuse(device->provider, FI_LOG_EP_CTRL, NULL,
			      "the endpoint's source address is neither IPv4 nor IPv6\n");
	for (size_t i = 0; i < device->ports.count; i++) {
		const struct verbs_port *port = &device->ports.items[i];

		if (port_suits(port, &wanted, fabric)) {
			*address = port->interface.address;
			inet_set_port(address, inet_port(&wanted));
			return port;
		}
	}
	return refuse(device->provider, FI_LOG_EP_CTRL, NULL,
		      "%s has no port at %s; open the endpoint on the domain of its own entry\n",
		      device->name, source ? inet_host_text(&wanted).text : fabric);
}

static void handle_event(struct verbs_device *device, const struct ibv_async_event *event)
{
	const char *consequence;

	switch (event->event_type) {
	case IBV_EVENT_DEVICE_FATAL:
		device->failed = true;
		consequence = "every connection fails; see dmesg, and open the domain again";
		break;
	case IBV_EVENT_CQ_ERR:
		((struct verbs_queue *)event->element.cq->cq_context)->broken = true;
		consequence = "an endpoint's connections fail; see dmesg";
		break;
	case IBV_EVENT_PORT_ERR:
		consequence = "a port is down, and its connections fail unless it returns soon; "
			      "check the cable and the switch";
		break;
	case IBV_EVENT_GID_CHANGE:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE:
		consequence = "connections that used an old address or partition fail; if this "
			      "host's have changed, open the domain again";
		break;
	case IBV_EVENT_QP_ACCESS_ERR:
		consequence = "a peer has used a wrong key or address";
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_SRQ_ERR:
		consequence = "a connection fails";
		break;
	default:
		return;
	}
	log_warn(device->provider, FI_LOG_DOMAIN, "%s reports \"%s\": %s\n", device->name,
		 ibv_event_type_str(event->event_type), consequence);
}

void verbs_device_read_events(struct verbs_device *device)
{
	struct ibv_async_event event;

	/* The event's object cannot vanish: destroying it waits for our acknowledgement. */
	while (!ibv_get_async_event(device->context, &event)) {
		handle_event(device, &event);
		ibv_ack_async_event(&event);
	}
	if (errno == EIO)
		device->failed = true;
}

bool verbs_make_room(struct verbs_device *device)
{
	return errno == ENOMEM && rcache_trim(device->cache);
}

struct ibv_mr *verbs_register(struct verbs_device *device, void *memory, size_t size, int access)
{
	struct ibv_mr *mr = ibv_reg_mr(device->pd, memory, size, access);

	return mr || !verbs_make_room(device) ? mr : ibv_reg_mr(device->pd, memory, size, access);
}

static size_t memlock_limit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY
		       ? SIZE_MAX
		       : (size_t)limit.rlim_cur;
}

size_t verbs_pinnable(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = { 0 };
	struct stat users;

	if (stat("/proc/self/ns/user", &users) || users.st_ino == FIRST_USER_NAMESPACE)
		syscall(SYS_capget, &header, held);
	return held->effective & CAP_TO_MASK(CAP_IPC_LOCK) ? SIZE_MAX : memlock_limit();
}

int verbs_refuse_resource(const struct verbs_device *device, const char *what, size_t size,
			  int error)
{
	size_t limit = memlock_limit();
	char cure[160] = "";

	if ((error == -ENOMEM || error == -EPERM) && limit != SIZE_MAX)
		snprintf(cure, sizeof(cure),
			 "; the memlock limit is %zu KiB: raise it with \"ulimit -l unlimited\", "
			 "in limits.conf, or in the batch system",
			 limit / 1024);
	return refuse(device->provider, FI_LOG_MR, error, "%s refuses %s of size %zu: %s%s\n",
		      device->name, what, size, fi_strerror(-error), cure);
}

int verbs_refuse_memory(const struct verbs_device *device, const char *what, size_t size, int error)
{
	/* libibverbs' fork protection assumes small pages unless RDMAV_HUGEPAGES_SAFE is set. */
	if (error != -EINVAL || ibv_is_fork_initialized() != IBV_FORK_ENABLED)
		return verbs_refuse_resource(device, what, size, error);
	return refuse(device->provider, FI_LOG_MR, error,
		      "%s refuses %s of size %zu: %s; for memory in huge pages, set "
		      "RDMAV_HUGEPAGES_SAFE=1\n",
		      device->name, what, size, fi_strerror(-error));
}

int verbs_block_add(struct verbs_device *device, size_t size, struct verbs_block **blocks)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct verbs_block *block = memory == MAP_FAILED ? NULL : malloc(sizeof(*block));
	/* On iWARP, the local buffer of an RDMA read needs remote write access too. */
	int access =
		IBV_ACCESS_LOCAL_WRITE | (device->ports.items->iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);
	struct ibv_mr *mr = NULL;
	int error;

	if (block) {
		/* A fork would otherwise copy every pinned page at once. */
		madvise(memory, size, MADV_DONTFORK);
		placement_prefer(memory, size, device->node);
		mr = verbs_register(device, memory, size, access);
	}
	if (mr) {
		*block = (struct verbs_block){ *blocks, mr, memory, size };
		*blocks = block;
		return 0;
	}
	error = verbs_errno();
	free(block);
	if (memory != MAP_FAILED)
		munmap(memory, size);
	if (*blocks && atomic_exchange(&device->warned_of_memlock, true))
		return error;
	return verbs_refuse_resource(device, "buffers", size, error);
}

void verbs_blocks_free(struct verbs_block *blocks)
{
	while (blocks) {
		struct verbs_block *next = blocks->next;

		ibv_dereg_mr(blocks->mr);
		munmap(blocks->memory, blocks->size);
		free(blocks);
		blocks = next;
	}
}
