/*
 * The pglsn_kafka.* settings.
 *
 * ALTER SYSTEM and ALTER DATABASE refuse a malformed list or option string. The same text in
 * postgresql.conf is accepted as it stands and reported by whoever parses it, because falling
 * back to the default would discard events without a word.
 */
#ifndef PGLSN_SETTINGS_SETTINGS_H
#define PGLSN_SETTINGS_SETTINGS_H

#include "access/xlogdefs.h"

#include "server/lists.h"
#include "settings/values.h"

/*
 * A copy of the values that a relay started now in this database would get, whatever this session
 * inherited when it connected. Needs a transaction.
 */
extern RelaySettings *settings_for_database(void);

/*
 * A digest of settings_relay, of the contents of every file that it names (the options file and the
 * keys and certificates in the options), and of the locale of money. It changes when a relay must
 * restart. No mistake in the settings makes it raise an error.
 */
extern uint64 settings_digest(void);

/*
 * A digest of our settings and lc_monetary in ALTER DATABASE and ALTER ROLE, which a running relay
 * does not see change. Never 0. Needs a transaction.
 */
extern uint64 settings_catalog_digest(void);

/* Each of these raises an error that names the setting and the fix if the value is malformed. */
extern List *settings_parse_databases(const char *text); /* of char *, without repeats */
extern XLogRecPtr settings_parse_start_lsn(const char *text);
extern void settings_validate(const RelaySettings *settings);	   /* all of them, the file too */
extern void settings_validate_slot(const RelaySettings *settings); /* those that make the slot */

/* Whether this database's relay reads another server. Quick enough for each transaction. */
extern bool settings_name_remote(void);
extern void settings_refuse_with_remote(const char *function, const char *hint);
#define ONLY_INSIDE_HINT "It needs the extension in the server that has the table."

/* For whoever chooses a format that needs one. */
extern void settings_warn_without_registry(void);

#endif
