/*
 * The pglsn_kafka.* settings.
 *
 * ALTER SYSTEM and ALTER DATABASE refuse a malformed list or option string. The same text in
 * postgresql.conf is accepted as it stands and reported by whoever parses it, because falling
 * back to the default would discard events without a word.
 */
#ifndef PGLSN_SETTINGS_H
#define PGLSN_SETTINGS_H

#include "access/xlogdefs.h"
#include "nodes/pg_list.h"

#include "settings/problem.h"

typedef enum OnError
{
	ON_ERROR_DEAD_LETTER,
	ON_ERROR_STOP
} OnError;

typedef enum Delivery
{
	DELIVERY_AT_LEAST_ONCE,
	DELIVERY_EXACTLY_ONCE
} Delivery;

typedef enum DecoderKind
{
	DECODER_WAL2JSON,
	DECODER_NATIVE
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
	bool enabled;
	int max_buffer_kb;
	int missing_topic_timeout_ms;
	int on_error; /* OnError */
	int delivery; /* Delivery */
	int decoder;  /* DecoderKind */
} RelaySettings;

/* The values in force in this process. A reload replaces them. */
extern RelaySettings settings_relay;
extern char *settings_databases;
extern int settings_http_port;
extern char *settings_http_address;

extern void settings_define(void);

/*
 * A copy of the values that a relay started now in this database would get, whatever this session
 * inherited when it connected. Needs a transaction.
 */
extern RelaySettings *settings_for_database(void);

/*
 * A digest of settings_relay and of the contents of every file that it names (the options file and
 * the keys and certificates in the options). It changes when a relay must restart. Never raises.
 */
extern uint64 settings_digest(void);

/* What the log and check() say of a start_lsn that the slot has passed, given both. */
#define START_LSN_PASSED                                                                           \
	"pglsn_kafka.start_lsn %X/%X is not applied: the slot is at %X/%X, and cannot go back"
#define START_LSN_HINT "Send earlier rows again with pglsn_kafka.backfill(), and reset the setting."

/* Each of these raises an error that names the setting and the fix if the value is malformed. */
extern List *settings_parse_databases(const char *text); /* of char *, without repeats */
extern XLogRecPtr settings_parse_start_lsn(const char *text);
extern void settings_validate(const RelaySettings *settings);	   /* all of them, the file too */
extern void settings_validate_slot(const RelaySettings *settings); /* those that make the slot */

/* Raises the problem, if there is one, as an error in pglsn_kafka.<name>. */
extern void settings_raise(const char *name, const Problem *problem);

/* The name of a secret keyword in a connection string, or NULL if it has none or is malformed. */
extern const char *settings_find_conninfo_secret(const char *conninfo);

/* The output plugin that implements a decoder, and the name of the decoder in the settings. */
extern const char *settings_plugin_name(DecoderKind decoder);
extern const char *settings_decoder_name(DecoderKind decoder);

#endif
