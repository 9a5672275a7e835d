/*
 * The client of a schema registry with Confluent's API. It is all that sender/dispatch/serializer.h
 * knows of the network, so the unit tests put a model behind it.
 *
 * A subject can have *rules*, which Confluent's serializers apply to a value before they write it,
 * such as encrypting a field. The sender can apply none, and a record that left without its rule
 * could publish a secret. So a subject with such a rule is refused, which holds its topic.
 */
#ifndef PGLSN_SENDER_REGISTRY_REGISTRY_H
#define PGLSN_SENDER_REGISTRY_REGISTRY_H

#include "sender/async_call.h"
#include "sender/config.h"
#include "sender/registry/avro_schema.h"

typedef enum SchemaResult
{
	SCHEMA_FOUND,
	SCHEMA_UNANSWERED, /* an outage, or an answer that is not a registry's */
	SCHEMA_FORBIDDEN,
	SCHEMA_REFUSED /* the registry refuses the schema, or has none that can be used */
} SchemaResult;

typedef enum RulePlace
{
	RULE_NOWHERE,
	RULE_IN_VERSION,
	RULE_IN_CONFIG /* of the subject */
} RulePlace;

typedef struct SchemaRequest
{
	const Config *config;
	char *subject;
	const char *own_schema; /* to register, or NULL for the latest */
	bool is_registered;		/* the own schema has `id` already, so only rules are looked for */
	bool is_json_schema;
	RulePlace rule; /* in and out: where the registry last showed a rule that holds the subject */

	SchemaResult result;
	bool is_absent; /* the registry says that it has no such schema or subject */
	uint32_t id;
	AvroSchema *avro; /* the caller's, if it asked for the latest of Avro */
	Failure failure;  /* unless it is found */
	AsyncCall call;
} SchemaRequest;

/* Starts request->call; see sender/async_call.h. */
extern void registry_start(SchemaRequest *request);

/* Logs in, and looks for the subjects that check() has named. It blocks. */
extern void registry_probe(const Config *config, Failure *failure);

/*
 * For reading a topic; both block. The first returns the text of an Avro schema, for the caller to
 * free. Each gives NULL or false, and sets no failure, if the registry has no such schema.
 */
extern char *registry_fetch_schema(const Config *config, const char *subject, uint32_t id,
								   Failure *failure);
extern bool registry_find_id(const Config *config, const char *subject, const char *schema,
							 uint32_t *id, Failure *failure);

#endif
