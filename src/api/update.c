/*
 * The first and last steps of the update scripts. The released script to 0.2.0 calls begin_update
 * and finish_update, and later ones call prepare_update and complete_update.
 */
#include "postgres.h"

#include "access/xact.h"
#include "fmgr.h"
#include "utils/builtins.h"

#include "api/emit.h"
#include "server/requests.h"
#include "api/update.h"
#include "ddl/drift.h"
#include "catalog/schema_owner_check.h"
#include "store/schema_version.h"
#include "store/sources.h"
#include "ddl/tracking.h"
#include "catalog/update_locks.h"
#include "server/sql.h"

PG_FUNCTION_INFO_V1(pglsn_kafka_begin_update);
PG_FUNCTION_INFO_V1(pglsn_kafka_finish_update);
PG_FUNCTION_INFO_V1(pglsn_kafka_prepare_update);
PG_FUNCTION_INFO_V1(pglsn_kafka_complete_update);

/* What the script from 0.1.0 to 0.2.0 changes and adds. Later scripts pass their own lists. */
#define ALTERED_IN_0_2 "{installation, sources, stats, routes}"
#define GIVEN_TRIGGERS_IN_0_2 "{source_history, vacant_routes, dead_letters}"
#define ADDED_IN_0_2                                                                               \
	"{retention, retention_state, set_retention, on_retention_change, read_retention_stats, "      \
	"retention_stats, captures, capture, drop_capture, on_capture_change, snapshot_jobs, "         \
	"snapshot_chunks, snapshots, snapshot, cancel_snapshot, remote_routes, add_remote_route, "     \
	"drop_remote_route, on_remote_route_change, backfill, remote_state, queued_events, guard, "    \
	"read_stats_0_1_0, skip_topic, switch_decoder, set_format, suppress, jackson_json}"

static FullTransactionId created_in;

void
update_note_creation(void)
{
	created_in = GetTopFullTransactionId();
}

Datum
pglsn_kafka_begin_update(PG_FUNCTION_ARGS)
{
	update_locks_take(ALTERED_IN_0_2, GIVEN_TRIGGERS_IN_0_2);
	schema_owner_check_rename(ADDED_IN_0_2);
	PG_RETURN_VOID();
}

Datum
pglsn_kafka_finish_update(PG_FUNCTION_ARGS)
{
	/* Another role could create objects in the schema until the script revoked that. */
	schema_owner_check_rename(ADDED_IN_0_2);

	/*
	 * The library of 0.1.0 would pass over the messages with the new seal. This row, which it
	 * cannot read, blocks its relay instead. A subscriber may have its publisher's.
	 */
	sql("INSERT INTO pglsn_kafka.sources (relid, description) VALUES (0, '{\"format\": 2}') "
		"ON CONFLICT DO NOTHING");
	emit_forget();
	PG_RETURN_VOID();
}

/* Its arguments are the relations that the script alters, and the names that it adds. */
Datum
pglsn_kafka_prepare_update(PG_FUNCTION_ARGS)
{
	update_locks_take(text_to_cstring(PG_GETARG_TEXT_PP(0)), "{}");
	schema_owner_check_rename(text_to_cstring(PG_GETARG_TEXT_PP(1)));
	PG_RETURN_VOID();
}

/*
 * The newest script ends with this, when all of the library's tables exist. DDL was not followed on
 * the older schema, and is again from this commit on. A followed statement would record its table
 * as it is and hide the difference, so the comparison with the catalog must be made now.
 */
Datum
pglsn_kafka_complete_update(PG_FUNCTION_ARGS)
{
	if (FullTransactionIdEquals(created_in, GetTopFullTransactionId()))
		tracking_follow(sources_candidates(), TRACKING_DDL);
	else
		(void) drift_note();
	schema_version_announce();
	requests_after_commit(AFTER_COMMIT_NUDGE);
	PG_RETURN_VOID();
}
