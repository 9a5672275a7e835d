#include <stdio.h>

#include "sender/client.h"
#include "sender/errand.h"
#include "sender/probe.h"

#define ATTEMPT_MS 1000

static struct
{
	Errand errand;
	const Config *config;
	Client *client; /* it holds the problem's text until the sender exits */
} visit;

static void
ask(void *argument)
{
	Probe *probe = argument;
	Instant deadline = clock_now() + MILLISECONDS(PROTOCOL_PROBE_MS);
	Client *client = visit.client =
		client_open(RD_KAFKA_PRODUCER, visit.config,
					client_configure(visit.config, NULL, NULL, &probe->failure), &probe->failure);

	while (client && clock_now() < deadline && !client_is_down(client, clock_now()))
	{
		const struct rd_kafka_metadata *metadata;

		if (!rd_kafka_metadata(client->handle, false, NULL, &metadata, ATTEMPT_MS))
		{
			probe->brokers = metadata->broker_cnt;
			rd_kafka_metadata_destroy(metadata);
			strcpy(probe->trial.name, PROTOCOL_TRIAL_TOPIC);
			if (visit.config->creates_topics)
				admin_try(client, &probe->trial);
			return;
		}
		client_poll(client, 10);
		probe->problem = client_problem(client);
		snprintf(probe->hint, sizeof(probe->hint), "%s", client_hint(client));
	}
}

void
probe_start(const Config *config, Probe *probe)
{
	visit.config = config;
	errand_start(&visit.errand, ask, probe);
}

bool
probe_ends(Probe *probe)
{
	return errand_ends(&visit.errand);
}
