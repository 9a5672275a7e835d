/*
 * Every problem that the extension has a name for. server/problem.h makes, raises and catches them.
 * A row is
 *
 *   X(NAME, EFFECT, SQLSTATE, message, detail, hint)
 *
 * NAME is the code that users see as last_error_code in pglsn_kafka.stats. EFFECT is a
 * ProblemEffect, and SQLSTATE one of PostgreSQL's ERRCODE_ names, both without the prefix. The
 * message is a format for printf. The detail and the hint are plain text, or NULL; one that varies
 * is set where the problem is made. Most refusals and warnings are in common/refusal_codes.h.
 *
 * To add a problem that stops the relay:
 *
 *   1. Add its row below. Choose NEEDS_CALL over BLOCKED if a call such as reset_slot() mends it.
 *      The pglsn-kafka command exits at a BLOCKED problem, but if it has a state folder it stays up
 *      at a NEEDS_CALL one, so that a person can make the call.
 *   2. Raise it with PROBLEM_RAISE(). The relay exits, report_problem() shows the state that the
 *      effect names, and the launcher starts another relay, which tries again.
 *   3. In docs/troubleshooting.md, give it a heading that is its message as printed, and below that
 *      a sentence such as "Code `SLOT_AHEAD`, `blocked`."
 *
 * Without step 1 the code does not compile. test/test_problem_codes.py fails without step 2 or 3,
 * and if code raises an error or a warning without a problem. No test notices a WARNING or a
 * REFUSAL that ends the relay: it shows as SERVER_ERROR.
 */
#ifndef PGLSN_COMMON_PROBLEM_CODES_H
#define PGLSN_COMMON_PROBLEM_CODES_H

#include <string.h>

#include "common/refusal_codes.h"

typedef enum ProblemEffect
{
	EFFECT_WARNING,	   /* rows are sent, but perhaps not as their author meant */
	EFFECT_REFUSAL,	   /* a statement fails, or a table's rows cannot be sent; the relay goes on */
	EFFECT_RETRYING,   /* the relay stops for something that may pass by itself */
	EFFECT_BLOCKED,	   /* the relay stops until a person changes a setting or a server */
	EFFECT_NEEDS_CALL, /* likewise, but a call such as reset_slot() is a way out */
	EFFECT_BY_SQLSTATE /* it is retrying if problem_is_transient(), and otherwise blocked */
} ProblemEffect;

#define GAP_DETAIL "There may be a gap: events in it cannot be read from the WAL."
#define GAP_HINT                                                                                   \
	"Accept the gap with SELECT pglsn_kafka.reset_slot(), then send the missing rows with "        \
	"pglsn_kafka.backfill(). On a copy made for staging, do neither: it would publish to the "     \
	"original's topics."
#define COPY_HINT                                                                                  \
	"If this is a staging server, run SELECT pglsn_kafka.drop_slot() here: it then publishes "     \
	"nothing and keeps no WAL. If this is the server that is to publish, stop the other, and run " \
	"SELECT pglsn_kafka.reset_slot() here."
#define LATE_PUBLICATION_HINT                                                                      \
	"A publication must be older than all that the slot holds. Name such a one in "                \
	"pglsn_kafka.publication, or give up the backlog with pglsn_kafka.drop_slot() and then "       \
	"pglsn_kafka.reset_slot()."
#define XML_HINT                                                                                    \
	"The time that XML takes cannot be limited. Compute the value in a stored generated column of " \
	"the table, and use that."
#define NEWER_FORMAT_HINT "Install the version of pglsn_kafka that wrote it, or a later one."

/* clang-format off */
#define PROBLEM_CODES(X) \
	REFUSAL_CODES(X) \
	\
	/* Errors that PostgreSQL words. Each keeps the SQLSTATE that it came with. */ \
	X(SERVER_ERROR, BY_SQLSTATE, INTERNAL_ERROR, "%s", NULL, NULL) \
	X(REMOTE_ERROR, BY_SQLSTATE, INTERNAL_ERROR, "the remote server reports: %s", NULL, NULL) \
	X(WALSENDER_ERROR, BY_SQLSTATE, INTERNAL_ERROR, "the walsender reports: %s", NULL, NULL) \
	X(DECODER_ERROR, BY_SQLSTATE, INTERNAL_ERROR, "the decoder reports: %s", NULL, NULL) \
	X(UPDATE_FAILED, BY_SQLSTATE, INTERNAL_ERROR, \
	  "could not update the extension from version %s to %s: %s", NULL, \
	  "Remove the cause, and the relay tries again.") \
	\
	/* Settings, and the server that hosts the relay */ \
	X(INVALID_SETTING, BLOCKED, INVALID_PARAMETER_VALUE, \
	  "invalid value for parameter \"pglsn_kafka.%s\"", NULL, NULL) \
	X(INVALID_OPTIONS_FILE, BLOCKED, CONFIG_FILE_ERROR, \
	  "invalid value for parameter \"pglsn_kafka.kafka_options_file\"", NULL, NULL) \
	X(DATABASE_MISSING, BLOCKED, UNDEFINED_DATABASE, "the database does not exist", NULL, \
	  "Create it, or correct pglsn_kafka.databases.") \
	X(DATABASE_CLOSED, BLOCKED, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "the database does not allow connections", NULL, NULL) \
	X(WAL_LEVEL_TOO_LOW, BLOCKED, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "wal_level is too low for the relay", NULL, \
	  "Set wal_level = logical and restart the server.") \
	X(COUNTED_AS_STANDBY, BLOCKED, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "synchronous_standby_names would count the relay as a synchronous standby", \
	  "Commits would then wait for Kafka, and not for a standby.", \
	  "List the standbys by name in synchronous_standby_names, without * and without the " \
	  "relay's application_name, and reload.") \
	X(START_LSN_BEYOND_WAL, BLOCKED, INVALID_PARAMETER_VALUE, \
	  "pglsn_kafka.start_lsn %X/%X is beyond the end of WAL", \
	  "Events not yet written would be skipped.", \
	  "Use an LSN of this cluster, or reset the setting.") \
	X(MONEY_LOCALE_MISSING, BLOCKED, INVALID_PARAMETER_VALUE, \
	  "could not load the locale of lc_monetary: %s", NULL, \
	  "Install that locale, or set lc_monetary to another.") \
	X(ENCODING_UNCONVERTIBLE, BLOCKED, FEATURE_NOT_SUPPORTED, \
	  "encoding %s cannot be converted to %s", NULL, "Use a database with another encoding.") \
	X(NO_WORKER, RETRYING, INSUFFICIENT_RESOURCES, "no background worker is free", NULL, \
	  "Raise max_worker_processes and restart.") \
	X(RELAY_EXITED, RETRYING, INTERNAL_ERROR, "the relay exited; the server's log says why", \
	  NULL, NULL) \
	X(STILL_STARTING, RETRYING, OBJECT_NOT_IN_PREREQUISITE_STATE, "%s", NULL, NULL) \
	X(OUT_OF_MEMORY, RETRYING, OUT_OF_MEMORY, "out of memory", NULL, NULL) \
	X(NO_RANDOM_VALUES, BLOCKED, INTERNAL_ERROR, "could not generate random values", NULL, NULL) \
	X(HMAC_FAILED, BLOCKED, INTERNAL_ERROR, "could not compute an HMAC", NULL, NULL) \
	X(QUERY_NOT_RUN, BLOCKED, INTERNAL_ERROR, "pglsn_kafka could not run a query: %s", NULL, NULL) \
	X(POSITION_FILE_UNWRITABLE, BY_SQLSTATE, IO_ERROR, "could not write file \"%s\": %s", NULL, \
	  NULL) \
	\
	/* The extension's own tables */ \
	X(UPDATE_AWAITS_LOCK, RETRYING, LOCK_NOT_AVAILABLE, \
	  "the update of the extension waits for a lock%s", NULL, NULL) \
	X(TABLE_LOCKED, RETRYING, LOCK_NOT_AVAILABLE, \
	  "waiting for a lock on table pglsn_kafka.%s, which %s holds or waits for", NULL, \
	  "See pg_stat_activity and pg_prepared_xacts.") \
	X(LONG_VALUE_LOCKED, RETRYING, LOCK_NOT_AVAILABLE, \
	  "waiting for a lock on table %s, to read a long value that an update left out of the WAL", NULL, \
	  "See pg_locks. The table's events go on once the lock is released.") \
	X(LONG_VALUE_UNSEEN, RETRYING, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "waiting for a commit on table %s to become visible, to read a long value that it left out of the WAL", \
	  NULL, "The commit waits for a synchronous standby. See pg_stat_replication.") \
	X(INSTALLATION_EMPTY, BLOCKED, DATA_CORRUPTED, "table pglsn_kafka.installation is empty", \
	  NULL, NULL) \
	X(REMOTE_STATE_UNKNOWN, BLOCKED, DATA_CORRUPTED, \
	  "table pglsn_kafka.remote_state is in an unknown format", NULL, NEWER_FORMAT_HINT) \
	X(DESCRIPTION_UNKNOWN, BLOCKED, DATA_CORRUPTED, \
	  "the stored description of table %u is in an unknown format", NULL, NEWER_FORMAT_HINT) \
	X(DEAD_LETTER_SWALLOWED, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "a trigger on pglsn_kafka.dead_letters kept event %s from being stored", NULL, \
	  "Drop the trigger, make it an AFTER trigger, or have it return NEW.") \
	\
	/* Gaps and copies */ \
	X(SLOT_MISSING, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "slot \"%s\" does not exist: it was dropped, or did not survive a failover", GAP_DETAIL, \
	  GAP_HINT) \
	X(SLOT_INVALIDATED, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "slot \"%s\" was invalidated: %s", GAP_DETAIL, GAP_HINT) \
	X(SLOT_AHEAD, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "slot \"%s\" was recreated or advanced: it is at %X/%X, but the relay had reached only " \
	  "%X/%X", GAP_DETAIL, GAP_HINT) \
	X(RESTORED_FROM_DUMP, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "the extension was restored from a dump", GAP_DETAIL, GAP_HINT) \
	X(OTHER_CLUSTER, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "the database came from another cluster, as it does with pg_upgrade", GAP_DETAIL, GAP_HINT) \
	X(OTHER_DATABASE, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "the database is a copy of another", GAP_DETAIL, GAP_HINT) \
	X(REMOTE_NEWLY_SET, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "pglsn_kafka.remote is set, but the relay has read this database until now", GAP_DETAIL, \
	  GAP_HINT) \
	X(REMOTE_NO_LONGER_SET, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "pglsn_kafka.remote is not set, but the relay has read a remote server until now", \
	  GAP_DETAIL, GAP_HINT) \
	X(REMOTE_OTHER_CLUSTER, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "pglsn_kafka.remote leads to another cluster than before, with system identifier %llu in " \
	  "place of %llu", GAP_DETAIL, GAP_HINT) \
	X(REMOTE_OTHER_DATABASE, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "database \"%s\" of the remote server is not the one that the relay has read", GAP_DETAIL, \
	  GAP_HINT) \
	X(REMOTE_OTHER_TIMELINE, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "the remote server is on timeline %u, which does not come from the timeline %u that the " \
	  "relay has read, so it is a former primary or was restored", GAP_DETAIL, GAP_HINT) \
	X(REMOTE_LOST_COMMITS, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "the remote server left timeline %u at %X/%X, but the relay had read it up to %X/%X, so a " \
	  "failover or a restore lost commits", GAP_DETAIL, GAP_HINT) \
	X(REMOTE_RESTORED, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "the remote server was restored to an earlier state: %s", GAP_DETAIL, GAP_HINT) \
	X(REMOTE_ROWS_MISSED, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, "%s", GAP_DETAIL, \
	  GAP_HINT) \
	X(COPIED_DIRECTORY, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "this server does not publish, since its data directory is a copy", NULL, COPY_HINT) \
	X(COPIED_DISK, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "this server does not publish, since another server has published from a copy of the same " \
	  "disk, or this one was restored from a snapshot", NULL, COPY_HINT) \
	\
	/* The slot, and reading it */ \
	X(SLOT_IN_USE, RETRYING, OBJECT_IN_USE, "slot \"%s\" is in use by process %d%s", NULL, \
	  "Stop the other reader; the relay will then go on by itself.") \
	X(SLOT_OF_OTHER_DATABASE, BLOCKED, INVALID_PARAMETER_VALUE, \
	  "slot \"%s\" is not a logical slot of %s database", NULL, \
	  "Give each database a pglsn_kafka.slot of its own, or leave it unset.") \
	X(SLOT_OF_OTHER_PLUGIN, BLOCKED, INVALID_PARAMETER_VALUE, \
	  "slot \"%s\" uses plugin \"%s\", which the relay cannot read", NULL, NULL) \
	X(SLOT_TWO_PHASE, BLOCKED, FEATURE_NOT_SUPPORTED, \
	  "slot \"%s\" has two_phase set, so it sends transactions before they commit", NULL, NULL) \
	X(BACKLOG_NOT_READ, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "the backlog of adopted slot \"%s\" is not read because %s", NULL, NULL) \
	X(WAL2JSON_MISSING, REFUSAL, UNDEFINED_FILE, \
	  "the output plugin wal2json is not installed: %s", NULL, NULL) \
	X(DECODER_ENDED, RETRYING, CONNECTION_FAILURE, "the decoder has ended", NULL, \
	  "The server's log says why.") \
	X(TOO_MANY_DECODERS, RETRYING, INSUFFICIENT_RESOURCES, "%d decoders are running already", \
	  NULL, NULL) \
	X(SLOT_REPLACED, RETRYING, OBJECT_IN_USE, \
	  "slot \"%s\" was replaced by one with another plugin", NULL, NULL) \
	X(WAL_UNREADABLE, BLOCKED, DATA_CORRUPTED, "could not read the WAL after %X/%X: %s", NULL, \
	  "Look for errors of the disk in the server's log and the kernel's.") \
	X(READ_DEFERRED, RETRYING, TRANSACTION_ROLLBACK, \
	  "the relay cannot read beyond %X/%X, and first delivers what commits before", NULL, NULL) \
	X(ROW_TOO_LARGE, BLOCKED, PROGRAM_LIMIT_EXCEEDED, \
	  "%s cannot give a row of the transaction that commits at %X/%X: %s", NULL, NULL) \
	X(ROW_UNPRINTABLE, BLOCKED, PROGRAM_LIMIT_EXCEEDED, \
	  "wal2json cannot print a row of the transaction that commits at %X/%X: %s", NULL, NULL) \
	X(MESSAGE_UNDECODABLE, BLOCKED, DATA_CORRUPTED, \
	  "slot \"%s\" sent a message that cannot be decoded", NULL, NULL) \
	X(WALSENDER_MESSAGE_UNKNOWN, BLOCKED, DATA_CORRUPTED, \
	  "the walsender sent a message of an unknown kind", NULL, NULL) \
	X(EVENT_FORMAT_UNKNOWN, BLOCKED, DATA_CORRUPTED, \
	  "an event in the WAL is in an unknown format", NULL, NEWER_FORMAT_HINT) \
	X(COMMIT_UNREADABLE, RETRYING, IO_ERROR, "could not read the commit record at %X/%X: %s", \
	  NULL, NULL) \
	X(AWAITS_STANDBY_SLOTS, RETRYING, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "waiting for the standbys in synchronized_standby_slots%s", NULL, \
	  "Check that each of those slots exists and that its standby is streaming.") \
	X(AWAITS_SYNCHRONOUS_STANDBYS, RETRYING, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "waiting for a dead letter or a change of route to reach the synchronous standbys", NULL, \
	  NULL) \
	\
	/* Connections */ \
	X(CONNECT_FAILED, RETRYING, CONNECTION_FAILURE, \
	  "could not open the replication connection: %s", NULL, \
	  "Check pglsn_kafka.conninfo and max_wal_senders.") \
	X(REMOTE_CONNECT_FAILED, RETRYING, CONNECTION_FAILURE, \
	  "could not connect to the remote server: %s", NULL, \
	  "Check pglsn_kafka.remote and max_wal_senders.") \
	X(CONNECTION_LOST, RETRYING, CONNECTION_FAILURE, "lost the %s: %s", NULL, NULL) \
	X(LOGIN_REFUSED, BLOCKED, INVALID_AUTHORIZATION_SPECIFICATION, \
	  "authentication of the %s was refused: %s", NULL, NULL) \
	X(DATABASE_REFUSED, BLOCKED, UNDEFINED_DATABASE, "the %s was refused: %s", NULL, NULL) \
	X(POOLER, BLOCKED, FEATURE_NOT_SUPPORTED, \
	  "%s leads to a pooler that cannot pass on replication: %s", NULL, \
	  "Name the host and port of the server itself, which a service may call its direct " \
	  "connection.") \
	X(CONNINFO_ELSEWHERE, BLOCKED, INVALID_PARAMETER_VALUE, \
	  "pglsn_kafka.conninfo leads to another server", NULL, \
	  "Leave out its host and port, also if they are those of a pooler. To read another server, " \
	  "set pglsn_kafka.remote.") \
	X(NO_RESOLVER_THREAD, RETRYING, INSUFFICIENT_RESOURCES, \
	  "could not start a thread to look up a host name: %s", NULL, NULL) \
	\
	/* A remote server */ \
	X(REMOTE_SILENT, RETRYING, CONNECTION_FAILURE, \
	  "the remote server has not answered for %d seconds", NULL, \
	  "Check the network, and that server.") \
	X(REMOTE_STREAM_SILENT, RETRYING, CONNECTION_FAILURE, \
	  "the remote server's stream has been silent for %d seconds", NULL, \
	  "Check the network, and that server.") \
	X(REMOTE_WALSENDER_ENDED, RETRYING, CONNECTION_FAILURE, \
	  "the relay's walsender on the remote server has ended", NULL, \
	  "That server's log says why.") \
	X(REMOTE_BALANCED, RETRYING, CONNECTION_FAILURE, \
	  "two connections to the remote server have reached different servers", NULL, \
	  "Unless it has just restarted, name one server in pglsn_kafka.remote, and not an address " \
	  "that balances between several.") \
	X(REMOTE_STANDBY_BEHIND, RETRYING, CANNOT_CONNECT_NOW, \
	  "the remote standby has yet to replay the WAL that the relay has read", NULL, NULL) \
	X(REMOTE_COMMIT_INVISIBLE, RETRYING, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "waiting for the standbys in synchronous_standby_names of the remote server, where a " \
	  "commit has not yet become visible", NULL, NULL) \
	X(REMOTE_TOO_OLD, BLOCKED, FEATURE_NOT_SUPPORTED, "the remote server is PostgreSQL %d", NULL, \
	  "The relay reads PostgreSQL 14 or later.") \
	X(REMOTE_STANDBY_TOO_OLD, BLOCKED, FEATURE_NOT_SUPPORTED, \
	  "the remote server is a standby, which cannot be read before PostgreSQL 16", NULL, \
	  "Name the primary in pglsn_kafka.remote.") \
	X(REMOTE_WAL_LEVEL_TOO_LOW, BLOCKED, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "wal_level of the remote server is %s", NULL, \
	  "Set it to logical, or turn on the service's logical replication, and restart that " \
	  "server.") \
	X(REMOTE_COUNTS_AS_STANDBY, BLOCKED, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "synchronous_standby_names of the remote server would count the relay as a synchronous " \
	  "standby", "Commits would then wait for Kafka, and not for a standby.", \
	  "List its standbys by name, without * and without the relay's application_name, and " \
	  "reload.") \
	X(REMOTE_NATIVE_DECODER, BLOCKED, INVALID_PARAMETER_VALUE, \
	  "the native decoder cannot read a remote server", NULL, \
	  "Set pglsn_kafka.decoder to pgoutput, or leave it unset.") \
	X(REMOTE_ENCODING_UNKNOWN, BLOCKED, FEATURE_NOT_SUPPORTED, \
	  "the remote server's encoding %s is unknown here", NULL, \
	  "Host the relay in the remote server's version of PostgreSQL.") \
	X(REMOTE_ENCODING_LACKS, BLOCKED, UNTRANSLATABLE_CHARACTER, \
	  "a name or a condition has a character that the remote server's encoding %s lacks", NULL, \
	  "Correct the condition, the route or pglsn_kafka.tables.") \
	X(REMOTE_NOT_SET, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, "pglsn_kafka.remote is not set", \
	  NULL, "Set it, or for a table of this database call pglsn_kafka.add_route().") \
	\
	/* Publications */ \
	X(PUBLICATION_FORBIDDEN, BLOCKED, INSUFFICIENT_PRIVILEGE, \
	  "the relay may not %s publication \"%s\": %s", NULL, NULL) \
	X(PUBLICATION_AWAITS_WRITER, RETRYING, LOCK_NOT_AVAILABLE, \
	  "table %s cannot begin to be relayed while %s of the remote server has written to it and " \
	  "not committed", NULL, \
	  "It can once that transaction has ended. See pg_stat_activity and pg_prepared_xacts " \
	  "there.") \
	X(PUBLICATION_DROPPED, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "publication \"%s\" was dropped, so slot \"%s\" cannot be read on", \
	  "There may be a gap: what committed before the drop is delivered, and later events cannot " \
	  "be read from the WAL.", \
	  "Accept the gap with SELECT pglsn_kafka.reset_slot(), which makes a new slot, then send " \
	  "the missing rows with pglsn_kafka.backfill().") \
	X(PUBLICATION_MISSES_BACKLOG, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "publication \"%s\" does not exist, and one made now would not cover the backlog of slot " \
	  "\"%s\"", NULL, NULL) \
	X(PUBLICATION_TOO_YOUNG, NEEDS_CALL, UNDEFINED_OBJECT, \
	  "the publication does not exist at the slot's place in the WAL", NULL, \
	  LATE_PUBLICATION_HINT) \
	X(PUBLICATION_UNKNOWN_TO_PLUGIN, NEEDS_CALL, UNDEFINED_OBJECT, \
	  "the remote server reports: %s", NULL, LATE_PUBLICATION_HINT) \
	X(PUBLICATION_MISSING, BLOCKED, FEATURE_NOT_SUPPORTED, "publication \"%s\" does not exist", \
	  NULL, NULL) \
	X(PUBLICATION_LACKS_TABLE, BLOCKED, FEATURE_NOT_SUPPORTED, \
	  "publication \"%s\" lacks table %s", NULL, NULL) \
	X(PUBLICATION_LACKS_INSERTS, BLOCKED, FEATURE_NOT_SUPPORTED, \
	  "publication \"%s\" does not publish inserts", NULL, \
	  "Add insert to its option publish, or name another in pglsn_kafka.publication.") \
	X(PUBLICATION_LACKS_COLUMN, BLOCKED, FEATURE_NOT_SUPPORTED, \
	  "publication \"%s\" leaves out column \"%s\" of table %s", NULL, NULL) \
	X(PUBLICATION_LACKS_GENERATED, BLOCKED, FEATURE_NOT_SUPPORTED, \
	  "publication \"%s\" leaves out column \"%s\" of table %s, which is generated", NULL, \
	  "From PostgreSQL 18, set its publish_generated_columns to stored. Otherwise use wal2json, " \
	  "or a route without that column.") \
	X(PUBLICATION_EXCEPTS_TABLE, BLOCKED, FEATURE_NOT_SUPPORTED, \
	  "publication \"%s\" leaves out table %s with EXCEPT", NULL, \
	  "Take the table out of that list, or name another publication in pglsn_kafka.publication.") \
	X(PUBLICATION_MISNAMES, BLOCKED, FEATURE_NOT_SUPPORTED, \
	  "publication \"%s\" gives the rows of partition %s as those of %s", NULL, \
	  "List or route that table in its place, or use a publication without " \
	  "publish_via_partition_root.") \
	X(PUBLICATION_FILTERS, BLOCKED, FEATURE_NOT_SUPPORTED, \
	  "publication \"%s\" filters the rows of table %s", NULL, \
	  "Take its WHERE away, or name another in pglsn_kafka.publication.") \
	X(PUBLICATION_HAS_COLUMN_LIST, WARNING, WARNING, \
	  "publication \"%s\" has only some columns of table %s", NULL, NULL) \
	X(PUBLICATION_LACKS_NEW_PARTITIONS, WARNING, WARNING, \
	  "publication \"%s\" will lack new partitions of table %s", NULL, NULL) \
	X(PARTITION_HALF_DETACHED, WARNING, WARNING, \
	  "partition %s is half detached, so publication \"%s\" leaves out its rows", NULL, NULL) \
	\
	/* Which tables are relayed */ \
	X(DDL_UNNOTICED, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, "%s %s %s unnoticed, so %s", \
	  NULL, \
	  "See that the event triggers pglsn_kafka_ddl_end and pglsn_kafka_sql_drop are enabled, " \
	  "and call pglsn_kafka.reset_slot(). Then send the rows that Kafka lacks with " \
	  "pglsn_kafka.backfill(), or for a captured table pglsn_kafka.snapshot().") \
	X(LISTED_TABLE_MISSPELT, BLOCKED, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "table %s does not exist, and %s is no longer listed", NULL, \
	  "Correct pglsn_kafka.tables. If it is right, create the table first, or list it once the " \
	  "other has been taken out.") \
	X(ROUTE_LOST, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "slot \"%s\" has a row of table %s, whose route is lost", \
	  "An earlier relay of this slot had a route for that table.", \
	  "Call pglsn_kafka.add_remote_route(); no row is lost. To go on without the route, and " \
	  "pass over the table's rows unless it is listed, name it in pglsn_kafka.unrelayed_tables, " \
	  "or call pglsn_kafka.reset_slot().") \
	X(TABLE_IN_DOUBT, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "slot \"%s\" has a row of table %s, which is neither listed nor routed", \
	  "The slot or its publication is older than this relay, and an earlier reader may have " \
	  "sent that table's rows.", \
	  "If they are events, call pglsn_kafka.add_remote_route() or list the table; none is lost. " \
	  "To pass over all rows of this table, name it in pglsn_kafka.unrelayed_tables, or call " \
	  "pglsn_kafka.reset_slot().") \
	X(REMOTE_VIEW, NEEDS_CALL, FEATURE_NOT_SUPPORTED, \
	  "%s is a view, and those of a remote server are not relayed yet", NULL, \
	  "Name its table in pglsn_kafka.tables or pglsn_kafka.add_remote_route().") \
	X(REMOTE_NOT_A_TABLE, BLOCKED, FEATURE_NOT_SUPPORTED, \
	  "%s is not a table of the remote server's", NULL, \
	  "Name the table that the rows are inserted into.") \
	X(REMOTE_TABLE_MISSING, WARNING, WARNING, "table %s does not exist on the remote server", \
	  NULL, "Create it, or correct its name.") \
	X(REMOTE_TABLE_UNLOGGED, WARNING, WARNING, \
	  "table %s is unlogged, so its rows never reach the WAL", NULL, NULL) \
	X(REMOTE_TABLE_RENAMED, WARNING, WARNING, \
	  "table %s is still relayed, under its former name %s", NULL, \
	  "To end that, take the former name out of pglsn_kafka.tables or drop its route.") \
	X(NEXT_ROW_LACKS_COLUMN, WARNING, WARNING, \
	  "table %s has no column \"%s\", so its next row blocks the relay", NULL, \
	  "Name its columns with pglsn_kafka.add_remote_route().") \
	X(NEXT_ROW_IN_DOUBT, WARNING, WARNING, \
	  "the next row of %s will block the relay, since an earlier reader of the slot may have " \
	  "sent such rows", NULL, \
	  "List or route each that is an outbox, and name the others in " \
	  "pglsn_kafka.unrelayed_tables.") \
	X(ROUTE_NOT_NOTED, WARNING, WARNING, \
	  "the route of %s cannot be noted on the remote server, so a relay that has lost its " \
	  "routes would drop or misroute those rows", NULL, NULL) \
	\
	/* A relayed table's columns */ \
	X(ROW_LACKS_COLUMN, NEEDS_CALL, UNDEFINED_COLUMN, \
	  "a row of relayed table %s has no column \"%s\"", NULL, NULL) \
	X(ROW_HAS_VIRTUAL_COLUMN, NEEDS_CALL, FEATURE_NOT_SUPPORTED, \
	  "column \"%s\" of relayed table %s is a virtual generated column, whose value never " \
	  "reaches the WAL", NULL, \
	  "Take the table out of pglsn_kafka.tables or drop its route, and call " \
	  "pglsn_kafka.reset_slot(). Then make the column STORED, relay the table again, and send " \
	  "its rows with pglsn_kafka.backfill().") \
	X(COLUMN_VIRTUAL, BLOCKED, FEATURE_NOT_SUPPORTED, \
	  "column \"%s\" of %s %s is a virtual generated column, whose value never reaches the WAL", \
	  NULL, "Relay a view that has its expression, or declare it STORED.") \
	X(COLUMN_HAS_STAND_IN, WARNING, WARNING, \
	  "column \"%s\" of %s %s is the payload, but where it is NULL column \"%s\" is sent, since " \
	  "a migration gave one the other's name", NULL, NULL) \
	X(COLUMN_HAS_HEIR, WARNING, WARNING, \
	  "column \"%s\" of %s %s is still relayed, and not the new column \"%s\" that has its old " \
	  "name", NULL, NULL) \
	X(COLUMN_LARGE_OBJECT, WARNING, WARNING, \
	  "column \"%s\" of %s %s has type oid, so a large object's number is sent and not its " \
	  "contents", NULL, \
	  "Make it text, jsonb or bytea. In Hibernate, replace @Lob with " \
	  "@JdbcTypeCode(SqlTypes.LONG32VARCHAR) or SqlTypes.LONG32VARBINARY.") \
	X(COLUMN_NOT_SENT, WARNING, WARNING, "column \"%s\" of %s %s is not sent, because of its %s", \
	  NULL, NULL) \
	X(COLUMN_NOT_IN_ROUTE, WARNING, WARNING, \
	  "column \"%s\" of %s %s is not sent, since the route with its format does not name it", \
	  NULL, NULL) \
	X(COLUMN_WITHOUT_ZONE, WARNING, WARNING, \
	  "column \"%s\" of %s %s has no time zone and is taken as UTC, but TimeZone is %s", NULL, \
	  "Change it to timestamptz, or see that the application writes UTC. Kafka refuses a record " \
	  "whose time is too far from its own.") \
	X(COLUMN_TAKES_OVER, WARNING, WARNING, \
	  "column \"%s\" of %s %s is relayed from now on, in place of \"%s\"", NULL, NULL) \
	X(COLUMN_GONE, WARNING, WARNING, \
	  "column \"%s\" of %s %s is gone, so its records have no %s from now on", NULL, \
	  "If that is not meant, add the column again.") \
	X(KEY_RETYPED, WARNING, WARNING, \
	  "column \"%s\" of %s %s is the key and has another type now, so a key's bytes and its " \
	  "partition may change", NULL, \
	  "Events of one key keep their order only if its text stays the same.") \
	X(FORMAT_LOST, WARNING, WARNING, \
	  "column \"%s\" of %s %s is sent raw from now on, since its format went with the route", \
	  NULL, "Call pglsn_kafka.set_format() again, or edit pglsn_kafka.tables.") \
	X(ROUTE_ARGUMENT_LOST, WARNING, WARNING, "the route of %s %s no longer has %s as its %s", \
	  NULL, \
	  "pglsn_kafka.add_route() resets each argument that is left out. If that is not meant, " \
	  "call it again with all of them.") \
	X(VIEW_SHOWS_CHILDREN, WARNING, WARNING, \
	  "view %s shows the rows of its table's children by inheritance, which are not relayed, " \
	  "though backfill() sends them", NULL, \
	  "Write FROM ONLY, and give each child a view of its own.") \
	X(VIEW_READS_OLD_TABLE, WARNING, WARNING, \
	  "view %s does not read table %s, but the one that had that name before", NULL, \
	  "Point it at the new table with CREATE OR REPLACE VIEW, and backfill() that. If the old " \
	  "one is meant, call pglsn_kafka.add_route() again.") \
	X(USES_XML, WARNING, WARNING, "%s %s uses %s, so one row can hold up the relay", NULL, \
	  XML_HINT) \
	\
	/* Captured tables */ \
	X(CAPTURE_UNLOGGED, REFUSAL, FEATURE_NOT_SUPPORTED, \
	  "table %s is unlogged, so its changes never reach the WAL", NULL, NULL) \
	X(CAPTURE_LACKS_IDENTITY, REFUSAL, FEATURE_NOT_SUPPORTED, \
	  "table %s has no replica identity, so its updates and deletes do not say which row they " \
	  "change", NULL, NULL) \
	X(CAPTURE_OUTSIDE_IDENTITY, REFUSAL, FEATURE_NOT_SUPPORTED, \
	  "column \"%s\" of table %s is in its capture's %s, but not in its replica identity, so a " \
	  "delete would not have it", NULL, NULL) \
	X(CAPTURE_TO_POSITION_TOPIC, REFUSAL, FEATURE_NOT_SUPPORTED, \
	  "table %s cannot be captured to pglsn_kafka.position_topic", NULL, \
	  "Give it a topic of its own.") \
	X(CAPTURE_KEYS_COLLIDE, WARNING, WARNING, \
	  "two rows of table %s can share a key in Kafka, since %s", NULL, NULL) \
	X(CAPTURE_LACKS_KEY, WARNING, WARNING, \
	  "captured table %s has no key, so a row's records keep no order, and its topic cannot be " \
	  "compacted", NULL, "Give it a primary key, or pass key_columns to pglsn_kafka.capture().") \
	X(CAPTURE_KEY_NOT_UNIQUE, WARNING, WARNING, \
	  "two rows of captured table %s can have the same key, and one's delete then stands for " \
	  "both", NULL, \
	  "Make the key's columns NOT NULL and UNIQUE, with a constraint that is not deferrable.") \
	X(CAPTURE_MISSES_CHILD, WARNING, WARNING, \
	  "table %s shows the rows of \"%s\", which are not captured", NULL, \
	  "A foreign partition or a child by inheritance needs a capture of its own, where its rows " \
	  "are.") \
	X(CAPTURE_MISSES_VIRTUAL, WARNING, WARNING, \
	  "column \"%s\" of captured table %s is left out, since it is virtual", NULL, \
	  "Declare it STORED, or name the others in the capture's columns.") \
	X(CAPTURE_SHARES_TOPIC, WARNING, WARNING, \
	  "captured table %s shares topic %s with %s, so rows with equal keys replace each other", \
	  NULL, "Give each its own topic, or end one with pglsn_kafka.drop_capture().") \
	X(CAPTURE_HAS_NAMESAKE, WARNING, WARNING, \
	  "table %s is not captured, and the topic of its name, %s, has the changes of %s", NULL, \
	  "If it has taken that table's place, set source to it in pglsn_kafka.captures.") \
	\
	/* The sender process */ \
	X(LIBRARY_PATH_UNKNOWN, BLOCKED, INTERNAL_ERROR, \
	  "could not find the path of the pglsn_kafka library", NULL, NULL) \
	X(SENDER_MISSING, BLOCKED, UNDEFINED_FILE, "could not run \"%s\": %s", NULL, \
	  "Install the whole extension again. The program belongs beside the library, where the " \
	  "server's user must be able to run it.") \
	X(SENDER_NOT_STARTED, RETRYING, INSUFFICIENT_RESOURCES, "could not run \"%s\": %s", NULL, \
	  "Check the server's free memory, and its limits on processes and files.") \
	X(STORE_NOT_MADE, RETRYING, INSUFFICIENT_RESOURCES, "could not make the memory for events: %s", NULL, \
	  "Let the server call memfd_create(), and check that its limits on open files, on a file's size and on " \
	  "addresses leave room for pglsn_kafka.max_buffer, or lower that setting.") \
	X(SENDER_OF_OTHER_VERSION, BLOCKED, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "\"%s\" is of another version than the loaded library", NULL, SENDER_VERSION_HINT) \
	X(SENDER_LOST, RETRYING, CONNECTION_FAILURE, "the sender process %s", NULL, \
	  "If this repeats, see the server's log, and the kernel's for a lack of memory.") \
	\
	/* Kafka */ \
	X(EVENT_UNDELIVERABLE, BLOCKED, DATA_EXCEPTION, "event %s cannot be delivered: %s", NULL, \
	  NULL) \
	X(NO_BROKER, RETRYING, CONNECTION_FAILURE, "no Kafka broker can be reached: %s", NULL, NULL) \
	X(KAFKA_SILENT, RETRYING, CONNECTION_FAILURE, \
	  "Kafka has not acknowledged%s for several seconds: %s", NULL, \
	  "Check the brokers and the topic's in-sync replicas.") \
	X(TOPIC_MISSING, RETRYING, UNDEFINED_OBJECT, "topic \"%s\" does not exist", NULL, NULL) \
	X(TOPIC_FORBIDDEN, RETRYING, INSUFFICIENT_PRIVILEGE, \
	  "not authorized to write to topic \"%s\"", NULL, NULL) \
	X(TOPIC_AWAITS_SCHEMA, RETRYING, CONNECTION_FAILURE, "topic \"%s\" waits for a schema: %s", \
	  NULL, NULL) \
	X(BUFFER_FULL, RETRYING, CONFIGURATION_LIMIT_EXCEEDED, \
	  "all topics have stopped, because events for topic \"%s\" fill pglsn_kafka.max_buffer", NULL, \
	  NULL) \
	X(TOPIC_REFUSES_CLOCK, RETRYING, DATA_EXCEPTION, \
	  "topic \"%s\" refuses the present time as a timestamp", NULL, \
	  "Check this server's clock against the brokers', and the topic's message.timestamp.* limits.") \
	X(RECORD_NOT_TAKEN, RETRYING, CONNECTION_FAILURE, \
	  "Kafka did not take a record for topic \"%s\": %s", NULL, NULL) \
	X(PRODUCER_FAILED, RETRYING, CONNECTION_FAILURE, "the Kafka producer failed: %s", NULL, NULL) \
	X(KAFKA_REQUEST_FAILED, RETRYING, CONNECTION_FAILURE, "could not %s in Kafka: %s", NULL, \
	  NULL) \
	X(PROPERTY_REFUSED, BLOCKED, INVALID_PARAMETER_VALUE, \
	  "librdkafka %s refuses property \"%s\": %s", NULL, NULL) \
	X(OPTIONS_REFUSED, BLOCKED, INVALID_PARAMETER_VALUE, \
	  "librdkafka %s cannot work with these options: %s", NULL, NULL) \
	X(TOPIC_OPTIONS_REFUSED, BLOCKED, INVALID_PARAMETER_VALUE, \
	  "librdkafka refuses topic \"%s\": %s", NULL, NULL) \
	X(OAUTH_INCOMPLETE, BLOCKED, INVALID_PARAMETER_VALUE, "OAuth needs %s, %s and %s", NULL, \
	  NULL) \
	X(KEYTAB_UNUSABLE, BLOCKED, INVALID_PARAMETER_VALUE, "Kerberos cannot use keytab \"%s\": %s", \
	  NULL, NULL) \
	X(KEY_STORE_UNUSABLE, BLOCKED, INVALID_PARAMETER_VALUE, "%s", NULL, NULL) \
	/* A relay shows these two as the reason in NO_BROKER and TOPIC_AWAITS_SCHEMA. */ \
	X(TOKEN_FAILED, REFUSAL, CONNECTION_FAILURE, "%s", NULL, NULL) \
	X(REGISTRY_FAILED, REFUSAL, CONNECTION_FAILURE, "%s", NULL, NULL) \
	\
	/* Exactly once */ \
	X(POSITION_TOPIC_FAILED, RETRYING, CONNECTION_FAILURE, \
	  "could not %s position topic \"%s\": %s", NULL, NULL) \
	X(POSITION_TOPIC_SLOW, RETRYING, CONNECTION_FAILURE, \
	  "could not read position topic \"%s\" to its end in time", NULL, NULL) \
	X(POSITION_TOPIC_EXPIRES, BLOCKED, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "records in position topic \"%s\" can expire", NULL, NULL) \
	X(POSITION_OF_OTHER_HISTORY, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "the position in Kafka for transactional id \"%s\" is from another history: %s", NULL, \
	  "If this server is the one to publish, stop the other and call pglsn_kafka.reset_slot(). " \
	  "If both are, give this one its own pglsn_kafka.transactional_id.") \
	X(POSITION_AHEAD, RETRYING, TRANSACTION_ROLLBACK, \
	  "Kafka has some of the events that the relay has read", NULL, \
	  "The relay starts again after those by itself.") \
	X(FENCED, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "the relay was fenced: another producer has taken its transactional id", NULL, \
	  "After a failover that is as it should be. If this server is the one to publish, stop the " \
	  "other and call pglsn_kafka.reset_slot().") \
	X(FENCED_AT_TAKEOVER, RETRYING, CONNECTION_FAILURE, \
	  "the relay was fenced: another producer has taken its transactional id", NULL, \
	  "This server has just taken over, so that may have been the old primary. The relay goes " \
	  "on unless another has claimed the position.") \
	X(FENCED_OR_LATE, RETRYING, CONNECTION_FAILURE, "a Kafka transaction timed out: %s", NULL, NULL) \
	X(KAFKA_TRANSACTION_TOO_FULL, RETRYING, CONNECTION_FAILURE, \
	  "a Kafka transaction timed out: it held too much", NULL, NULL) \
	X(KAFKA_TRANSACTION_FAILED, RETRYING, CONNECTION_FAILURE, "a Kafka transaction %s: %s", NULL, \
	  NULL) \
	X(COMMIT_TOO_LARGE, BLOCKED, PROGRAM_LIMIT_EXCEEDED, \
	  "the transaction that commits at %X/%X is too large to deliver within Kafka's transaction " \
	  "timeout of %lld ms", NULL, \
	  "Raise transaction.timeout.ms in pglsn_kafka.kafka_options, and the brokers' " \
	  "transaction.max.timeout.ms if need be, or use delivery = at_least_once.")
/* clang-format on */

#define PROBLEM_ENUMERATOR(name, ...) PROBLEM_##name,
typedef enum ProblemCode
{
	PROBLEM_NONE,
	PROBLEM_CODES(PROBLEM_ENUMERATOR) PROBLEM_COUNT
} ProblemCode;

/* Each format is a constant of its own, so that the compiler checks the arguments of every use. */
#define PROBLEM_FORMAT(name, effect, sqlstate, format, ...)                                        \
	static const char problem_format_##name[] __attribute__((unused)) = format;
PROBLEM_CODES(PROBLEM_FORMAT)

#define PROBLEM_NAME(name, ...) #name,
#define PROBLEM_EFFECT(name, effect, ...) EFFECT_##effect,

/* Such as "SLOT_MISSING"; NULL for PROBLEM_NONE. */
static inline const char *
problem_name(ProblemCode code)
{
	static const char *const names[] = {NULL, PROBLEM_CODES(PROBLEM_NAME)};

	return names[code];
}

/* PROBLEM_NONE if no code has this name. */
static inline ProblemCode
problem_find(const char *name)
{
	for (int code = PROBLEM_NONE + 1; code < PROBLEM_COUNT; code++)
		if (strcmp(problem_name(code), name) == 0)
			return code;
	return PROBLEM_NONE;
}

/* That of PROBLEM_NONE is a warning's. */
static inline ProblemEffect
problem_effect(ProblemCode code)
{
	static const ProblemEffect effects[] = {EFFECT_WARNING, PROBLEM_CODES(PROBLEM_EFFECT)};

	return effects[code];
}

#endif
