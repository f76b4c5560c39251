/*
 * What the fault tests need beyond the suite's fixture: namespaces, a private network of hosts, and
 * a process's own resource counts. Where the machine does not allow something, the case is skipped.
 */
#ifndef FAULTS_SYSTEM_H
#define FAULTS_SYSTEM_H

#include "../suite/fixture.h"

/* How soon the death of a process on the same host must show. */
#define DEATH_MS 2000

/* Checks that an operation failed in one of the ways that mean "the peer is gone". */
#define PEER_ERROR(error)                                                                          \
	AMONG(-(error), -FI_ECONNRESET, -FI_ECONNREFUSED, -FI_ETIMEDOUT, -FI_EHOSTUNREACH)

/* Whether the provider runs over the kernel's IP, and so between network namespaces. */
bool runs_over_ip(void);
/* Whether the kernel tells of a peer's death. Where it does not, only silence does. */
bool sees_hang_ups(void);
/* Shortens the limits that would otherwise make a dead or absent peer take long to show. */
void shorten_timeouts(void);
/* Only that for a dead one. With many connections, a loaded machine would overrun the other. */
void shorten_silence(void);
/* Posts a send that waits for its delivery. Returns its error, from the call or the completion. */
int send_outcome(struct node *node, struct transfer transfer);
/* Posts an operation that stays pending for as long as the peer lives and ignores it. */
struct operation *post_unanswered(struct node *node);
/* Waits for an operation to fail because its peer is gone. A bare queue pair may cancel it. */
void expect_peer_gone(struct operation *operation);
/* The name of an endpoint that existed and is closed. The next one opened may take it by chance. */
struct name vacant_name(void);

/* For the files of /proc that belong to a namespace that the case has made. */
__attribute__((format(printf, 2, 3))) void write_file(const char *path, const char *format, ...);

/* unshare(), by way of a user namespace if that is what it takes. */
void enter_namespaces(int flags);

/* Runs the ip command with these words. */
__attribute__((format(printf, 1, 2))) void ip(const char *format, ...);

/* Moves this process to a network of its own, with a bridge to that many hosts. */
#define MAX_HOSTS 8
void make_hosts(int count);
/* Moves this process to a host, and has its nodes use that host's address. */
void enter_host(int host);
/*
 * The same for a new host at SUBNET.2, such as "172.17.0", whose router is one of the others and
 * hides it behind its own address.
 */
void enter_private_network(int router, const char *subnet);
/* Runs the nft command. Only after make_hosts(), which leaves the machine's own network. */
void nft(const char *commands);
/* A node's name, with another host in it. */
struct name name_at(const struct node *node, const char *host);
/* A host that is cut off keeps its carrier, so that nothing but silence tells anyone. */
void cut_host(int host, bool cut);
/* Drops what comes to a host. The kernel ends that on time, however slow the machine is. */
void deafen_host(int host, int ms);
/* Has a host answer its next few datagrams with ICMP's "port unreachable". */
void refuse_datagrams(int host, int count);
/* Resets every TCP connection of this process, and returns how many there were. */
int reset_connections(void);

/* Replaces the current host's rule for incoming packets. */
void filter(const char *rule);

/* Each skips the case on a provider that it does not apply to. This one is make_hosts(). */
void need_hosts(int count);
/* Has even neighbours use TCP. */
void need_tcp(void);
/* Moves this process to a host where lnx stripes over two interfaces, even to neighbours. */
void need_two_rails(void);

/* Sends SIGSTOP, and returns when the child has stopped. */
void stop_child(const struct process *child);

/* If set, runs at the start of each process_vm_writev of this process. */
extern void (*before_cross_write)(void);

bool sanitized(void);
size_t count_entries(const char *directory);
size_t count_descriptors(void);
size_t count_mappings(void);
size_t heap_in_use(void);
/* A field of /proc/self/status, such as "VmRSS:", in bytes. */
size_t status_bytes(const char *field);

#endif
