#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "sender/client.h"
#include "sender/probe.h"

#define ATTEMPT_MS 1000

static ProbeResult
ask(Client *client, int timeout_ms)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), timeout_ms);

	do
	{
		const struct rd_kafka_metadata *metadata;

		if (!rd_kafka_metadata(client->handle, false, NULL, &metadata, Min(timeout_ms, ATTEMPT_MS)))
		{
			ProbeResult result = {.brokers = metadata->broker_cnt};

			rd_kafka_metadata_destroy(metadata);
			return result;
		}
		rd_kafka_poll(client->handle, 10);
		CHECK_FOR_INTERRUPTS();
	} while (GetCurrentTimestamp() < deadline && !client_is_down(client, GetCurrentTimestamp()));
	return (ProbeResult){0, client_problem(client), client_hint(client)};
}

ProbeResult
probe_brokers(const char *brokers, const List *options, int timeout_ms)
{
	static const char *const no_defaults[] = {NULL};
	Client *client =
		client_open(RD_KAFKA_PRODUCER, client_configure(brokers, options, no_defaults), options);
	ProbeResult result;

	PG_TRY();
	{
		result = ask(client, timeout_ms);
	}
	PG_FINALLY();
	{
		client_close(client);
	}
	PG_END_TRY();
	return result;
}
