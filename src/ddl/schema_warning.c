/*
 * The schemas are those that the relay would make, field by field (format/field.h). The envelope
 * around them never changes, unless the capture takes the other envelope.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "common/clock.h"
#include "ddl/schema_warning.h"
#include "format/avro_compatibility.h"
#include "format/field.h"
#include "server/encoding.h"
#include "server/problem.h"
#include "settings/settings.h"
#include "store/captures.h"

/* A session's changes are one migration until a transaction follows the last by more than this. */
#define MIGRATION_US SECONDS(10)

typedef enum Subject
{
	SUBJECT_KEY,
	SUBJECT_VALUE
} Subject;

typedef struct Refusal
{
	const char *cause;		 /* follows "since"; NULL if there is no refusal */
	const char *alternative; /* a sentence after a space, or empty */
} Refusal;

/* A table's capture before the migration first changed it. */
typedef struct Original
{
	Oid table;
	char *topic;
	char *capture;
} Original;

static struct
{
	MemoryContext context;
	List *originals;
	FullTransactionId transaction; /* of its last change, and when that was */
	Instant changed_at;
} migration;

static const char *
topic_of(const Description *table)
{
	return capture_topic(table->capture,
						 captures_topic_prefix(settings_for_database()->topic_prefix),
						 &table->table);
}

/* NULL unless the subject's schema has the column. */
static const ConnectSchema *
schema_of(const Capture *capture, Subject subject, const char *name)
{
	int at = capture_find_field(capture, name);
	const CaptureField *column = at >= 0 ? list_nth(capture->fields, at) : NULL;
	Field field;

	if (!column ||
		!(subject == SUBJECT_KEY ? names_find(capture->key, name) >= 0 : column->is_sent))
		return NULL;
	field_init(&field, column, &capture->options);
	return field.type.schema;
}

static Refusal
describe(AvroMismatch mismatch, Subject subject, const char *column)
{
	if (mismatch == AVRO_TAKES_NO_NULL)
		return (Refusal){psprintf("column \"%s\" becomes NOT NULL", column),
						 " A CHECK constraint in place of NOT NULL leaves the schema as it is."};
	if (mismatch == AVRO_OTHER_TYPE)
		return (Refusal){psprintf("column \"%s\" gets a type as which its earlier values cannot "
								  "be read",
								  column),
						 ""};
	if (subject == SUBJECT_KEY)
		return (Refusal){psprintf("earlier keys lack column \"%s\"", column), ""};
	return (Refusal){
		psprintf("earlier records lack column \"%s\", which is NOT NULL and has no default in the "
				 "schema",
				 column),
		" A column that takes NULL can always be added or renamed."};
}

/* Why a registry that has the subject's schema for `before` refuses that for `after`. */
static Refusal
find_refusal(const Capture *before, const Capture *after, Subject subject)
{
	if (subject == SUBJECT_KEY && !before->key)
		return (Refusal){0};
	if (subject == SUBJECT_VALUE && before->options.is_flat != after->options.is_flat)
		return (Refusal){"its envelope changes", ""};
	foreach_ptr(const CaptureField, column, after->fields)
	{
		const ConnectSchema *reader = schema_of(after, subject, column->name);
		AvroMismatch mismatch =
			reader ? avro_compatibility_of_field(reader, schema_of(before, subject, column->name))
				   : AVRO_READABLE;

		if (mismatch)
			return describe(mismatch, subject, column->name);
	}
	return (Refusal){0};
}

/* The capture as it was before the migration. `old` is the table before the present change. */
static const Capture *
find_original(const Description *old, const char *topic)
{
	MemoryContext caller;
	Original *original;

	if (!migration.context)
		migration.context =
			AllocSetContextCreate(TopMemoryContext, "migration", ALLOCSET_SMALL_SIZES);
	if (!FullTransactionIdEquals(migration.transaction, GetTopFullTransactionId()) &&
		clock_now() - migration.changed_at > MIGRATION_US)
	{
		migration.originals = NIL;
		MemoryContextReset(migration.context);
	}
	migration.transaction = GetTopFullTransactionId();
	migration.changed_at = clock_now();
	foreach_ptr(const Original, each, migration.originals)
		if (each->table == old->table.oid && strcmp(each->topic, topic) == 0)
			return capture_parse(each->capture);

	caller = MemoryContextSwitchTo(migration.context);
	original = palloc(sizeof(Original));
	*original = (Original){old->table.oid, pstrdup(topic), capture_print(old->capture)};
	migration.originals = lappend(migration.originals, original);
	MemoryContextSwitchTo(caller);
	return old->capture;
}

void
schema_warning_of_change(const Description *old, const Description *current)
{
	const Capture *original;
	const char *topic;

	if (old->capture->options.format != FORMAT_AVRO ||
		current->capture->options.format != FORMAT_AVRO ||
		strcmp(topic = topic_of(current), topic_of(old)) != 0)
		return;
	encoding_init();
	original = find_original(old, topic);
	for (Subject subject = SUBJECT_KEY; subject <= SUBJECT_VALUE; subject++)
	{
		Refusal refusal = find_refusal(old->capture, current->capture, subject);
		const char *condition = "";

		if (!refusal.cause && !find_refusal(original, old->capture, subject).cause)
		{
			refusal = find_refusal(original, current->capture, subject);
			condition =
				", unless a record was sent since this session's earlier change of the table";
		}
		if (refusal.cause)
			problem_warn_hint(
				PROBLEM(SCHEMA_INCOMPATIBLE, description_name(current),
						psprintf("%s%s", refusal.cause, condition)),
				"Set the compatibility of subject \"%s-%s\" to NONE until the table's next record "
				"is sent, or undo this change before the table's next write.%s",
				topic, subject == SUBJECT_KEY ? "key" : "value", refusal.alternative);
	}
}
