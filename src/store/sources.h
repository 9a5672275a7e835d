/*
 * The tables that are or could be outboxes: as the catalog has them, as pglsn_kafka.sources has
 * them, and as they were at the relay's position. All of these need a transaction.
 */
#ifndef PGLSN_STORE_SOURCES_H
#define PGLSN_STORE_SOURCES_H

#include "table/description.h"

/* From the catalog and pglsn_kafka.routes. NULL unless it is a user's lasting table or view. */
extern Description *sources_describe(Oid table);

/* Likewise, NULL unless it is a materialized view. */
extern Description *sources_describe_matview(Oid view);

/*
 * Whether the session has a dump's settings. What a dump brings was accepted once, perhaps by an
 * older release. Migration tools turn check_function_bodies off too, but they keep a search path.
 */
extern bool sources_come_from_dump(void);

/* The catalog's Description of the table, and of each partitioned table above it. */
extern List *sources_lineage(Oid table);

/* As last recorded, or NULL. */
extern Description *sources_recorded(Oid table);
extern int64 sources_version(Oid table);			 /* 0 if it is not recorded */
extern List *sources_recorded_partitions(Oid table); /* their OIDs */

/* The OIDs of the tables and views that this transaction has recorded. */
extern List *sources_recorded_here(void);

/* The recorded views that read this very table. */
extern List *sources_recorded_views(Oid table);

/* How a view's rows are sent, or NULL, by its table as that is recorded. */
extern Route *sources_view_route(const Description *view, const List *patterns);

/* Whether a relayed view reads the table or one above it. */
extern bool sources_has_relayed_view(const Description *table, const List *patterns);

/* Whether the table's rows, or the view's, are events: by themselves, or through any view. */
extern bool sources_is_relayed(const Description *table, const List *patterns);

/*
 * Records a table's new state, or with NULL its end, and so tells the relay. An end and a
 * materialized view go to the WAL alone, and leave no row.
 */
extern void sources_record(Oid table, const Description *description);

/* The OIDs of all tables that are recorded or could be relayed, and some others. */
extern List *sources_candidates(void);

/* The present state, as a list of StoredChange. */
extern List *sources_load_present(void);

/* The Description of each table and view that has a `listed_as`. */
extern List *sources_load_once_listed(void);

/*
 * A list of StoredChange: the state that held for a transaction that commits at `position`, and the
 * repairs after that.
 */
extern List *sources_load_history(XLogRecPtr position);
extern void sources_add_to_history(const SourceChange *change, XLogRecPtr commit_lsn);

/* Notes that what this transaction recorded of the table is a repair; see StoredChange. */
extern void sources_add_repair(Oid table, int64 after);

/* Makes the present state hold for the whole backlog. */
extern void sources_restart_history(void);

/*
 * For a stream that goes on where it stopped. The history stays, and each table's present
 * description is kept beside it as an overlay (table/overlay.h) for all earlier versions.
 */
extern void sources_apply_present_routes(void);

/* Those overlays, as a list of StoredChange, each with the version that it was taken from. */
extern List *sources_load_overlays(void);

#endif
