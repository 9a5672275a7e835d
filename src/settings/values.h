/*
 * The types of the settings, and their values in this process.
 */
#ifndef PGLSN_SETTINGS_VALUES_H
#define PGLSN_SETTINGS_VALUES_H

#include "utils/guc.h"

typedef enum OnError
{
	ON_ERROR_DEAD_LETTER,
	ON_ERROR_STOP
} OnError;

typedef enum DeliveryMode
{
	DELIVERY_AT_LEAST_ONCE,
	DELIVERY_EXACTLY_ONCE
} DeliveryMode;

typedef enum DecoderKind
{
	DECODER_WAL2JSON,
	DECODER_NATIVE,
	DECODER_PGOUTPUT,
	DECODER_UNNAMED /* the default, which shows as wal2json; see settings_decoder() */
} DecoderKind;

/* What one database's relay runs on. No string is NULL; an unset one is empty. */
typedef struct RelaySettings
{
	char *conninfo;
	char *tables;
	char *slot;
	char *start_lsn;
	char *brokers;
	char *kafka_options;
	char *kafka_options_file;
	char *transactional_id;
	char *position_topic;
	char *new_topics;
	char *topic_prefix;
	char *schema_registry;
	char *remote;
	char *publication;
	char *unrelayed_tables;
	bool enabled;
	bool pg_listener_records;
	int max_buffer_kb;
	int auto_snapshot_limit_kb;
	int missing_topic_timeout_ms;
	int on_error; /* OnError */
	int delivery; /* DeliveryMode */
	int decoder;  /* DecoderKind */
} RelaySettings;

/* The values in force in this process. A reload replaces them. */
extern RelaySettings settings_relay;
extern char *settings_databases;
extern int settings_http_port;
extern char *settings_http_address;

/* The names of the enums' members, each list in their order. */
extern const struct config_enum_entry settings_on_error_choices[];
extern const struct config_enum_entry settings_delivery_choices[];
extern const struct config_enum_entry settings_decoder_choices[];

/* That of a new slot. */
extern DecoderKind settings_decoder(const RelaySettings *settings);

/* The output plugin that implements a decoder, and the name of the decoder in the settings. */
extern const char *settings_plugin_name(DecoderKind decoder);
extern const char *settings_decoder_name(DecoderKind decoder);

#endif
