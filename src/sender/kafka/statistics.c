/*
 * Picks the few figures that `broker_stats` shows out of a large document. It calls nothing of
 * librdkafka's, so that it can be fuzzed.
 */
#include <ctype.h>

#include "common/json_scan.h"
#include "sender/kafka/statistics.h"
#include "sender/memory.h"

static void
copy_ascii(char *target, size_t size, Bytes text, bool lower)
{
	size_t length = MIN(text.length, size - 1);

	for (size_t i = 0; i < length; i++)
	{
		unsigned char c = (unsigned char) text.data[i];

		target[i] = (char) (c < ' ' || c > '~' ? '?' : lower ? tolower(c) : c);
	}
	target[length] = '\0';
}

/* False for the pseudo-brokers that librdkafka keeps for its own ends. */
static bool
read_broker(JsonScan *scan, BrokerStats *broker)
{
	bool real = false;
	Bytes name, inner;

	*broker = (BrokerStats){0};
	json_open(scan, '{');
	while (json_next_member(scan, &name))
	{
		Bytes value;

		if (JSON_IS(name, "rtt"))
		{
			json_open(scan, '{');
			while (json_next_member(scan, &inner))
			{
				value = json_value(scan);
				if (JSON_IS(inner, "avg"))
					broker->rtt_us = (int64_t) json_digits(value, 10);
			}
			continue;
		}
		value = json_value(scan);
		if (JSON_IS(name, "nodename"))
			copy_ascii(broker->address, sizeof(broker->address), value, false);
		else if (JSON_IS(name, "state"))
			copy_ascii(broker->state, sizeof(broker->state), value, true);
		else if (JSON_IS(name, "nodeid"))
			broker->node_id = JSON_IS(value, "-1") ? -1 : (int32_t) json_digits(value, 10);
		else if (JSON_IS(name, "source"))
			real = JSON_IS(value, "configured") || JSON_IS(value, "learned");
		else if (JSON_IS(name, "txerrs") || JSON_IS(name, "rxerrs") ||
				 JSON_IS(name, "req_timeouts") || JSON_IS(name, "disconnects"))
			broker->errors += json_digits(value, 10);
	}
	return real && !scan->failed;
}

static int
find_broker(const BrokerStats *brokers, int count, const char *address)
{
	int at = 0;

	while (at < count && strcmp(brokers[at].address, address) != 0)
		at++;
	return at;
}

int
statistics_read_brokers(char *json, BrokerStats *brokers, int known, bool *any_up)
{
	JsonScan scan = json_scan(json, strlen(json));
	BrokerStats found[MAX_BROKERS] = {0}, broker;
	int count = 0;
	Bytes name;

	json_open(&scan, '{');
	while (json_next_member(&scan, &name) && !JSON_IS(name, "brokers"))
		json_value(&scan);
	json_open(&scan, '{');
	while (json_next_member(&scan, &name))
		if (read_broker(&scan, &broker))
		{
			int before = find_broker(brokers, known, broker.address);
			int at = find_broker(found, count, broker.address);

			if (broker.rtt_us == 0 && before < known)
				broker.rtt_us = brokers[before].rtt_us;

			/* A bootstrap address gives way to the broker that turned out to be there. */
			if (at < MAX_BROKERS && (at == count || broker.node_id >= 0))
				found[at] = broker;
			count += at == count && at < MAX_BROKERS;
			*any_up |= strcmp(broker.state, "up") == 0;
		}
	memcpy(brokers, found, sizeof(BrokerStats) * count);
	return count;
}
