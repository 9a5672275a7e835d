/*
 * The librdkafka properties that a user may set, from pglsn_kafka.kafka_options_file and
 * pglsn_kafka.kafka_options. No error raised here shows a value.
 */
#ifndef PGLSN_SETTINGS_KAFKA_KAFKA_OPTIONS_H
#define PGLSN_SETTINGS_KAFKA_KAFKA_OPTIONS_H

#include "settings/kafka/allow_list.h"
#include "settings/values.h"

/*
 * Returns a list of KafkaOption with each name once: the file's, overridden by the setting's.
 * Raises an error if either is malformed or names a property that is not allowed.
 */
extern List *kafka_options_load(const RelaySettings *settings);

/* A property of a login or of TLS that has no effect for want of security.protocol, or NULL. */
extern const char *kafka_options_find_unprotected(const RelaySettings *settings);

/* The properties that have no effect, with commas between, or NULL. */
extern const char *kafka_options_list_ignored(const RelaySettings *settings);

/* Whether they log in with AWS's IAM. */
extern bool kafka_options_use_aws(const List *options);

/* A copy of text with the value of each secret option masked. */
extern char *kafka_options_redact(const List *options, const char *text);

/* Checks the text of pglsn_kafka.kafka_options alone. */
extern Problem *kafka_options_check(const char *text);

/* The name of a secret property in that text, or NULL if it has none or is malformed. */
extern const char *kafka_options_find_secret(const char *text);

/* Mixes into `digest` the contents of each file that the options are in or name. Never raises. */
extern uint64 kafka_options_digest_files(const RelaySettings *settings, uint64 digest);

#endif
