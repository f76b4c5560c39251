/*
 * Fuzzes the reliable link's packet parser, in the middle of a transfer on the simulated network.
 *
 * An input is a series of records: a byte of options, a length byte, a packet header and a payload.
 * The channel's numbers are random, so the options can make the header's fields relative to those
 * of a real packet, and a payload that of the last real challenge or response.
 */
#include "../unit/packet_network.h"

enum {
	RELATIVE = 1,
	REFUSED = 2,
	FROM_STRANGER = 4,
	LONG_PAUSE = 8,
	REAL_PROOF = 16,
	REBIND = 32
};

#define RECORD_HEAD (2 + PACKET_HEADER_SIZE)
#define RECORDS_MAX 64

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void inject(const struct packet_header *real, const uint8_t *record, size_t length)
{
	struct packet_header header = packet_read(record + 2);
	struct packet_challenge proof = network.last_challenge;
	const void *payload = record + RECORD_HEAD;
	uint8_t bytes[PACKET_HEADER_SIZE];

	network.hosts[0].mapping += (record[0] & REBIND) != 0;
	if (record[0] & REAL_PROOF) {
		payload = &proof;
		length = sizeof(proof);
	}
	if (record[0] & RELATIVE) {
		header.magic += real->magic;
		header.version += real->version;
		header.opener += real->opener;
		header.acceptor += real->acceptor;
		header.serial += FIRST_NUMBER;
		header.sequence += FIRST_NUMBER;
		header.ack += FIRST_NUMBER;
	}
	packet_write(bytes, header);
	for (int host = 0; host < 2; host++)
		network_inject(record[0] & FROM_STRANGER ? 2 : !host, host, bytes, payload, length,
			       record[0] & REFUSED);
	network_run(record[0] & LONG_PAUSE ? 300 * MILLISECOND : network.delay / 4);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct packet_header real;

	network_init(1);
	network.unchecked = true;
	network.mtu = PACKET_PAYLOAD_MIN;
	network.longest_frame = 20000;
	host_start(0);
	host_start(1);
	host_connect(0, 1, 12);
	network_run(2 * network.delay + MICROSECOND);
	real = network.last_header;
	for (int i = 0; i < RECORDS_MAX && size >= RECORD_HEAD; i++) {
		size_t length = min_size(data[1], size - RECORD_HEAD);

		inject(&real, data, length);
		data += RECORD_HEAD + length;
		size -= RECORD_HEAD + length;
	}
	network_run(10 * MILLISECOND);
	network_destroy();
	return 0;
}
