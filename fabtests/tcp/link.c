/* The TCP link against its contract, with itself or a plain socket as the peer. */
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/hash.h"
#include "engine.h"
#include "inet/socket.h"

#define LOOPBACK "127.0.0.1"
#define SHORT_TIMEOUT (2 * SECOND)

static const union inet_address *name_of(const struct link *link)
{
	return (const union inet_address *)link->name;
}

static int socket_of(const struct end *end)
{
	return tcp_channel(end->channel)->watch.fd;
}

/* A blocking socket whose far end, once accepted, is world.accepted. */
static int plain_client(const struct link *link)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	assert_int_equal(connect(fd, &name_of(link)->any, link->name_size), 0);
	world.accepted = NULL;
	return fd;
}

static bool readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, milliseconds) == 1;
}

/* Makes passes for a time, sleeping as a blocked wait would, and returns how many it made. */
static int sleep_through(uint64_t duration, const struct end *until_down)
{
	uint64_t end = clock_now() + duration;
	int passes = 0;

	assert_int_equal(worker_add_sleeper(world.worker), 0);
	for (; clock_now() < end && !(until_down && until_down->error); passes++) {
		worker_leave(world.worker);
		readable(world.worker->epoll_fd, 50);
		world_pass();
	}
	worker_remove_sleeper(world.worker);
	return passes;
}

static void exchange(struct end *near, struct end *far, size_t largest, uint64_t count)
{
	near->largest = largest;
	far->largest = largest;
	end_send(near, count);
	end_send(far, count);
	world_until(near->received == far->goal && far->received == near->goal &&
		    near->returned == near->lent && far->returned == far->lent);
	/* An idle channel keeps no more than its last reports. */
	world_until(tcp_channel(near->channel)->output.confirmed >=
		    tcp_channel(near->channel)->completed);
}

static void frames_cross_in_order(void **state)
{
	struct end *near = world_pair(LOOPBACK);

	exchange(near, world.accepted, 100, 20000);
	exchange(near, world.accepted, near->channel->frame_size, 3000);
}

static void frames_cross_small_socket_buffers(void **state)
{
	struct end *near = world_pair(LOOPBACK);

	inet_set_option(socket_of(near), SOL_SOCKET, SO_SNDBUF, 70000);
	inet_set_option(socket_of(world.accepted), SOL_SOCKET, SO_SNDBUF, 70000);
	exchange(near, world.accepted, 5000, 20000);
	exchange(near, world.accepted, near->channel->frame_size, 1000);
}

static void frames_cross_ipv6(void **state)
{
	struct sockaddr_in6 loopback = { .sin6_family = AF_INET6, .sin6_addr = in6addr_loopback };
	int fd = socket(AF_INET6, SOCK_DGRAM, 0);
	int missing = bind(fd, (struct sockaddr *)&loopback, sizeof(loopback));
	struct end *near;

	close(fd);
	if (missing) {
		print_message("this host has no IPv6\n");
		skip();
	}
	near = world_pair("::1");
	exchange(near, world.accepted, 100000, 100);
}

static void input_may_be_cut_anywhere(void **state)
{
	int fd = plain_client(world_link(LOOPBACK, true));
	struct end writer = { .largest = 100 };
	char stream[16384];
	size_t size = 0;

	inet_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	world_until(world.accepted);
	while (writer.sent < 60)
		size += end_encode(&writer, stream + size);
	for (size_t done = 0, step = 0; done < size; done += step) {
		step = min_size(step % 31 + 1, size - done);
		assert_int_equal(write(fd, stream + done, step), step);
		assert_true(readable(socket_of(world.accepted), 10000));
		world_until(!readable(socket_of(world.accepted), 0));
	}
	assert_int_equal(world.accepted->received, 60);
	close(fd);
}

static void expect_frames(int fd, size_t count)
{
	struct tcp_header headers[8];

	if (count)
		assert_true(readable(fd, 10000));
	assert_int_equal(recv(fd, headers, sizeof(headers), MSG_DONTWAIT),
			 count ? (ssize_t)(count * sizeof(*headers)) : -1);
}

static void only_the_rest_of_a_burst_waits(void **state)
{
	static const struct {
		bool pass_first;
		uint64_t hints;
		size_t arriving;
	} steps[] = {
		{ true, FRAME_MAY_WAIT, 1 },
		{ false, FRAME_MAY_WAIT, 0 },
		{ false, FRAME_MAY_WAIT, 0 },
		{ false, 0, 3 },
		{ true, FRAME_MAY_WAIT | FRAME_CONTINUES, 0 },
		{ false, FRAME_MAY_WAIT, 2 },
		{ false, FRAME_MAY_WAIT, 0 },
	};
	int fd = plain_client(world_link(LOOPBACK, true));
	struct channel *channel;

	world_until(world.accepted);
	channel = world.accepted->channel;
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		if (steps[i].pass_first)
			world_pass();
		assert_int_equal(channel->ops->send(channel, steps[i].hints, 0, 0, NULL, 0), 0);
		expect_frames(fd, steps[i].arriving);
	}
	assert_false(channel->ops->drained(channel));
	world_pass();
	expect_frames(fd, 1);
	close(fd);
}

static void post_frame(struct end *end, size_t index, uint64_t hints, size_t length)
{
	static char payload[512 * 1024];
	struct transfer *frame = &end->transfers[index];

	*frame = (struct transfer){ .control = frame_with_length(hints, length),
				    .iov = { host_buffer(payload, length) },
				    .count = 1 };
	assert_true(end->channel->ops->post(end->channel, frame) >= 0);
}

static void the_frames_of_a_long_message_leave_together(void **state)
{
	int fd = plain_client(world_link(LOOPBACK, true));

	world_until(world.accepted);
	for (size_t i = 0; i < 4; i++) {
		assert_false(readable(fd, 0));
		post_frame(world.accepted, i, FRAME_MAY_WAIT | FRAME_CONTINUES, 512 * 1024UL);
	}
	/* That is as much as is held, though more is to come. */
	assert_true(readable(fd, 10000));
	close(fd);
}

static void send_empty(int fd, size_t arriving)
{
	struct channel *channel = world.accepted->channel;

	assert_int_equal(channel->ops->send(channel, FRAME_MAY_WAIT, 0, 0, NULL, 0), 0);
	expect_frames(fd, arriving);
}

static uint64_t time_shown;

static uint64_t stopped_clock(void)
{
	return time_shown;
}

static int client_with_the_clock_stopped(void)
{
	int fd = plain_client(world_link(LOOPBACK, true));

	world_until(world.accepted);
	time_shown = clock_now();
	world.worker->clock = stopped_clock;
	return fd;
}

static void a_pause_ends_a_burst(void **state)
{
	int fd = client_with_the_clock_stopped();
	struct channel *channel = world.accepted->channel;

	post_frame(world.accepted, 0, FRAME_MAY_WAIT, 0);
	for (size_t with_header = 0; with_header < 2; with_header++) {
		post_frame(world.accepted, 1 + 2 * with_header, FRAME_MAY_WAIT, 0);
		assert_true(tcp_has_output(tcp_channel(channel)));
		time_shown += MILLISECOND;
		if (with_header)
			assert_int_equal(channel->ops->send(channel,
							    FRAME_MAY_WAIT | FRAME_CONTINUES, 0, 0,
							    NULL, 0),
					 0);
		post_frame(world.accepted, 2 + 2 * with_header, FRAME_MAY_WAIT, 0);
		assert_false(tcp_has_output(tcp_channel(channel)));
	}
	close(fd);
}

static void after_large_messages_only_a_long_burst_waits(void **state)
{
	const size_t length = 64 * 1024UL;
	int fd = client_with_the_clock_stopped();
	static char input[65 * 1024];

	for (size_t i = 0; i < 4; i++) {
		size_t size = sizeof(struct tcp_header) + length;

		post_frame(world.accepted, i, FRAME_WANTS_ACK, length);
		assert_int_equal(recv(fd, input, size, MSG_WAITALL), size);
	}
	for (size_t i = 4; i < 8; i++)
		send_empty(fd, 1);
	send_empty(fd, 0);
	/* The engine's own pass sends what waits, and the burst goes on. */
	world.worker->own_passes++;
	world_pass();
	expect_frames(fd, 1);
	for (size_t i = 0; i < 4; i++) {
		assert_false(readable(fd, 0));
		post_frame(world.accepted, 4 + i, FRAME_MAY_WAIT, 4 * length);
	}
	assert_true(readable(fd, 10000));
	close(fd);
}

static bool option_is_on(int fd, int name)
{
	int value = 0;
	socklen_t size = sizeof(value);

	assert_int_equal(getsockopt(fd, IPPROTO_TCP, name, &value, &size), 0);
	return value;
}

/* The peer here only reads, so it is TCP alone that lets each frame go. */
static void a_long_burst_of_injects_is_left_to_the_kernel(void **state)
{
	int fd = plain_client(world_link(LOOPBACK, true));
	struct channel *channel;

	world_until(world.accepted);
	channel = world.accepted->channel;
	for (int i = 0; i < 3 * 20; i++) {
		struct tcp_header header;
		bool long_burst = i % 20 >= 15;

		if (i % 20 == 0) {
			world_pass();
			assert_true(option_is_on(socket_of(world.accepted), TCP_NODELAY));
		}
		assert_int_equal(channel->ops->send(channel, 0, 0, 0, NULL, 0), 0);
		assert_int_equal(option_is_on(socket_of(world.accepted), TCP_NODELAY), !long_burst);
		assert_true(readable(fd, 10000));
		assert_int_equal(recv(fd, &header, sizeof(header), 0), sizeof(header));
		assert_int_equal(le64toh(header.control), long_burst ? TCP_WANTS_QUICK_ACK : 0);
	}
	close(fd);
}

static void inject_empty(int count)
{
	struct channel *channel = world.accepted->channel;

	while (count--)
		assert_int_equal(channel->ops->send(channel, 0, 0, 0, NULL, 0), 0);
}

/* Returns whether the kernel held all but the first. Any ACK or timer may have it send them. */
static bool gathers_injects(int fd, bool ends_by_flush)
{
	struct channel *channel = world.accepted->channel;
	struct tcp_header headers[5];
	int unsent;

	inject_empty(ARRAY_SIZE(headers));
	assert_int_equal(ioctl(socket_of(world.accepted), SIOCOUTQNSD, &unsent), 0);
	assert_true(tcp_channel(channel)->kernel_holds);
	assert_false(tcp_has_output(tcp_channel(channel)));
	if (ends_by_flush)
		channel->ops->flush(channel);
	else
		world_pass();
	assert_false(tcp_channel(channel)->kernel_holds);
	assert_int_equal(recv(fd, headers, sizeof(headers), MSG_WAITALL), sizeof(headers));
	world_pass();
	return (size_t)unsent == sizeof(headers) - sizeof(*headers);
}

static void a_stream_of_injects_is_gathered_in_the_kernel(void **state)
{
	int fd = client_with_the_clock_stopped();
	struct tcp_header headers[INJECT_BURST_FEW + 1];
	int gathered = 0;

	world.worker->standby.duty = STANDBY_ASIDE;
	for (int burst = 0; burst < INJECT_STREAK_TO_HOLD_MORE; burst++) {
		inject_empty(ARRAY_SIZE(headers));
		world_pass();
		assert_int_equal(recv(fd, headers, sizeof(headers), MSG_WAITALL), sizeof(headers));
	}
	for (int round = 0; round < 50; round++)
		gathered += gathers_injects(fd, round % 2);
	assert_true(gathered);
	close(fd);
}

static void a_frame_that_asks_is_acknowledged_at_once(void **state)
{
	int fd = plain_client(world_link(LOOPBACK, true));

	world_until(world.accepted);
	for (uint64_t number = 0; number < 3; number++) {
		struct tcp_header header = { htole64(TCP_WANTS_QUICK_ACK), htole64(number), 0 };

		inet_set_option(socket_of(world.accepted), IPPROTO_TCP, TCP_QUICKACK, 0);
		assert_int_equal(write(fd, &header, sizeof(header)), sizeof(header));
		world_until(world.accepted->received > number);
		assert_true(option_is_on(socket_of(world.accepted), TCP_QUICKACK));
	}
	close(fd);
}

static void busy_channels_starve_no_other(void **state)
{
	struct link *link = world_link(LOOPBACK, true);
	struct end *near[5], *far[5];

	for (size_t i = 0; i < ARRAY_SIZE(near); i++) {
		world.accepted = NULL;
		near[i] = world_connect(link, link->name);
		world_until(world.accepted);
		far[i] = world.accepted;
	}
	/* Runs of every length, so that channels heat and cool in all combinations. */
	for (size_t run = 0; run < 200; run++) {
		size_t first = run * run % 5, second = run / 3 % 5;

		for (size_t i = 0; i < run % 23; i++) {
			size_t which = i % 2 ? first : second;

			end_send(near[which], 1);
			world_until(far[which]->received == near[which]->goal);
		}
	}
}

static void a_hot_channel_wakes_a_sleeper(void **state)
{
	struct end *near = world_pair(LOOPBACK), *far = world.accepted;

	while (!tcp_channel(far->channel)->hot) {
		end_send(near, 1);
		world_until(far->received == near->goal);
	}
	assert_int_equal(worker_add_sleeper(world.worker), 0);
	world_pass();
	worker_leave(world.worker);
	end_send(near, 1);
	assert_true(readable(world.worker->epoll_fd, 10000));
	world_pass();
	assert_int_equal(far->received, near->goal);
	worker_remove_sleeper(world.worker);
}

static void refusal_names_both_ends(void **state)
{
	struct link *link = world_link(LOOPBACK, false);
	union inet_address closed = *name_of(link);
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	char text[200], expected[200];
	struct end *end;

	assert_int_equal(bind(fd, &closed.any, inet_size(&closed)), 0);
	assert_int_equal(inet_socket_name(fd, &closed), 0);
	end = world_connect(link, &closed);
	end_send(end, 1);
	world_until(end->error);
	assert_int_equal(end->error, -FI_ECONNREFUSED);
	assert_int_equal(end->sent, 0);
	assert_int_not_equal(inet_port(name_of(link)), 0);
	end->channel->ops->describe(end->channel, text, sizeof(text));
	snprintf(expected, sizeof(expected), "%s to %s", inet_text(name_of(link)).text,
		 inet_text(&closed).text);
	assert_string_equal(text, expected);
	close(fd);
}

/* SIGPIPE has its default action here, so raising it would end the test. */
static void input_outlives_a_failed_send(void **state)
{
	int fd = plain_client(world_link(LOOPBACK, true));
	struct end writer = { .largest = 100 }, *end;
	char frame[200];
	size_t size = end_encode(&writer, frame);

	world_until(world.accepted);
	end = world.accepted;
	assert_int_equal(write(fd, frame, size), size);
	close(fd);
	while (!end->channel->ops->send(end->channel, 0, 0, 0, NULL, 0))
		continue;
	world_until(end->error);
	assert_int_equal(end->error, -FI_ESHUTDOWN);
	assert_int_equal(end->received, 1);
}

static void closing_when_drained_loses_nothing(void **state)
{
	struct end *near = world_pair(LOOPBACK), *far = world.accepted;

	near->largest = near->channel->frame_size;
	end_send(near, 500);
	world_until(near->sent == near->goal && near->channel->ops->drained(near->channel));
	end_send(far, 1);
	end_close(near);
	world_until(far->error);
	assert_int_equal(far->received, near->goal);
}

static void accepting_pauses_without_descriptors(void **state)
{
	int fd = plain_client(world_link(LOOPBACK, true));
	struct rlimit normal, none;
	int passes;

	assert_int_equal(worker_add_sleeper(world.worker), 0);
	worker_remove_sleeper(world.worker);
	assert_int_equal(getrlimit(RLIMIT_NOFILE, &normal), 0);
	none = (struct rlimit){ 1, normal.rlim_max };
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &none), 0);
	passes = sleep_through(200 * MILLISECOND, NULL);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &normal), 0);
	assert_in_range(passes, 1, 50);
	assert_null(world.accepted);
	rig_expect_warning("ulimit -n");
	world_until(world.accepted);
	close(fd);
}

static void a_channel_moves_between_links(void **state)
{
	struct end *near = world_pair(LOOPBACK), *far = world.accepted;
	struct link *passive = far->channel->link, *active = world_link(LOOPBACK, false);

	passive->ops->release(far->channel);
	end_send(near, 3);
	sleep_through(MILLISECOND, NULL);
	assert_int_equal(far->received, 1);
	assert_int_equal(active->ops->adopt(active, far->channel), 0);
	assert_ptr_equal(far->channel->link, active);
	assert_memory_equal(active->name, passive->name, passive->name_size);
	exchange(near, far, 100000, 100);
	/* However many links a worker has, it pays for one poller. */
	assert_ptr_equal(world.worker->pollers.next, world.worker->pollers.previous);
}

static void a_wildcard_listener_has_a_real_name(void **state)
{
	struct link *link;

	rig_require_network();
	link = world_link("0.0.0.0:4000", true);
	assert_string_equal(inet_text(name_of(link)).text, LOOPBACK ":4000");
}

static void a_port_can_be_taken_again_at_once(void **state)
{
	struct end *near = world_pair(LOOPBACK);
	struct inet_text name = inet_text(name_of(world.links[0]));

	end_close(world.accepted);
	world_until(near->error);
	end_close(near);
	world.links[0]->ops->close(world.links[0]);
	world.link_count = 0;
	world_link(name.text, true);
}

/* The three states in which a host can vanish: idle, with data in flight, with a closed window. */
static void silence_is_fatal_but_slowness_is_not(void **state)
{
	struct end *idle, *sending, *stalled;
	int fds[3];

	rig_require_network();
	world.settings.peer_timeout = SHORT_TIMEOUT;
	world_link(LOOPBACK, true);
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++) {
		fds[i] = plain_client(world.links[0]);
		world_until(world.accepted);
	}
	idle = &world.ends[0];
	sending = &world.ends[1];
	stalled = &world.ends[2];
	stalled->largest = stalled->channel->frame_size;
	end_send(stalled, 100000);
	sleep_through(2 * SHORT_TIMEOUT, NULL);
	assert_int_equal(idle->error | sending->error | stalled->error, 0);
	assert_true(stalled->returned < stalled->lent);

	assert_true(rig_ip("link set lo down"));
	end_send(sending, 1);
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++) {
		sleep_through(30 * SECOND, &world.ends[i]);
		assert_true(world.ends[i].error == -FI_ETIMEDOUT ||
			    world.ends[i].error == -FI_ENETUNREACH);
		close(fds[i]);
	}
}

/* What the socket could only hold for later would be lost with the process. */
static void only_frames_inside_the_window_are_taken(void **state)
{
	static const char payload[1000];
	int fd = plain_client(world_link(LOOPBACK, true)), arrived = 0;
	uint64_t control = frame_with_length(0, sizeof(payload));
	struct channel *channel;
	size_t taken = 0;

	world_until(world.accepted);
	channel = world.accepted->channel;
	for (int round = 0; round < 3; round++) {
		while (!channel->ops->send(channel, control, 0, 0, payload, sizeof(payload)))
			taken += sizeof(struct tcp_header) + sizeof(payload);
		sleep_through(20 * MILLISECOND, NULL);
	}
	assert_true(taken > sizeof(struct tcp_header) + sizeof(payload));
	for (int tries = 0; tries < 200 && (size_t)arrived < taken; tries++) {
		poll(NULL, 0, 10);
		assert_int_equal(ioctl(fd, FIONREAD, &arrived), 0);
	}
	assert_true((size_t)arrived >= taken);
	close(fd);
}

/* Does the engine's part of a resumption. The fresh ends must be the world's last two. */
static void resume(struct end *const old[2], struct end *const fresh[2])
{
	for (int side = 0; side < 2; side++) {
		const struct channel_ops *ops = old[side]->channel->ops;

		assert_int_equal(
			ops->resume->take_connection(old[side]->channel, fresh[side]->channel,
						     ops->resume->position(old[!side]->channel)),
			0);
		old[side]->error = 0;
		old[side]->parked = false;
		end_close(fresh[side]);
		*fresh[side] = (struct end){ 0 };
	}
	world.end_count -= 2;
}

static void await_connection(struct end *ends[2])
{
	world_until(world.accepted && tcp_channel(ends[0]->channel)->phase == TCP_PHASE_OPEN);
	ends[1] = world.accepted;
}

static void resume_directly(struct end *const old[2])
{
	struct end *fresh[2] = { world_connect(world.links[0], world.links[0]->name) };

	world.accepted = NULL;
	await_connection(fresh);
	resume(old, fresh);
}

/* Connects two ends by way of two plain sockets, between which the test moves the bytes. */
static void connect_by_relay(struct end *ends[2], int relay[2])
{
	union inet_address address = *name_of(world.links[0]);
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	inet_set_port(&address, 0);
	assert_int_equal(bind(listener, &address.any, inet_size(&address)), 0);
	assert_int_equal(listen(listener, 1), 0);
	assert_int_equal(inet_socket_name(listener, &address), 0);
	ends[0] = world_connect(world.links[0], &address);
	relay[0] = accept(listener, NULL, NULL);
	relay[1] = plain_client(world.links[0]);
	close(listener);
	await_connection(ends);
}

/* Passes on what one side has sent, up to a limit, and returns how much that was. */
static size_t relay_from(const int relay[2], int side, size_t limit)
{
	char bytes[16384];
	ssize_t length =
		recv(relay[side], bytes, min_size(limit, sizeof(bytes)), MSG_DONTWAIT | MSG_PEEK);

	if (length > 0)
		length = send(relay[!side], bytes, (size_t)length, MSG_DONTWAIT);
	if (length <= 0)
		return 0;
	assert_int_equal(recv(relay[side], bytes, (size_t)length, 0), length);
	return (size_t)length;
}

/* Each connection carries a number of bytes up to `most` in each direction, and is then reset. */
static void cut_again_and_again(size_t largest, size_t most, uint64_t cuts)
{
	struct end *ends[2], *fresh[2];
	int relay[2];

	world_link(LOOPBACK, true);
	connect_by_relay(ends, relay);
	ends[0]->largest = ends[1]->largest = largest;
	for (uint64_t cut = 0; cut < cuts; cut++) {
		size_t left[2] = { 1 + hash_word(cut) % most, 1 + hash_word(~cut) % most };

		while (left[0] && left[1]) {
			for (int side = 0; side < 2; side++) {
				end_send(ends[side],
					 ends[side]->goal < ends[!side]->received + 100);
				left[side] -= relay_from(relay, side, left[side]);
			}
			world_pass();
		}
		for (int side = 0; side < 2; side++) {
			setsockopt(relay[side], SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 },
				   sizeof(struct linger));
			close(relay[side]);
		}
		world_until(ends[0]->error && ends[1]->error);
		if (cut + 1 < cuts) {
			connect_by_relay(fresh, relay);
			resume(ends, fresh);
		}
	}
	assert_true(ends[0]->received && ends[1]->received);
	resume_directly(ends);
	exchange(ends[0], ends[1], largest, 10);
}

static void small_frames_resume_from_any_byte(void **state)
{
	cut_again_and_again(100, 300, 500);
}

static void large_frames_resume_from_any_byte(void **state)
{
	cut_again_and_again(300000, 100000, 100);
}

static void only_an_idle_channel_parks_and_it_resumes(void **state)
{
	struct end *near = world_pair(LOOPBACK), *ends[2] = { near, world.accepted };

	for (int side = 0; side < 2; side++) {
		struct channel *channel = ends[side]->channel;

		/* Without a pass, most of these stay with the sender. */
		ends[side]->largest = channel->frame_size;
		end_send(ends[side], 1000);
		assert_false(channel->ops->park(channel));
		exchange(ends[0], ends[1], channel->frame_size, 10);
		world_until(channel->ops->park(channel));
		world_until(ends[0]->parked && ends[1]->parked);
		assert_int_equal(socket_of(ends[0]), -1);
		assert_int_equal(socket_of(ends[1]), -1);
		end_send(ends[!side], 1);
		assert_true(ends[!side]->refused);
		resume_directly(ends);
		exchange(ends[0], ends[1], 1000, 100);
	}
}

#define link_test(name) cmocka_unit_test_setup_teardown(name, world_open, world_close)

int main(void)
{
	const struct CMUnitTest tests[] = {
		link_test(frames_cross_in_order),
		link_test(frames_cross_small_socket_buffers),
		link_test(frames_cross_ipv6),
		link_test(input_may_be_cut_anywhere),
		link_test(only_the_rest_of_a_burst_waits),
		link_test(the_frames_of_a_long_message_leave_together),
		link_test(after_large_messages_only_a_long_burst_waits),
		link_test(a_pause_ends_a_burst),
		link_test(a_long_burst_of_injects_is_left_to_the_kernel),
		link_test(a_stream_of_injects_is_gathered_in_the_kernel),
		link_test(a_frame_that_asks_is_acknowledged_at_once),
		link_test(busy_channels_starve_no_other),
		link_test(a_hot_channel_wakes_a_sleeper),
		link_test(refusal_names_both_ends),
		link_test(input_outlives_a_failed_send),
		link_test(closing_when_drained_loses_nothing),
		link_test(only_frames_inside_the_window_are_taken),
		link_test(small_frames_resume_from_any_byte),
		link_test(large_frames_resume_from_any_byte),
		link_test(only_an_idle_channel_parks_and_it_resumes),
		link_test(accepting_pauses_without_descriptors),
		link_test(a_channel_moves_between_links),
		link_test(a_wildcard_listener_has_a_real_name),
		link_test(a_port_can_be_taken_again_at_once),
		link_test(silence_is_fatal_but_slowness_is_not),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
