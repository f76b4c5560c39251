/* A link's address and listening socket, and opening channels in both directions. */
#include <errno.h>
#include <stdlib.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "inet/discovery.h"
#include "inet/socket.h"
#include "tcp/channel.h"
#include "tcp/tcp.h"

#define ACCEPTS_PER_TURN 64
#define ACCEPT_PAUSE (50 * MILLISECOND)

struct tcp_link {
	struct link base;
	struct fi_provider *provider;
	const struct settings *settings;
	struct tcp_poller *poller; /* NULL until it has started */
	union inet_address bound;  /* where it is bound, which may be a wildcard */
	struct watch listener;	   /* its descriptor is -1 if the link does not listen */
	struct timer pause;
	bool starved; /* accept() has failed, and that has been logged */
};

static struct tcp_link *tcp_link(struct link *link)
{
	return container_of(link, struct tcp_link, base);
}

static bool listens(const struct tcp_link *link)
{
	return link->listener.fd >= 0;
}

static void set_name(struct tcp_link *link, const union inet_address *name)
{
	link->base.name_size = inet_size(name);
	memcpy(link->base.name, name, link->base.name_size);
}

/* Closes the socket if it fails. */
static int add_channel(struct tcp_link *link, int fd, enum tcp_phase phase,
		       const union inet_address *remote, struct tcp_channel **result)
{
	struct tcp_channel *channel = tcp_channel_new(&link->base, fd, phase, remote);
	int error = channel ? tcp_channel_attach(channel, link->poller) : -FI_ENOMEM;

	if (error) {
		descriptor_close(fd);
		free(channel);
		return error;
	}
	*result = channel;
	return 0;
}

static int accept_one(struct tcp_link *link)
{
	union inet_address remote = { 0 };
	socklen_t size = sizeof(remote);
	struct tcp_channel *channel;
	int fd = descriptor_adopt(
		accept4(link->listener.fd, &remote.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC));
	int error = fd < 0 ? fd : add_channel(link, fd, TCP_PHASE_OPEN, &remote, &channel);

	if (fd != -EAGAIN)
		link_note_descriptor(&link->base, fd);
	if (!error)
		link_channel_accepted(&channel->base);
	return error;
}

/* Connections wait in the kernel meanwhile, so a brief lack of descriptors loses none. */
static void pause_accepting(struct tcp_link *link, int error)
{
	if (!link->starved)
		log_warn(link->provider, FI_LOG_EP_CTRL,
			 "cannot accept connections at %s for now: %s%s\n",
			 inet_text(&link->bound).text, fi_strerror(-error),
			 error == -EMFILE
				 ? "; each busy peer takes a descriptor, so raise ulimit -n"
				 : "");
	link->starved = true;
	worker_watch(link->base.worker, &link->listener, 0);
	timer_start(link->base.worker, &link->pause, ACCEPT_PAUSE);
}

static void resume_accepting(struct timer *timer)
{
	struct tcp_link *link = container_of(timer, struct tcp_link, pause);
	int error = worker_watch(link->base.worker, &link->listener, EPOLLIN);

	if (error)
		pause_accepting(link, error);
}

static void listener_ready(struct watch *watch, uint32_t events)
{
	struct tcp_link *link = container_of(watch, struct tcp_link, listener);

	for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
		int error = accept_one(link);

		if (error == -EAGAIN) {
			link->starved = false;
			return;
		}
		if (error && error != -EINTR && error != -ECONNABORTED) {
			pause_accepting(link, error);
			return;
		}
	}
}

static int start(struct link *base)
{
	struct tcp_link *link = tcp_link(base);

	link->poller = tcp_poller_hold(base->worker, link->settings);
	if (!link->poller)
		return -FI_ENOMEM;
	return listens(link) ? worker_watch(base->worker, &link->listener, EPOLLIN) : 0;
}

static int connect_channel(struct link *base, const void *address, struct channel **result)
{
	struct tcp_link *link = tcp_link(base);
	struct tcp_channel *channel;
	union inet_address remote, source = link->bound;
	int fd, error = inet_import(&remote, address, sizeof(remote));

	if (error)
		return error;
	/* The scope in a peer's name is the number of an interface on the peer's host. */
	if (inet_is_v6(&remote) && inet_is_link_local(&remote) && inet_is_v6(&link->bound) &&
	    link->bound.v6.sin6_scope_id)
		remote.v6.sin6_scope_id = link->bound.v6.sin6_scope_id;
	if (listens(link))
		inet_set_port(&source, 0);
	fd = tcp_start_connect(source, &remote);
	link_note_descriptor(base, fd);
	if (fd < 0)
		return fd;
	error = add_channel(link, fd, TCP_PHASE_CONNECTING, &remote, &channel);
	if (error)
		return error;
	if (listens(link))
		tcp_limit_connecting(channel);
	else
		set_name(link, &channel->local);
	*result = &channel->base;
	return 0;
}

static void release(struct channel *channel)
{
	tcp_channel_detach(tcp_channel(channel));
}

static int adopt(struct link *base, struct channel *adopted)
{
	struct tcp_link *link = tcp_link(base);
	struct tcp_channel *channel = tcp_channel(adopted);
	int error = tcp_channel_attach(channel, link->poller);

	if (error)
		return error;
	adopted->link = base;
	if (!listens(link))
		set_name(link, &channel->local);
	return 0;
}

static void close_link(struct link *base)
{
	struct tcp_link *link = tcp_link(base);

	if (link->poller)
		worker_watch(base->worker, &link->listener, 0);
	timer_stop(&link->pause);
	descriptor_close(link->listener.fd);
	tcp_poller_release(link->poller);
	free(link);
}

static const struct link_ops link_ops = {
	.start = start,
	.connect = connect_channel,
	.close = close_link,
	.release = release,
	.adopt = adopt,
};

void tcp_define_parameters(struct fi_provider *provider)
{
	inet_define_parameters(provider);
}

int tcp_open_link(const struct link_config *config, struct link **result)
{
	union inet_address bound, name;
	struct tcp_link *link;
	int fd = -1;
	int error = inet_place(config->provider, config->info, config->name, &bound, &name);

	if (error)
		return error;
	if (config->listen) {
		fd = inet_bind(config->provider, SOCK_STREAM, &bound);
		if (fd < 0)
			return fd;
		inet_set_port(&name, inet_port(&bound));
	}
	link = calloc(1, sizeof(*link));
	if (!link) {
		descriptor_close(fd);
		return -FI_ENOMEM;
	}
	link->base.ops = &link_ops;
	link->base.kind = "tcp";
	link->provider = config->provider;
	link->settings = config->settings;
	link->bound = bound;
	link->listener.fd = fd;
	link->listener.ready = listener_ready;
	timer_init(&link->pause, resume_accepting);
	set_name(link, &name);
	*result = &link->base;
	return 0;
}
