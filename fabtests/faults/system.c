/* Namespaces, the private network and resource counts, for the fault tests. */
#include "system.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define NEW_FILTER                                                                                 \
	"flush ruleset; add table inet f; add chain inet f i { type filter hook input priority "   \
	"0; }; "

/* The sanitizers' runtimes define this, and replace the allocator that mallinfo2() knows. */
__attribute__((weak)) size_t __sanitizer_get_current_allocated_bytes(void);

bool runs_over_ip(void)
{
	return provider_is("tcp") || provider_is("udp") || provider_is("lnx");
}

bool sees_hang_ups(void)
{
	return provider_is("shm") || provider_is("tcp") || provider_is("lnx") ||
	       provider_is("verbs");
}

void shorten_silence(void)
{
	if (!sees_hang_ups())
		set_number("FI_WEFT_PEER_TIMEOUT_MS", scaled(DEATH_MS / 2));
}

void shorten_timeouts(void)
{
	set_number("FI_WEFT_CONNECT_TIMEOUT_MS", scaled(300));
	shorten_silence();
}

int send_outcome(struct node *node, struct transfer transfer)
{
	struct operation *send;
	ssize_t status;

	transfer.flags |= FI_DELIVERY_COMPLETE;
	send = prepare(node, FI_SEND, transfer);
	AWAIT((status = try_post(send)) != -FI_EAGAIN);
	return status ? (int)-status : outcome(send);
}

struct operation *post_unanswered(struct node *node)
{
	if (on_bare_queue_pair())
		return RECV(node, .len = 8);
	return SEND(node, .len = 8, .tag = 2, .flags = FI_MATCH_COMPLETE);
}

void expect_peer_gone(struct operation *operation)
{
	int error = outcome(operation);

	if (error != FI_ECANCELED || !on_bare_queue_pair())
		PEER_ERROR(error);
}

struct name vacant_name(void)
{
	struct node *node = NODE(0);
	struct name name = node->name;

	if (provider_is("opx"))
		skip("the device assigns addresses");
	close_node(node);
	return name;
}

void write_file(const char *path, const char *format, ...)
{
	FILE *file = fopen(path, "we");
	va_list arguments;

	if (!file)
		skip("cannot open %s: %s", path, strerror(errno));
	va_start(arguments, format);
	vfprintf(file, format, arguments);
	va_end(arguments);
	if (fclose(file))
		skip("cannot write %s: %s", path, strerror(errno));
}

void enter_namespaces(int flags)
{
	unsigned user = getuid(), group = getgid();

	if (!unshare(flags))
		return;
	if (unshare(CLONE_NEWUSER | flags))
		skip("cannot make namespaces: %s", strerror(errno));
	write_file("/proc/self/setgroups", "deny");
	write_file("/proc/self/uid_map", "0 %u 1", user);
	write_file("/proc/self/gid_map", "0 %u 1", group);
}

void ip(const char *format, ...)
{
	char line[200], text[sizeof(line)], *words[24] = { "ip" }, *rest = line;
	size_t count = 1;
	va_list arguments;
	int status;
	pid_t pid;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	memcpy(text, line, sizeof(text));
	while (rest && count + 1 < COUNT(words))
		words[count++] = strsep(&rest, " ");
	if (posix_spawnp(&pid, "ip", NULL, NULL, words, environ))
		skip("the ip command is missing; install iproute2");
	EQUAL(waitpid(pid, &status, 0), pid);
	if (status)
		skip("this kernel refuses: ip %s", text);
}

void nft(const char *commands)
{
	char *words[] = { "nft", (char *)commands, NULL };
	int status;
	pid_t pid;

	if (posix_spawnp(&pid, "nft", NULL, NULL, words, environ))
		skip("the nft command is missing; install nftables");
	EQUAL(waitpid(pid, &status, 0), pid);
	if (status)
		skip("this kernel refuses: nft %s", commands);
}

struct name name_at(const struct node *node, const char *host)
{
	struct name name = node->name;
	struct sockaddr_in *v4 = (void *)name.bytes;
	struct sockaddr_in6 *v6 = (void *)name.bytes;

	EQUAL(inet_pton(v4->sin_family, host,
			v4->sin_family == AF_INET ? (void *)&v4->sin_addr : &v6->sin6_addr),
	      1);
	return name;
}

void filter(const char *rule)
{
	char commands[300];

	snprintf(commands, sizeof(commands), NEW_FILTER "add rule inet f i %s", rule);
	nft(commands);
}

static int hub, host_namespaces[MAX_HOSTS];

static int current_network(void)
{
	int fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);

	CHECK(fd >= 0);
	return fd;
}

static int new_network(void)
{
	enter_namespaces(CLONE_NEWNET);
	return current_network();
}

static bool port_is_running(int host)
{
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	struct ifreq request = { 0 };

	snprintf(request.ifr_name, sizeof(request.ifr_name), "port%d", host);
	OK(ioctl(fd, SIOCGIFFLAGS, &request));
	OK(close(fd));
	return request.ifr_flags & IFF_RUNNING;
}

void make_hosts(int count)
{
	hub = new_network();
	ip("link add hub up type bridge");
	for (int host = 0; host < count; host++) {
		host_namespaces[host] = new_network();
		ip("link add eth0 type veth peer name port%d netns /proc/%d/fd/%d", host,
		   (int)getpid(), hub);
		ip("address add 10.79.0.%d/24 dev eth0", host + 1);
		ip("link set eth0 up");
		ip("link set lo up");
		OK(setns(hub, CLONE_NEWNET));
		ip("link set port%d master hub up", host);
	}
	/* Until then the bridge drops ARP's request, which is repeated only after a second. */
	for (int host = 0; host < count; host++)
		AWAIT(port_is_running(host));
}

static void use_address(const char *address)
{
	struct fi_info *hints, *info;

	config.node = address;
	config.domain = NULL;
	OK(setenv("FI_TCP_IFACE", "eth0", 1) || setenv("FI_UDP_IFACE", "eth0", 1));
	/* The kernel marks an interface as running a little after it is up. */
	hints = make_hints(&(struct options){ 0 });
	AWAIT(!query(API_VERSION, hints, &info));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

void enter_host(int host)
{
	static char address[24];

	OK(setns(host_namespaces[host], CLONE_NEWNET));
	snprintf(address, sizeof(address), "10.79.0.%d", host + 1);
	use_address(address);
}

void enter_private_network(int router, const char *subnet)
{
	static char address[24];
	int inner;

	OK(setns(host_namespaces[router], CLONE_NEWNET));
	write_file("/proc/sys/net/ipv4/ip_forward", "1");
	nft("add table ip n; add chain ip n p { type nat hook postrouting priority srcnat; }; "
	    "add rule ip n p oifname eth0 masquerade");
	inner = new_network();
	ip("link add eth0 type veth peer name in%s netns /proc/%d/fd/%d", subnet, (int)getpid(),
	   host_namespaces[router]);
	ip("address add %s.2/24 dev eth0", subnet);
	ip("link set eth0 up");
	ip("link set lo up");
	OK(setns(host_namespaces[router], CLONE_NEWNET));
	ip("address add %s.1/24 dev in%s", subnet, subnet);
	ip("link set in%s up", subnet);
	OK(setns(inner, CLONE_NEWNET));
	close(inner);
	ip("route add default via %s.1", subnet);
	snprintf(address, sizeof(address), "%s.2", subnet);
	use_address(address);
}

/* Returns the network that this process has left, for come_back(). */
static int visit(int network)
{
	int home = current_network();

	OK(setns(network, CLONE_NEWNET));
	return home;
}

static void come_back(int home)
{
	OK(setns(home, CLONE_NEWNET));
	close(home);
}

void cut_host(int host, bool cut)
{
	int home = visit(hub);

	ip("link set port%d %s", host, cut ? "nomaster" : "master hub");
	come_back(home);
}

void deafen_host(int host, int ms)
{
	int home = visit(host_namespaces[host]);
	char commands[300];

	snprintf(commands, sizeof(commands),
		 NEW_FILTER "add set inet f deaf { type nf_proto; flags timeout; }; "
			    "add element inet f deaf { ipv4 timeout %dms }; "
			    "add rule inet f i iif eth0 meta nfproto @deaf drop",
		 ms);
	nft(commands);
	come_back(home);
}

void refuse_datagrams(int host, int count)
{
	int home = visit(host_namespaces[host]);
	char rule[100];

	snprintf(rule, sizeof(rule), "meta l4proto udp limit rate 1/hour burst %d packets reject",
		 count);
	filter(rule);
	come_back(home);
}

/* Connecting a TCP socket to AF_UNSPEC aborts its connection, and leaves the descriptor open. */
int reset_connections(void)
{
	DIR *descriptors = opendir("/proc/self/fd");
	int count = 0;

	CHECK(descriptors);
	for (const struct dirent *entry; (entry = readdir(descriptors));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);
		struct tcp_info info;
		socklen_t size = sizeof(info);

		/* ThreadSanitizer would take connect() for a race with the standby thread's reads.
		 */
		if (fd > STDERR_FILENO && !getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) &&
		    info.tcpi_state == TCP_ESTABLISHED)
			count += !syscall(SYS_connect, fd,
					  &(struct sockaddr){ .sa_family = AF_UNSPEC },
					  sizeof(struct sockaddr));
	}
	closedir(descriptors);
	return count;
}

void need_hosts(int count)
{
	if (!runs_over_ip())
		skip("the provider does not run between network namespaces");
	make_hosts(count);
}

void need_tcp(void)
{
	if (!provider_is("tcp") && !provider_is("lnx"))
		skip("the provider has no TCP connections");
	OK(setenv("FI_LNX_PROV_LINKS", "tcp", 1));
}

void need_two_rails(void)
{
	struct fi_info *hints, *info;

	if (!provider_is("lnx"))
		skip("only lnx has rails");
	make_hosts(1);
	enter_host(0);
	ip("link add eth1 up type veth peer name far");
	ip("address add 10.80.0.1/24 dev eth1");
	ip("link set far up");
	OK(setenv("FI_LNX_PROV_LINKS", "tcp:eth0,eth1", 1));
	hints = make_hints(&(struct options){ 0 });
	AWAIT(!query(API_VERSION, hints, &info));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

void stop_child(const struct process *child)
{
	int status;

	OK(kill(child->pid, SIGSTOP));
	EQUAL(waitpid(child->pid, &status, WUNTRACED), child->pid);
	CHECK(WIFSTOPPED(status));
}

bool sanitized(void)
{
	return __sanitizer_get_current_allocated_bytes != NULL;
}

size_t count_entries(const char *directory)
{
	DIR *stream = opendir(directory);
	size_t count = 0;

	CHECK(stream);
	while (readdir(stream))
		count++;
	closedir(stream);
	return count - 2;
}

size_t count_descriptors(void)
{
	return count_entries("/proc/self/fd");
}

/* Shared ones only: the allocator's come and go as it likes. */
size_t count_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[4400];
	size_t count = 0;

	CHECK(maps);
	/* The model of opx's adapter maps an inbox for each context that it has sent to, and the
	 * double of CUDA's driver maps each allocation. */
	while (fgets(line, sizeof(line), maps))
		count += strchr(line, ' ')[4] == 's' && !strstr(line, "/inbox-") &&
			 !strstr(line, "cuda double");
	fclose(maps);
	return count;
}

size_t heap_in_use(void)
{
	struct mallinfo2 usage = mallinfo2();

	return sanitized() ? __sanitizer_get_current_allocated_bytes()
			   : (size_t)usage.uordblks + (size_t)usage.hblkhd;
}

size_t status_bytes(const char *field)
{
	FILE *status = fopen("/proc/self/status", "re");
	char line[256];
	size_t kibibytes = 0;

	CHECK(status);
	while (fgets(line, sizeof(line), status))
		if (!strncmp(line, field, strlen(field)))
			kibibytes = strtoul(line + strlen(field), NULL, 10);
	fclose(status);
	CHECK(kibibytes);
	return kibibytes * KIB;
}
