/*
 * One statement reads the captures, jobs, mendings and marks, so that all are as of one moment. It
 * has no join whose cost the planner could misjudge: the rows come sorted by table, and each
 * table's are compared here.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/xid8.h"

#include "server/sql.h"
#include "settings/settings.h"
#include "store/capture_state.h"
#include "store/captures.h"
#include "store/installation.h"
#include "store/snapshot_jobs.h"

/* The columns of that statement. A table's rows come in the order of RowKind. */
enum
{
	COLUMN_SOURCE,
	COLUMN_KIND,
	COLUMN_ID,
	COLUMN_WORD,
	COLUMN_TEXT,
	COLUMN_NUMBER,
	COLUMN_LSN,
	COLUMN_COMMIT_LSN,
	COLUMN_SNAPSHOT,
	COLUMN_TIME
};

typedef enum RowKind
{
	ROW_OF_CAPTURE,
	ROW_OF_JOB,
	ROW_OF_MENDING,
	ROW_OF_MARK
} RowKind;

#define AS_NUMBER(time) "(extract(epoch FROM " time " - '2000-01-01 UTC') * 1000000)::int8"
#define AS_OFFSET(lsn) "(" lsn " - '0/0')::text"
#define IS_WANTED "($1 IS NULL OR source = $1::oid)"

/* clang-format off */
static const char *const read_rows =
	"SELECT source::oid, 0, 0::int8, topic, NULL, NULL, NULL, NULL, NULL::pg_snapshot, NULL::int8 "
	"FROM pglsn_kafka.captures WHERE " IS_WANTED " UNION ALL "
	"SELECT source, 1, id, CASE WHEN " SNAPSHOT_JOB_IS_RETRY " THEN 'retry' "
	"WHEN " SNAPSHOT_JOB_HAS_ALL_AHEAD " THEN 'ahead' END, error, mending::text, NULL, NULL, NULL, NULL "
	"FROM pglsn_kafka.snapshot_jobs WHERE " IS_WANTED " AND NOT " SNAPSHOT_JOB_IS_FINISHED " UNION ALL "
	"SELECT source, 2, id, kind, note, xid::text, " AS_OFFSET("lsn") ", NULL, snapshot, " AS_NUMBER("made_at") " "
	"FROM pglsn_kafka.mendings WHERE " IS_WANTED " UNION ALL "
	"SELECT source, 3, id, cause, words, xid::text, " AS_OFFSET("lsn") ", " AS_OFFSET("commit_lsn") ", "
	"snapshot, " AS_NUMBER("since") " FROM pglsn_kafka.stale_marks WHERE " IS_WANTED " ORDER BY 1, 2, 3";
/* clang-format on */

/* Where a mark's cause, or the beginning of a mending, lies among the transactions. */
typedef struct Moment
{
	uint64 xid;
	XLogRecPtr lsn;
	XLogRecPtr commit_lsn; /* only for a mark from the stream */
	const char *snapshot;  /* for all others */
} Moment;

typedef struct StoredMark
{
	int64 id;
	StaleCause cause;
	const char *text;
	Moment moment;
	TimestampTz since;
	bool is_cleared;
} StoredMark;

typedef struct StoredMending
{
	int64 id;
	MendingKind kind;
	const char *note;
	Moment moment;
	TimestampTz made_at;
	bool is_pending; /* it has an unfinished job */
} StoredMending;

/* One table, while its rows are read. */
typedef struct Reading
{
	CaptureState *state;
	List *pending; /* of char *: the ids of the mendings that have an unfinished job */
	bool has_retry;
	bool has_all_ahead; /* a whole snapshot has yet to begin */
} Reading;

static const StaleCauses cleared_by[MENDING_KIND_COUNT] = {
	[MENDING_BEGUN] = STALE_ALL,
	[MENDING_ACCEPTED] = STALE_ALL,
	[MENDING_REPAIRED] = STALE_ALL & ~STALE_ONLY(STALE_SKIPPING),
	[MENDING_ROWS] = STALE_MENDED_BY_ROWS,
	[MENDING_RETRIED] = STALE_ONLY(STALE_DEAD_LETTER),
	[MENDING_UNSKIPPED] = STALE_ONLY(STALE_SKIPPING)};

const char *
capture_state_phase_name(CapturePhase phase)
{
	static const char *const names[CAPTURE_PHASE_COUNT] = {"streaming", "snapshot", "stale"};

	return names[phase];
}

static uint64
number_of(const char *text)
{
	return text ? strtoull(text, NULL, 10) : 0;
}

static Moment
moment_of(char *const *row)
{
	return (Moment){number_of(row[COLUMN_NUMBER]), number_of(row[COLUMN_LSN]),
					number_of(row[COLUMN_COMMIT_LSN]), row[COLUMN_SNAPSHOT]};
}

/* Whether whoever sees what happened at `later` also sees what happened at `earlier`. */
static bool
is_before(const Moment *earlier, const Moment *later)
{
	if (earlier->xid == later->xid)
		return earlier->lsn < later->lsn;
	if (!later->snapshot)
		return earlier->commit_lsn && earlier->commit_lsn < later->commit_lsn;
	return DatumGetBool(DirectFunctionCall2(
		pg_visible_in_snapshot, FullTransactionIdGetDatum(FullTransactionIdFromU64(earlier->xid)),
		DirectFunctionCall1(pg_snapshot_in, CStringGetDatum(later->snapshot))));
}

/* NULL if the table has been dropped since the statement began. */
static CaptureState *
take_capture(char *const *row, const char *prefix)
{
	Oid table = atooid(row[COLUMN_SOURCE]);
	TableName name = {table, get_namespace_name(get_rel_namespace(table)), get_rel_name(table)};
	CaptureState *state;

	if (!name.schema || !name.name)
		return NULL;
	state = palloc(sizeof(CaptureState));
	*state = (CaptureState){
		.table = table,
		.name = quote_qualified_identifier(name.schema, name.name),
		.topic = capture_topic(&(Capture){.topic = row[COLUMN_WORD]}, prefix, &name)};
	return state;
}

static void
take_job(Reading *reading, char *const *row)
{
	CaptureState *state = reading->state;
	const char *word = row[COLUMN_WORD] ? row[COLUMN_WORD] : "";
	int64 *id = palloc(sizeof(int64));

	*id = (int64) number_of(row[COLUMN_ID]);
	state->jobs = lappend(state->jobs, id);
	state->phase = CAPTURE_SNAPSHOT;
	if (!state->job_error)
		state->job_error = row[COLUMN_TEXT];
	if (row[COLUMN_NUMBER] && names_find(reading->pending, row[COLUMN_NUMBER]) < 0)
		reading->pending = lappend(reading->pending, row[COLUMN_NUMBER]);
	reading->has_retry |= strcmp(word, "retry") == 0;
	reading->has_all_ahead |= strcmp(word, "ahead") == 0;
}

static void
take_mending(Reading *reading, char *const *row)
{
	CaptureState *state = reading->state;
	StoredMending *mending = palloc(sizeof(StoredMending));

	*mending = (StoredMending){.id = (int64) number_of(row[COLUMN_ID]),
							   .kind = stale_marks_parse_kind(row[COLUMN_WORD]),
							   .note = row[COLUMN_TEXT],
							   .moment = moment_of(row),
							   .made_at = (TimestampTz) number_of(row[COLUMN_TIME])};
	if (mending->kind == MENDING_KIND_COUNT)
		return;
	mending->is_pending = mending->kind == MENDING_RETRIED
							  ? reading->has_retry
							  : names_find(reading->pending, row[COLUMN_ID]) >= 0;
	if (mending->kind == MENDING_VERIFIED || mending->kind == MENDING_BEGUN)
		state->verified_at = mending->kind == MENDING_VERIFIED ? mending->made_at : 0;
	state->mendings = lappend(state->mendings, mending);
}

/* What the mendings that began after a mark do to it. */
typedef struct Judgement
{
	bool is_mended;
	bool is_accepted;
	bool will_be_mended;
	bool will_be_by_snapshot;
	bool needs_no_snapshot;
	const char *refusal;
} Judgement;

static Judgement
judge(const Reading *reading, const StoredMark *mark)
{
	StaleCauses cause = STALE_ONLY(mark->cause);
	bool by_snapshot = reading->has_all_ahead && (cause & STALE_MENDED_BY_ROWS);
	Judgement judgement = {.will_be_mended = by_snapshot,
						   .will_be_by_snapshot = by_snapshot,
						   .needs_no_snapshot =
							   reading->has_all_ahead || !(cause & STALE_STARTS_SNAPSHOT)};

	foreach_ptr(const StoredMending, mending, reading->state->mendings)
	{
		MendingKind kind = mending->kind;

		if (!is_before(&mark->moment, &mending->moment))
			continue;
		judgement.needs_no_snapshot |=
			kind == MENDING_ROWS || kind == MENDING_REPAIRED || kind == MENDING_DECLINED;
		if (kind == MENDING_REFUSED)
			judgement.refusal = mending->note;
		if (!(cleared_by[kind] & cause))
			continue;
		judgement.will_be_mended |= mending->is_pending;
		judgement.will_be_by_snapshot |= mending->is_pending && kind == MENDING_ROWS;
		judgement.is_accepted |= kind == MENDING_ACCEPTED;
		judgement.is_mended |= kind != MENDING_ACCEPTED && !mending->is_pending;
	}
	return judgement;
}

static void
take_mark(Reading *reading, char *const *row)
{
	CaptureState *state = reading->state;
	StoredMark *mark = palloc(sizeof(StoredMark));
	StaleCauses cause;
	Judgement judgement;

	*mark = (StoredMark){.id = (int64) number_of(row[COLUMN_ID]),
						 .text = row[COLUMN_TEXT],
						 .moment = moment_of(row),
						 .since = (TimestampTz) number_of(row[COLUMN_TIME])};
	if (!stale_cause_parse(row[COLUMN_WORD], &mark->cause))
		return;
	cause = STALE_ONLY(mark->cause);
	judgement = judge(reading, mark);
	mark->is_cleared = judgement.is_mended || judgement.is_accepted;
	state->marks = lappend(state->marks, mark);
	if (judgement.is_accepted && !judgement.is_mended)
		state->accepted |= cause;
	if (mark->is_cleared)
		return;
	state->causes |= cause;
	state->stale_since = state->stale_since ? Min(state->stale_since, mark->since) : mark->since;
	if (!judgement.will_be_mended)
		state->unmended |= cause;
	if (!judgement.will_be_by_snapshot)
		state->phase = CAPTURE_STALE;
	if (!judgement.needs_no_snapshot)
	{
		state->wants_snapshot = mark->id;
		state->refusal = judgement.refusal;
	}
}

/* The newest mark of this cause, or NULL. With `is_live`, only one that is not cleared. */
static const StoredMark *
find_newest(const CaptureState *state, StaleCause cause, bool is_live)
{
	const StoredMark *newest = NULL;

	/* A relay that reads the stream again adds an earlier cause after a later one. */
	foreach_ptr(const StoredMark, mark, state->marks)
		if (mark->cause == cause && !(is_live && mark->is_cleared) &&
			!(newest && is_before(&mark->moment, &newest->moment)))
			newest = mark;
	return newest;
}

/*
 * Whether no slot keeps the changes that commit now, and none will until reset_slot(). A new
 * installation's relay makes its slot unasked. A standby cannot see its primary's slot, nor a host
 * that of a remote server.
 */
static bool
has_lost_slot(void)
{
	Installation installation;

	if (!installation_read(&installation))
		return false;
	if (installation.status != INSTALLATION_ACTIVE)
		return installation.status == INSTALLATION_DROPPED ||
			   installation.status == INSTALLATION_RESTORED;
	return !RecoveryInProgress() && !settings_for_database()->remote[0] &&
		   !installation_has_slot(&installation);
}

/*
 * While the slot is lost the gap goes on, so no mending clears it, and it needs no mark. Without a
 * mark to give its beginning, the gap counts from the last mending that could have cleared one.
 */
static void
take_open_gap(CaptureState *state)
{
	TimestampTz since = 0;

	state->has_lost_slot = true;
	state->phase = CAPTURE_STALE;
	state->unmended |= STALE_ONLY(STALE_GAP);
	if (!(state->lacks_gap_mark = !(state->causes & STALE_ONLY(STALE_GAP))))
		return;
	state->causes |= STALE_ONLY(STALE_GAP);
	foreach_ptr(const StoredMending, mending, state->mendings)
		if (cleared_by[mending->kind] & STALE_ONLY(STALE_GAP))
			since = Max(since, mending->made_at);
	since = since ? since : GetCurrentStatementStartTimestamp();
	state->stale_since = state->stale_since ? Min(state->stale_since, since) : since;
}

static void
finish_state(CaptureState *state)
{
	for (StaleCause cause = 0; state->causes && cause < STALE_CAUSE_COUNT; cause++)
	{
		const StoredMark *mark = find_newest(state, cause, true);
		const char *text = mark && mark->text ? mark->text : stale_cause_text(cause);

		if (state->causes & STALE_ONLY(cause))
			state->texts = lappend(state->texts, unconstify(char *, text));
	}

	/* A snapshot would give each row a second key in the topic. */
	if (state->causes & STALE_FORBIDS_DELETES)
		state->wants_snapshot = 0;
}

/* With `ended`, the one table has no row in captures, and that is the state to fill in. */
static List *
read_states(const char *table, CaptureState *ended)
{
	const char *prefix = captures_topic_prefix(settings_for_database()->topic_prefix);
	Reading reading = {.state = ended};
	List *states = ended ? list_make1(ended) : NIL;
	bool is_in_gap;

	foreach_row(row, sql(read_rows, table))
	{
		RowKind kind = (RowKind) number_of(row[COLUMN_KIND]);

		if (kind == ROW_OF_CAPTURE && !ended &&
			(reading = (Reading){.state = take_capture(row, prefix)}).state)
			states = lappend(states, reading.state);
		if (!reading.state || reading.state->table != atooid(row[COLUMN_SOURCE]))
			continue;
		if (kind == ROW_OF_JOB)
			take_job(&reading, row);
		else if (kind == ROW_OF_MENDING)
			take_mending(&reading, row);
		else if (kind == ROW_OF_MARK)
			take_mark(&reading, row);
	}
	is_in_gap = states && !ended && has_lost_slot();
	foreach_ptr(CaptureState, state, states)
	{
		if (is_in_gap)
			take_open_gap(state);
		finish_state(state);
	}
	return states;
}

List *
capture_state_read_all(void)
{
	return read_states(NULL, NULL);
}

CaptureState *
capture_state_read(Oid table)
{
	List *states = read_states(OID_TEXT(table), NULL);

	return states ? linitial(states) : NULL;
}

CaptureState *
capture_state_read_ended(Oid table)
{
	CaptureState *state = palloc0(sizeof(CaptureState));

	state->table = table;
	return linitial(read_states(OID_TEXT(table), state));
}

uint64
capture_state_fingerprint(void)
{
	return number_of(sql_value(sql(
		"SELECT sum(hashint8(id)) FROM (SELECT id FROM pglsn_kafka.stale_marks "
		"UNION ALL SELECT id FROM pglsn_kafka.mendings UNION ALL "
		"SELECT CASE WHEN finished_at IS NULL THEN id ELSE -id END FROM pglsn_kafka.snapshot_jobs) ids")));
}

Unseen
capture_state_unseen_by(const CaptureState *state, int64 mending)
{
	const Moment *repair = NULL;
	Unseen unseen = {0};

	foreach_ptr(const StoredMending, stored, state->mendings)
		if (stored->id == mending)
			repair = &stored->moment;
	foreach_ptr(const StoredMending, stored, state->mendings)
		unseen.has_other_topic |=
			stored->kind == MENDING_BEGUN &&
			(repair ? !is_before(&stored->moment, repair) : stored->id > mending);
	foreach_ptr(const StoredMark, mark, state->marks)
		if (!repair || !is_before(&mark->moment, repair))
			unseen.causes |= STALE_ONLY(mark->cause);
	return unseen;
}

static void
append_id(StringInfo ids, int64 id)
{
	appendStringInfo(ids, "%s" INT64_FORMAT, ids->len ? "," : "", id);
}

/* A row that a session has locked is left for another time. */
static void
remove_rows(const char *name, Oid table, const StringInfoData *ids)
{
	if (ids->len > 0)
		sql(psprintf("DELETE FROM pglsn_kafka.%s WHERE ctid = ANY (ARRAY(SELECT ctid "
					 "FROM pglsn_kafka.%s WHERE source = $1::oid AND id = ANY ($2::int8[]) "
					 "FOR UPDATE SKIP LOCKED))",
					 name, name),
			OID_TEXT(table), psprintf("{%s}", ids->data));
}

/*
 * Whatever clears a mark also clears the earlier ones of its cause, so the newest stands for them.
 * It takes over the time of the oldest that is not cleared.
 */
static void
tidy_marks(const CaptureState *state, StaleCause cause)
{
	const StoredMark *newest = find_newest(state, cause, false);
	const StoredMark *oldest = newest;
	StringInfoData ids;

	if (!newest)
		return;
	initStringInfo(&ids);
	foreach_ptr(const StoredMark, mark, state->marks)
	{
		bool is_same =
			mark->moment.xid == newest->moment.xid && mark->moment.lsn == newest->moment.lsn;

		if (mark == newest || mark->cause != cause ||
			!(is_same || is_before(&mark->moment, &newest->moment)))
			continue;
		append_id(&ids, mark->id);
		if (!mark->is_cleared && mark->since < oldest->since)
			oldest = mark;
	}
	if (oldest != newest)
		sql("UPDATE pglsn_kafka.stale_marks SET since = (SELECT since FROM pglsn_kafka.stale_marks "
			"WHERE source = $1::oid AND id = $3::int8) WHERE source = $1::oid AND id = $2::int8",
			OID_TEXT(state->table), INT64_TEXT(newest->id), INT64_TEXT(oldest->id));
	remove_rows("stale_marks", state->table, &ids);
}

/* A mending is needless once a later one of its kind has no unfinished job. */
static void
tidy_mendings(const CaptureState *state)
{
	const StoredMending *newest[MENDING_KIND_COUNT] = {0};
	StringInfoData ids;

	initStringInfo(&ids);
	foreach_ptr(const StoredMending, mending, state->mendings)
		if (!mending->is_pending)
			newest[mending->kind] = mending;
	foreach_ptr(const StoredMending, mending, state->mendings)
		if (!mending->is_pending && is_before(&mending->moment, &newest[mending->kind]->moment))
			append_id(&ids, mending->id);
	remove_rows("mendings", state->table, &ids);
	pfree(ids.data);
}

#define REMOVE_ORPHANS(name)                                                                       \
	"DELETE FROM pglsn_kafka." name " WHERE ctid = ANY (ARRAY(SELECT ctid FROM pglsn_kafka." name  \
	" WHERE source NOT IN (SELECT source::oid FROM pglsn_kafka.captures) FOR UPDATE SKIP LOCKED))"

void
capture_state_tidy(const List *states)
{
	foreach_ptr(const CaptureState, state, states)
	{
		for (StaleCause cause = 0; list_length(state->marks) > 1 && cause < STALE_CAUSE_COUNT;
			 cause++)
			tidy_marks(state, cause);
		tidy_mendings(state);
	}
	sql(REMOVE_ORPHANS("stale_marks"));
	sql(REMOVE_ORPHANS("mendings"));
}
