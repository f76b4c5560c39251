/* What only opx has, through the public API. Run it under with-hfi1-model. */
#include "../suite/fixture.h"

/* The model reads its settings again whenever an adapter is looked at. */
static void lose_the_context(const char *fault, int error)
{
	struct pair p;

	set_number(fault, 200);
	capture_log();
	p = PAIR(0);
	EXCHANGE(p.a, p.b, .len = 8);
	RECV(p.b, .len = 8 * MIB);
	FAILS(SEND(p.a, .len = 8 * MIB), error);
	CHECK(strstr(warnings, "is lost"));
}

TEST(failed_adapter_fails_operations, RDM)
{
	lose_the_context("HFI1_MODEL_FAILURE", FI_EIO);
}

TEST(new_lid_fails_operations, RDM)
{
	lose_the_context("HFI1_MODEL_NEW_LID", FI_EADDRNOTAVAIL);
}

TEST(another_job_is_refused, RDM)
{
	struct node *a, *b;

	set_number("FI_WEFT_CONNECT_TIMEOUT_MS", scaled(200));
	capture_log();
	set_number("FI_OPX_UUID", 1);
	a = NODE(0);
	set_number("FI_OPX_UUID", 2);
	b = NODE(0);
	FAILS(SEND(a, .len = 8, .peer = insert(a, &b->name)), FI_ECONNREFUSED);
	CHECK(strstr(warnings, "FI_OPX_UUID"));
}

TEST(traffic_without_the_thread, RDM)
{
	struct pair p;

	set_number("FI_OPX_PROGRESS_THREAD", 0);
	p = PAIR(0);
	for (size_t len = 0; len <= MIB; len = next_size(len))
		EXCHANGE(p.a, p.b, .len = len);
}
