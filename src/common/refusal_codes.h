/*
 * The part of the table in common/problem_codes.h that never stops a relay: what a statement is
 * refused or warned with, why one row becomes a dead letter, and the warnings of the workers.
 */
#ifndef PGLSN_COMMON_REFUSAL_CODES_H
#define PGLSN_COMMON_REFUSAL_CODES_H

#define ONLY_CONDITION                                                                             \
	"Write only what would follow WHERE, with no semicolon, or NULL for all rows."
#define EXPRESSION_HINT                                                                            \
	"Use only built-in functions and operators whose result depends on the row alone. Other "      \
	"values can come from a column's DEFAULT."
#define OR_DROP_CAPTURE "To end the capture instead, call pglsn_kafka.drop_capture()."
#define RETENTION_RESUME_HINT                                                                      \
	"First send any rows that Kafka lacks with pglsn_kafka.backfill(), or they are deleted "       \
	"unsent. Then call pglsn_kafka.set_retention() again."
#define SENDER_VERSION_HINT                                                                        \
	"If the extension was just upgraded, restart the server. Otherwise install it again."

/* clang-format off */
#define REFUSAL_CODES(X) \
	/* Retention */ \
	X(RETENTION_DENIED, REFUSAL, INSUFFICIENT_PRIVILEGE, \
	  "permission denied to change the retention of table %s", NULL, \
	  "Retention deletes with the rights of the table's owner, so the role needs those.") \
	X(TOO_MANY_RETENTIONS, REFUSAL, PROGRAM_LIMIT_EXCEEDED, "at most %d tables of a database can " \
	  "have retention", NULL, "A partitioned table counts as one.") \
	X(RETENTION_UNRELAYED, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "table %s is not relayed, so none of its rows is delivered", NULL, \
	  "First list it in pglsn_kafka.tables, or call pglsn_kafka.add_route().") \
	X(RETENTION_WITHOUT_ZONE, WARNING, WARNING, "column \"%s\" of table %s has no time zone", \
	  "A row goes once it is old enough in UTC and in each named TimeZone that is set for the " \
	  "database or a role. One that is written in a zone west of those goes early.", \
	  "If sessions set a TimeZone of their own, change the column to timestamptz, or add a day " \
	  "to keep.") \
	X(RETENTION_CASCADES, WARNING, WARNING, "retention of table %s also deletes rows of table %s", \
	  "A foreign key has ON DELETE CASCADE.", NULL) \
	X(RETENTION_MOVED, REFUSAL, FEATURE_NOT_SUPPORTED, "retention cannot be moved to another " \
	  "table", NULL, "Call pglsn_kafka.set_retention() for each of the two.") \
	X(RETENTION_UNNOTICED, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, "table %s was changed " \
	  "unnoticed", NULL, "See the row recorded_tables of pglsn_kafka.check().") \
	X(RETENTION_FAILED, WARNING, INTERNAL_ERROR, "pglsn_kafka retention of the table with OID %u " \
	  "failed: %s", NULL, "See pglsn_kafka.retention_stats.") \
	X(RETENTION_SQL_FAILED, REFUSAL, INTERNAL_ERROR, "pglsn_kafka could not %s for retention", \
	  NULL, NULL) \
	X(RETENTION_AWAITS_LOCK, REFUSAL, LOCK_NOT_AVAILABLE, "table %s is locked", NULL, \
	  "Retention waits for no lock, and tries again by itself.") \
	X(PARTITION_IN_USE, REFUSAL, LOCK_NOT_AVAILABLE, "partition %s cannot be dropped while table " \
	  "%s is in use", NULL, "Its rows are deleted instead, and it is dropped at a quiet moment.") \
	X(RETENTION_STOPPED, WARNING, WARNING, "retention of table %s has stopped: %s", NULL, \
	  RETENTION_RESUME_HINT) \
	X(RETENTION_IMPOSSIBLE, REFUSAL, WRONG_OBJECT_TYPE, "%s cannot have retention", NULL, NULL) \
	X(KEEP_OUT_OF_RANGE, REFUSAL, INVALID_PARAMETER_VALUE, \
	  "keep must be from zero to %d years, with no negative part", NULL, \
	  "Pass an interval such as '7 days', or NULL to turn retention off.") \
	X(KEEP_NEEDS_COLUMN, REFUSAL, INVALID_PARAMETER_VALUE, \
	  "keep must be zero without a time_column", NULL, "Name the column that has each row's " \
	  "time, or pass '0' to delete rows as soon as they are delivered.") \
	X(TIME_COLUMN_MISSING, REFUSAL, UNDEFINED_COLUMN, \
	  "table %s has no column \"%s\" for its retention", NULL, \
	  "Name the column exactly, without quotes, in pglsn_kafka.set_retention().") \
	X(TIME_COLUMN_MISTYPED, REFUSAL, DATATYPE_MISMATCH, \
	  "column \"%s\" of table %s cannot be its time_column", NULL, "That column must be " \
	  "timestamptz, timestamp, date, or bigint milliseconds since 1970, and not virtual.") \
	X(PARTITION_OF_OTHER_OWNER, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "partition %s has another owner than table %s", NULL, NULL) \
	X(RETENTION_UNLOGGED, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "table %s is unlogged, so its rows are not delivered", NULL, NULL) \
	X(RETENTION_NEEDS_HEAP, REFUSAL, FEATURE_NOT_SUPPORTED, "retention cannot read the access " \
	  "method of table %s", NULL, "Store the table with the access method heap.") \
	X(DELETE_AS_SUPERUSER, REFUSAL, INSUFFICIENT_PRIVILEGE, \
	  "deleting from table %s could run another role's code as a superuser, through %s", NULL, \
	  "Give the table to a role that is not a superuser.") \
	X(CASCADE_TO_OUTBOX, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "deleting from table %s cascades to table %s, whose rows may be undelivered", NULL, \
	  "Take ON DELETE CASCADE off the foreign key.") \
	\
	/* Captures */ \
	X(NOT_CAPTURABLE, REFUSAL, WRONG_OBJECT_TYPE, "\"%s\" cannot be captured", NULL, \
	  "Capture an ordinary or partitioned table of your own that is not temporary.") \
	X(CAPTURE_LIST_EMPTY, REFUSAL, INVALID_PARAMETER_VALUE, "a capture's list of columns is " \
	  "empty", NULL, "Name at least one column, or leave the argument out.") \
	X(CAPTURE_MALFORMED, REFUSAL, INVALID_PARAMETER_VALUE, "the capture is malformed", NULL, \
	  "Its columns and key_columns are plain lists of names, with no NULL.") \
	X(EARLIER_COLUMNS_UNFIT, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "an earlier capture of %s left out columns, and its list does not fit the table", NULL, \
	  "Name the columns to send, or pass columns => '{*}' for all.") \
	X(NO_CAPTURE, REFUSAL, UNDEFINED_OBJECT, "table \"%s\" has no capture", NULL, NULL) \
	X(FILTER_NOT_EXPRESSION, REFUSAL, SYNTAX_ERROR, "%s is not one expression", NULL, \
	  ONLY_CONDITION) \
	X(FILTER_LACKS_COLUMN, REFUSAL, UNDEFINED_COLUMN, "table %s has no column \"%s\"", NULL, \
	  "Put text in single quotes, and a name with capitals in double quotes.") \
	X(FILTER_HAS_SUBQUERY, REFUSAL, FEATURE_NOT_SUPPORTED, \
	  "%s is refused because it uses a subquery", NULL, "A filter sees one row at a time.") \
	X(FILTER_REFUSED, REFUSAL, FEATURE_NOT_SUPPORTED, "%s is refused because %s", NULL, NULL) \
	X(CAPTURE_NEEDS_COLUMN, REFUSAL, DEPENDENT_OBJECTS_STILL_EXIST, \
	  "cannot drop column \"%s\" of table %s because it is in its capture's %s", NULL, \
	  "First call pglsn_kafka.capture() again without it. " OR_DROP_CAPTURE) \
	X(CAPTURE_KEEPS_TOPIC, WARNING, WARNING, "table %s stays captured to topic %s, and a table " \
	  "that takes its old name is not captured", NULL, "To hand the capture on to such a table, " \
	  "set source to it in pglsn_kafka.captures, in this transaction.") \
	X(CAPTURE_NEEDS_KEY, REFUSAL, DEPENDENT_OBJECTS_STILL_EXIST, \
	  "captured table %s cannot lose its key", NULL, "Drop the old key and add the new one in " \
	  "one ALTER TABLE. Or give the table REPLICA IDENTITY FULL, and pass key_columns to " \
	  "pglsn_kafka.capture(). " OR_DROP_CAPTURE) \
	X(CAPTURE_LACKS_COLUMN, REFUSAL, UNDEFINED_COLUMN, \
	  "table %s has no stored column \"%s\" for its capture's %s", NULL, NULL) \
	X(CAPTURE_REPEATS_COLUMN, REFUSAL, DUPLICATE_COLUMN, \
	  "column \"%s\" is in the capture's %s twice", NULL, "Name it once.") \
	X(CAPTURE_NESTED, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "table %s cannot be captured beside a table that it is a partition of", NULL, \
	  "Capture only one of them. pglsn_kafka.drop_capture() ends a capture.") \
	X(CAPTURE_WIDENS, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "an earlier capture left out columns or rows of table %s that this one would send", NULL, \
	  "Call pglsn_kafka.capture(), which keeps them out unless it names them.") \
	X(FILTER_USES_XML, REFUSAL, FEATURE_NOT_SUPPORTED, \
	  "the filter of captured table %s is refused because it uses %s", NULL, XML_HINT) \
	X(ATTACH_WIDENS, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, "an earlier capture left out " \
	  "columns or rows of table %s that the capture of %s would send", NULL, NULL) \
	X(CAPTURE_ENDS, WARNING, WARNING, "the capture of table %s ends with it, and its topic keeps " \
	  "its rows", NULL, "A table that takes its name needs pglsn_kafka.capture() again.") \
	X(FILTER_NEEDS_LABEL, REFUSAL, DEPENDENT_OBJECTS_STILL_EXIST, "cannot rename label \"%s\" " \
	  "because the filter of captured table %s tells it from \"%s\"", NULL, "First call " \
	  "pglsn_kafka.capture() again, with a filter that compares the column as text with both.") \
	X(CAPTURE_NEEDS_INDEX, REFUSAL, DEPENDENT_OBJECTS_STILL_EXIST, \
	  "cannot drop the index that is the replica identity of captured table %s", NULL, NULL) \
	X(SCHEMA_INCOMPATIBLE, WARNING, WARNING, "a schema registry with BACKWARD compatibility will " \
	  "refuse the new schema of captured table %s, since %s", "The table's events then wait, and " \
	  "once they fill pglsn_kafka.max_buffer, all other events wait too.", NULL) \
	X(LIST_NOT_SHARED, WARNING, WARNING, "the views and metrics of pglsn_kafka are out of date: %s", \
	  NULL, "Make room for dynamic shared memory, as in /dev/shm. Events are delivered meanwhile.") \
	X(CAPTURE_LOSES_COLUMN, WARNING, WARNING, "the dropped column leaves the columns of the " \
	  "capture of table %s, so a column that takes its name is not sent", NULL, \
	  "To have it sent, add it to columns in pglsn_kafka.captures.") \
	X(CAPTURE_ARGUMENT_LOST, WARNING, WARNING, "the capture of table %s has lost its%s", NULL, \
	  "If that is not meant, give them again. pglsn_kafka.capture() resets a topic or options " \
	  "that are left out.") \
	X(CAPTURE_REKEYED, WARNING, WARNING, "the rows of captured table %s get other keys in Kafka " \
	  "from now on, so their earlier records are not replaced", NULL, \
	  "If consumers keep rows by key, capture the table to a new topic.") \
	X(COLUMN_SENT_AS_NULL, WARNING, WARNING, "column \"%s\" of captured table %s is sent as " \
	  "null, since %s", NULL, "Give the table REPLICA IDENTITY FULL.") \
	X(KEY_WIDENS, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, "the capture of table %s leaves out " \
	  "column \"%s\", which would now be sent in the key", NULL, "To send it, first add it to " \
	  "columns in pglsn_kafka.capture(). To keep it out, pass other columns as key_columns.") \
	X(OPTION_VALUE_INVALID, REFUSAL, INVALID_PARAMETER_VALUE, "a capture's %s cannot be \"%s\"", \
	  NULL, NULL) \
	X(OPTION_IS_ARRAY, REFUSAL, INVALID_PARAMETER_VALUE, "a capture's %s cannot be an array", \
	  NULL, "Write one string, such as \"u,d\".") \
	X(OPTION_UNKNOWN, REFUSAL, INVALID_PARAMETER_VALUE, "a capture has no option \"%s\"", NULL, \
	  NULL) \
	X(OPTIONS_NOT_OBJECT, REFUSAL, INVALID_PARAMETER_VALUE, "a capture's options are not a JSON " \
	  "object", NULL, "Write them like '{\"decimal.handling.mode\": \"string\"}'.") \
	\
	/* Routes, views and formats */ \
	X(NO_SUCH_REMOTE_TABLE, REFUSAL, UNDEFINED_TABLE, "table %s does not exist on the remote " \
	  "server", NULL, "Write schema.table, with double quotes where SQL needs them.") \
	X(ROUTE_INCOMPLETE, REFUSAL, NULL_VALUE_NOT_ALLOWED, "a route needs a topic and a payload " \
	  "column", NULL, "Leave them out to use the columns topic and payload.") \
	X(NO_REMOTE_ROUTE, REFUSAL, UNDEFINED_OBJECT, "table %s has no route", NULL, \
	  "See pglsn_kafka.remote_routes. A table in pglsn_kafka.tables is relayed until it is taken " \
	  "out of that setting.") \
	X(TABLE_NEEDED, REFUSAL, UNDEFINED_TABLE, "%s needs an existing table", NULL, \
	  "Pass the table's name as the first argument.") \
	X(NO_ROUTE, REFUSAL, UNDEFINED_OBJECT, "table \"%s\" has no route", NULL, \
	  "See pglsn_kafka.routes. A table in pglsn_kafka.tables is relayed until it is taken out of " \
	  "that setting.") \
	X(NOT_AN_OUTBOX, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "%s %s is not an outbox of its own", NULL, NULL) \
	X(FORMAT_INCOMPLETE, REFUSAL, INVALID_PARAMETER_VALUE, "a format needs an outbox and a name", \
	  NULL, "Pass a relayed table or view, and raw, avro or json_schema. The format " \
	  "avro_ignore_unknown is avro without the members that a schema lacks.") \
	X(NOT_ROUTABLE, REFUSAL, WRONG_OBJECT_TYPE, "\"%s\" cannot have a route", NULL, \
	  "Route a table or an ordinary view of your own that is not temporary.") \
	X(VIEW_NOT_BUILT_IN, REFUSAL, FEATURE_NOT_SUPPORTED, \
	  "the view uses a type or function that is not built in", NULL, EXPRESSION_HINT) \
	X(ROUTE_NEEDS_COLUMN, REFUSAL, DEPENDENT_OBJECTS_STILL_EXIST, \
	  "cannot drop column \"%s\" of table %s because pglsn_kafka relays it", NULL, \
	  "First change the table's route with pglsn_kafka.add_route(), or stop relaying it: " \
	  "pglsn_kafka.drop_route(), or edit pglsn_kafka.tables.") \
	X(NAMESAKE_NOT_RELAYED, WARNING, UNDEFINED_COLUMN, \
	  "%s %s has a relayed %s's name but is not relayed", NULL, NULL) \
	X(OLD_VIEW_STILL_RELAYED, WARNING, WARNING, \
	  "view %s is still relayed, beside the view that has taken its name", NULL, \
	  "If the new one replaces it, drop it or its route in this transaction.") \
	X(VIEW_MISSED_ROWS, WARNING, WARNING, "rows that were inserted while there was no view %s " \
	  "were not sent", NULL, "Send them with pglsn_kafka.backfill().") \
	X(TABLE_UNLOGGED, WARNING, WARNING, \
	  "table %s is unlogged, so pglsn_kafka cannot relay its rows", NULL, NULL) \
	X(COPIED_ROWS_ARE_EVENTS, WARNING, WARNING, "the rows copied into table %s are events, " \
	  "because pglsn_kafka.tables matches it", NULL, "To keep a copy without sending it, roll " \
	  "back and make it in a schema that the setting does not match.") \
	X(VIEW_REFUSED, REFUSAL, FEATURE_NOT_SUPPORTED, "view %s cannot be relayed because %s", NULL, \
	  NULL) \
	X(LISTED_VIEW_REFUSED, WARNING, WARNING, \
	  "view %s is in pglsn_kafka.tables but is not relayed, because %s", NULL, NULL) \
	X(VIEW_PASSED_OVER, WARNING, WARNING, "view %s is not relayed, since it may only stand in " \
	  "for its table, which is", NULL, "To relay both, call pglsn_kafka.add_route() for the " \
	  "view. Otherwise take it out of pglsn_kafka.tables.") \
	X(VIEW_DROPPED, WARNING, WARNING, "rows inserted into table \"%s\" are no longer sent " \
	  "through view %s", NULL, "A new view of that name is relayed in the same way. Create it in " \
	  "this transaction, before any insert, and no row is missed.") \
	X(VIEW_KEEPS_TABLE, WARNING, WARNING, \
	  "relayed view %s goes on reading table %s, and not a table that takes its old name", NULL, \
	  "If one does, point the view at it with CREATE OR REPLACE VIEW in this transaction.") \
	X(TIMESTAMP_IN_SECONDS, WARNING, WARNING, "column \"%s\" of table %s gives a record a " \
	  "timestamp in 1970", NULL, "The column must count milliseconds, not seconds.") \
	X(TEMPLATE_INVALID, REFUSAL, INVALID_PARAMETER_VALUE, "invalid topic template \"%s\"", NULL, \
	  "Write a topic with ${column} where a column's value belongs.") \
	X(HEADER_COLUMNS_INVALID, REFUSAL, INVALID_PARAMETER_VALUE, "invalid header_columns", NULL, \
	  "Write a JSON object from header names, other than " HEADER_ID \
	  ", to column names, such as {\"type\": \"event_type\"}.") \
	X(FORMAT_UNKNOWN, REFUSAL, INVALID_PARAMETER_VALUE, "an outbox's format cannot be \"%s\"", \
	  NULL, "It can be raw, avro or json_schema. The format avro_ignore_unknown is avro without " \
	  "the members that a schema lacks.") \
	X(SUBJECT_INVALID, REFUSAL, INVALID_PARAMETER_VALUE, "invalid subject", NULL, SUBJECT_RULE \
	  ".") \
	X(SUBJECT_FOR_RAW, REFUSAL, INVALID_PARAMETER_VALUE, "the format raw has no subject", NULL, \
	  "Leave it out.") \
	X(SUBJECT_IS_TEMPLATE, REFUSAL, INVALID_PARAMETER_VALUE, "a subject is not a template", NULL, \
	  "Leave it out for <topic>-value.") \
	X(AUTOMATIC_ROUTE_FORMAT, REFUSAL, INVALID_PARAMETER_VALUE, \
	  "an automatic route cannot have a format", NULL, "Call pglsn_kafka.set_format().") \
	X(ROUTE_LACKS_COLUMN, REFUSAL, UNDEFINED_COLUMN, "%s %s has no column \"%s\" for its route", \
	  NULL, "Name columns exactly, without quotes, in pglsn_kafka.add_route().") \
	X(ROUTE_COLUMN_MISTYPED, REFUSAL, DATATYPE_MISMATCH, \
	  "column \"%s\" of %s %s cannot be its route's %s", NULL, NULL) \
	X(LISTED_VIEW_UNFIT, WARNING, FEATURE_NOT_SUPPORTED, \
	  "view %s in pglsn_kafka.tables is not relayed because %s", NULL, NULL) \
	X(LISTED_TABLE_MISSING, WARNING, UNDEFINED_TABLE, \
	  "table %s in pglsn_kafka.tables does not exist in database \"%s\"", NULL, NULL) \
	\
	/* One event or row */ \
	X(NO_SLOT_FOR_EVENTS, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, "the relay has no slot, so " \
	  "events from %s cannot be delivered", NULL, "pglsn_kafka.check() says what is missing.") \
	X(EVENT_NOT_UTF8, REFUSAL, UNTRANSLATABLE_CHARACTER, \
	  "the event has a character with no equivalent in UTF-8", NULL, "Send the payload as bytea.") \
	X(LETTER_AMBIGUOUS, REFUSAL, AMBIGUOUS_COLUMN, "%s may be another column now; correct the " \
	  "names in the payload, and make the header %s empty", NULL, NULL) \
	X(LETTER_VIEW_MISSING, REFUSAL, UNDEFINED_TABLE, \
	  "no view of that name is relayed; the letter's source can name another", NULL, NULL) \
	X(LETTER_NOT_OBJECT, REFUSAL, INVALID_TEXT_REPRESENTATION, "the payload is not a JSON object", \
	  NULL, NULL) \
	X(LETTERS_NOT_RETRIED, WARNING, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "%lld dead %s not retried yet", "With exactly_once, the relay must first get past the " \
	  "events before them.", "Clear what pglsn_kafka.stats says it waits for, and call " \
	  "pglsn_kafka.retry_dead_letters() again.") \
	X(FORMAT_HEADER_INVALID, REFUSAL, INVALID_PARAMETER_VALUE, "invalid header %s or %s", NULL, \
	  "The format can be raw, avro, avro_ignore_unknown or json_schema, and a subject needs one. " \
	  SUBJECT_RULE ".") \
	X(TOPIC_NULL, REFUSAL, INVALID_PARAMETER_VALUE, "the topic is NULL", NULL, TOPIC_RULE ".") \
	X(TOPIC_INVALID, REFUSAL, INVALID_PARAMETER_VALUE, "invalid topic \"%s\"", NULL, TOPIC_RULE \
	  ".") \
	X(HEADERS_INVALID, REFUSAL, INVALID_PARAMETER_VALUE, "%s", NULL, \
	  "Write them as {\"name\": \"value\"} or [{\"key\": \"name\", \"value\": \"value\"}].") \
	X(SUPPRESS_ENDS, WARNING, NO_ACTIVE_SQL_TRANSACTION, \
	  "suppress() ends with this statement, so later rows are still events", NULL, \
	  "Call it after BEGIN, in the transaction that writes the rows.") \
	X(TIME_ZONES_FULL, REFUSAL, PROGRAM_LIMIT_EXCEEDED, "it needs a new time zone, and the " \
	  "relay's memory for those is full until pglsn_kafka.restart()", NULL, NULL) \
	X(INPUT_MISSING, REFUSAL, UNDEFINED_COLUMN, "the row has no column %s", NULL, NULL) \
	X(TEXT_TOO_LARGE, REFUSAL, PROGRAM_LIMIT_EXCEEDED, "the %s takes more than 1 GB as text", \
	  NULL, NULL) \
	X(INPUT_IN_DOUBT, REFUSAL, INVALID_TEXT_REPRESENTATION, "column %s %s", NULL, NULL) \
	X(ROW_TOO_SLOW, REFUSAL, PROGRAM_LIMIT_EXCEEDED, \
	  "it ran for too long, past its %d ms of CPU time", NULL, NULL) \
	X(ROW_NEEDS_MEMORY, REFUSAL, PROGRAM_LIMIT_EXCEEDED, \
	  "it needs more than its %zu MB of memory", NULL, NULL) \
	X(EVENT_TOO_LARGE, REFUSAL, PROGRAM_LIMIT_EXCEEDED, "an event of more than 256 MB cannot be " \
	  "sent", NULL, "Store the data elsewhere and send a reference to it.") \
	X(BUDGET_OVERRUN, REFUSAL, PROGRAM_LIMIT_EXCEEDED, "a row has overrun its budget", NULL, NULL) \
	\
	/* verify() and repair() */ \
	X(TOPIC_READ_DENIED, REFUSAL, INSUFFICIENT_PRIVILEGE, \
	  "Kafka does not allow the relay's user to read topic \"%s\"", NULL, \
	  "verify() and repair() need the ACL Read on the topic, and none on a group.") \
	X(TOPIC_UNREADABLE, REFUSAL, CONNECTION_FAILURE, "could not read topic \"%s\": %s", NULL, \
	  "Check the brokers and the topic's other producers, and call the function again.") \
	X(COMPARISON_LACKS_KEY, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "table %s has no unique key by which to compare it with its topic", NULL, \
	  "Capture it with a primary key, or with key_columns that include those of a unique index.") \
	X(COMPARISON_IN_WRITER, REFUSAL, ACTIVE_SQL_TRANSACTION, \
	  "table %s cannot be compared with its topic in a transaction that has %s", \
	  "The topic shows that only after the commit.", "Commit first.") \
	X(COMPARISON_OVERTAKEN, REFUSAL, T_R_SERIALIZATION_FAILURE, \
	  "table %s or its capture was altered during the comparison with its topic", NULL, \
	  "Call the function again.") \
	X(COMPARISON_STALLED, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "%s cannot compare table %s with its topic while %s", NULL, \
	  "pglsn_kafka.check() and pglsn_kafka.capture_stats say why. Remove the cause, and call it " \
	  "again.") \
	X(COMPARISON_DENIED, REFUSAL, INSUFFICIENT_PRIVILEGE, \
	  "permission denied to compare records of topic \"%s\" that may not be from table %s", NULL, \
	  "That takes SELECT on pglsn_kafka.dead_letters, which also shows other tables' events.") \
	X(DELETES_WITHHELD, WARNING, WARNING, "repair() sends no deletes for table %s, because %s", \
	  NULL, "Capture the table to a new topic of its own. Or, to keep those keys, call " \
	  "pglsn_kafka.accept_stale().") \
	\
	/* Snapshots and backfill */ \
	X(CONDITION_NOT_EXPRESSION, REFUSAL, SYNTAX_ERROR, "the condition is not one expression", \
	  NULL, "Write only what would follow WHERE.") \
	X(BACKFILL_UNORDERED, WARNING, WARNING, "the rows of %s %s are sent in an arbitrary order", \
	  NULL, NULL) \
	X(BACKFILL_DENIED, REFUSAL, INSUFFICIENT_PRIVILEGE, "permission denied for function backfill", \
	  NULL, NULL) \
	X(NO_SNAPSHOT_WORKER, WARNING, CONFIGURATION_LIMIT_EXCEEDED, "pglsn_kafka has no background " \
	  "worker for a snapshot", NULL, "Raise max_worker_processes and restart the server.") \
	X(SNAPSHOT_ROLE_DROPPED, REFUSAL, UNDEFINED_OBJECT, \
	  "the role that asked for the snapshot was dropped", NULL, NULL) \
	X(SNAPSHOT_TOO_SLOW, REFUSAL, QUERY_CANCELED, "it takes over 30 seconds for a few rows", NULL, \
	  NULL) \
	X(SNAPSHOT_FAILED, WARNING, INTERNAL_ERROR, \
	  "the snapshot of table %s cannot go on (SQLSTATE %s)", NULL, \
	  "pglsn_kafka.snapshots says why. It is tried again until pglsn_kafka.cancel_snapshot().") \
	X(RETRY_KEYS_MALFORMED, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "the keys of the rows to retry are malformed", NULL, \
	  "Call pglsn_kafka.cancel_snapshot(), and take a snapshot of the table.") \
	X(SOURCE_OF_WRONG_KIND, REFUSAL, WRONG_OBJECT_TYPE, "the source is not a table or an " \
	  "ordinary view", NULL, "Pass the name of a relayed table or view.") \
	X(LIST_NOT_SEEN, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, "the relay may not know yet that " \
	  "%s %s is in pglsn_kafka.tables", "It has not seen an ALTER DATABASE or ALTER ROLE of its " \
	  "settings.", "Commit that change, call pglsn_kafka.restart(), and then backfill.") \
	X(SOURCE_NOT_RELAYED, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, "%s \"%s\" is not relayed", \
	  NULL, NULL) \
	X(REMOTE_SOURCE_NOT_RELAYED, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "the remote server has no relayed table %s", NULL, \
	  "Add it to pglsn_kafka.tables, or call pglsn_kafka.add_remote_route().") \
	X(PARTITIONS_CHANGED, REFUSAL, T_R_SERIALIZATION_FAILURE, \
	  "the table's partitions have changed", NULL, "Call it again.") \
	\
	/* The extension, its slots and its processes */ \
	X(RESET_FAILED, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, "the relay could not reset its " \
	  "slot", NULL, "Mend that, then call pglsn_kafka.reset_slot() again.") \
	X(RESET_AFTER_WRITE, REFUSAL, ACTIVE_SQL_TRANSACTION, \
	  "reset_slot() cannot run in a transaction that has written", \
	  "A new slot waits for every such transaction to end.", "Commit first.") \
	X(SLOT_BUSY, REFUSAL, OBJECT_IN_USE, "slot \"%s\" is in use by process %d", NULL, \
	  "Stop the other reader first.") \
	X(REMOTE_SLOT_LEFT, WARNING, WARNING, \
	  "slot \"%s\" is left on the server that the relay has read, since %s", NULL, NULL) \
	X(DECODER_UNKNOWN, REFUSAL, INVALID_PARAMETER_VALUE, \
	  "there is no decoder \"%s\" for this database", NULL, "Pass native or wal2json.") \
	X(NO_READABLE_SLOT, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "the relay has no slot that can be read", NULL, "A new slot gets the decoder in " \
	  "pglsn_kafka.decoder. pglsn_kafka.check() says what is missing.") \
	X(NOT_INSTALLED, REFUSAL, INTERNAL_ERROR, "extension pglsn_kafka is not installed", NULL, \
	  "Run CREATE EXTENSION pglsn_kafka in this database.") \
	X(CHANGE_DENIED, REFUSAL, INSUFFICIENT_PRIVILEGE, \
	  "permission denied to change table pglsn_kafka.%s", NULL, NULL) \
	X(DROPPED_HAD_REMOTE_SLOT, WARNING, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "the dropped database has relayed a remote server, through slot \"%s\"", NULL, NULL) \
	X(RELAY_NOT_READY, WARNING, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "the relay is not ready, so events are not kept for it yet", NULL, NULL) \
	X(DROP_WITH_REMOTE_SLOT, REFUSAL, OBJECT_IN_USE, "cannot drop extension pglsn_kafka while it " \
	  "has a slot on a remote server", NULL, "Let the relay run until pglsn_kafka.flush() " \
	  "returns true, and then call pglsn_kafka.drop_slot().") \
	X(DROP_WITH_QUEUE, REFUSAL, OBJECT_IN_USE, "cannot drop extension pglsn_kafka while queued " \
	  "events remain", NULL, "Let the relay run until pglsn_kafka.flush() returns true, or give " \
	  "them up with DELETE FROM pglsn_kafka.queued_events.") \
	X(DROP_WITH_BACKLOG, REFUSAL, OBJECT_IN_USE, "cannot drop extension pglsn_kafka while events " \
	  "may be undelivered", NULL, "Let the relay run until pglsn_kafka.flush() returns true, or " \
	  "give up the events with pglsn_kafka.drop_slot().") \
	X(DROP_WITH_LETTERS, REFUSAL, OBJECT_IN_USE, "cannot drop extension pglsn_kafka while dead " \
	  "letters remain", NULL, "Send them with pglsn_kafka.retry_dead_letters(), or give them up " \
	  "with DELETE FROM pglsn_kafka.dead_letters.") \
	X(PUBLISHING_DENIED, REFUSAL, INSUFFICIENT_PRIVILEGE, "permission denied to %s table \"%s\"", \
	  NULL, "The role needs SELECT on the table, with no row-level security.") \
	X(EVENT_NOT_BLOCKING, REFUSAL, INVALID_PARAMETER_VALUE, "event \"%s\" does not block the " \
	  "relay", NULL, "Pass the blocked_event_id that pglsn_kafka.stats shows.") \
	X(SKIP_PENDING, REFUSAL, QUERY_CANCELED, "the relay has not skipped event \"%s\" yet", NULL, \
	  "It will when it next reaches the event. See pglsn_kafka.stats.") \
	X(SKIP_STALLED, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, "the relay did not %s skipping " \
	  "topic \"%s\"", NULL, "It must be reading its slot. See pglsn_kafka.stats.") \
	X(NOT_A_TOPIC, REFUSAL, INVALID_PARAMETER_VALUE, "\"%s\" is not the name of a topic", \
	  TOPIC_RULE ".", "Pass the topic that last_error in pglsn_kafka.stats names.") \
	X(LIBRARY_TOO_OLD, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "the loaded pglsn_kafka library is older than the extension", NULL, "Restart the server.") \
	X(FOREIGN_OBJECT, REFUSAL, INSUFFICIENT_PRIVILEGE, \
	  "%s is in the extension's schema, but belongs to role \"%s\"", "It could be taken for one " \
	  "of the extension's objects.", "Drop it, or move it to another schema.") \
	X(FOREIGN_OBJECT_RENAMED, WARNING, WARNING, \
	  "%s was renamed to \"%s\", since extension pglsn_kafka now has that name", NULL, \
	  "Move it to a schema of your own, and give it its name again there.") \
	X(REMOTE_CHECK_SLOW, REFUSAL, CONNECTION_FAILURE, "the remote server took more than %d " \
	  "seconds to answer", NULL, "Check pglsn_kafka.remote, and the network.") \
	X(LOGIN_CHECK_SLOW, REFUSAL, CONNECTION_FAILURE, "the replication login took more than %d " \
	  "seconds", NULL, "Check the host and port in pglsn_kafka.conninfo.") \
	X(TRIGGER_REPLACE_DENIED, REFUSAL, INSUFFICIENT_PRIVILEGE, \
	  "permission denied to replace a trigger on a table of pglsn_kafka", NULL, \
	  "Leave out OR REPLACE, and give the trigger a new name.") \
	X(TRIGGER_FUNCTION_DENIED, REFUSAL, INSUFFICIENT_PRIVILEGE, "permission denied to put a " \
	  "superuser's function on a table of pglsn_kafka", "The trigger would run as a superuser " \
	  "for the extension's changes.", "Have a superuser create the trigger.") \
	X(PLUGIN_OPTION_INVALID, REFUSAL, INVALID_PARAMETER_VALUE, \
	  "invalid option \"%s\" for output plugin pglsn_kafka", NULL, NULL) \
	X(UNLISTED_SLOT, WARNING, WARNING, \
	  "database \"%s\" is not in pglsn_kafka.databases, but its slot \"%s\" still holds WAL", \
	  NULL, "List it again, or run SELECT pglsn_kafka.drop_slot() in it.") \
	X(LAUNCHER_TROUBLE, WARNING, WARNING, "%s", NULL, NULL) \
	X(HTTP_SOCKETS_UNKNOWN, REFUSAL, INTERNAL_ERROR, "could not get the HTTP server's sockets", \
	  NULL, NULL) \
	X(HTTP_CANNOT_LISTEN, WARNING, CONFIG_FILE_ERROR, "%s", \
	  "Events are still relayed, and the port is tried again every second.", NULL) \
	X(TOO_MANY_SERIES, REFUSAL, INTERNAL_ERROR, "too many Prometheus series", NULL, NULL) \
	X(LETTERS_STORED, WARNING, WARNING, "pglsn_kafka stored %llu dead letter%s in database " \
	  "\"%s\"", NULL, "See pglsn_kafka.dead_letters, and pglsn_kafka.retry_dead_letters().") \
	X(SENDER_OF_OTHER_RELEASE, WARNING, WARNING, "the pglsn_kafka sender is version %s, and the " \
	  "loaded library is %s", NULL, SENDER_VERSION_HINT) \
	X(SLOT_UNUSED, WARNING, WARNING, "slot \"%s\"%s is no longer used by pglsn_kafka", NULL, NULL) \
	X(START_LSN_PASSED, WARNING, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "pglsn_kafka.start_lsn %X/%X is not applied: the slot is at %X/%X, and cannot go back", \
	  NULL, "Send earlier rows again with pglsn_kafka.backfill(), and reset the setting.") \
	X(SET_NOT_ACCEPTED, REFUSAL, FEATURE_NOT_SUPPORTED, \
	  "set-valued function called in context that cannot accept a set", NULL, "Call it in FROM.") \
	X(ON_STANDBY, REFUSAL, READ_ONLY_SQL_TRANSACTION, "the relay does not run on a standby", NULL, \
	  "Call this function on the primary.") \
	X(DATABASE_NOT_RELAYED, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "database \"%s\" is not relayed", NULL, "Add it to pglsn_kafka.databases and reload. If it " \
	  "is there, pglsn_kafka.check() says what is wrong.") \
	X(PREPARE_HOLDS_RELAY, REFUSAL, FEATURE_NOT_SUPPORTED, "cannot PREPARE a transaction that " \
	  "keeps the relay of pglsn_kafka stopped", NULL, "Change a remote route, or call " \
	  "pglsn_kafka.drop_slot() or pglsn_kafka.switch_decoder(), in a transaction of its own.") \
	X(NOT_PRELOADED, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, "pglsn_kafka is not preloaded", \
	  NULL, "Add pglsn_kafka to shared_preload_libraries and restart the server.") \
	X(TABLE_BUSY, REFUSAL, LOCK_NOT_AVAILABLE, "the table is busy", NULL, NULL) \
	X(REGISTRY_NOT_SET, WARNING, OBJECT_NOT_IN_PREREQUISITE_STATE, "this format needs a schema " \
	  "registry, so its events wait", NULL, "Set pglsn_kafka.schema_registry, and reload.") \
	X(NOT_WITH_REMOTE, REFUSAL, FEATURE_NOT_SUPPORTED, "%s does not work with pglsn_kafka.remote " \
	  "yet", "This database only hosts the relay of another server.", NULL) \
	X(NOT_A_TABLE_NAME, REFUSAL, INVALID_NAME, "\"%s\" is not the name of a table", NULL, \
	  "Write schema.table, with double quotes where SQL needs them.") \
	X(SCHEMA_OUTDATED, REFUSAL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "extension pglsn_kafka is at version %s, and its library at %s", \
	  "A relay updates the extension when it starts, unless it is paused.", \
	  "Run ALTER EXTENSION pglsn_kafka UPDATE as a superuser, or wait for the relay.") \
	X(REMOTE_PROMOTED, WARNING, WARNING, "the remote server of pglsn_kafka was promoted from " \
	  "timeline %u to %u", "It has the slot, and all the WAL that the relay had read.", NULL)
/* clang-format on */

#endif
