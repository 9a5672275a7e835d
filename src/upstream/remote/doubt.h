/*
 * Keeps a new relay from passing over rows that an earlier reader of the slot sent as events.
 *
 * Routes are stored on the host, and the slot on the remote server. When the command's state folder
 * is lost, or a relay takes over from Debezium, the slot lives on and the routes do not. Nothing
 * then says that an unlisted table was no outbox. So a relay that adopts a slot, or accepts that
 * another has moved it, notes the tables that may have been one:
 *
 *   - those that the publication names one by one, since somebody chose them;
 *   - where the plugin gives whole schemas, those with a column "payload";
 *   - all tables, if a relay made the publication for all tables, as it may have routed any.
 *
 * A relay that has made its own slot doubts only the tables of a publication that an earlier relay
 * made.
 *
 * Those rules would miss a routed table with other columns among whole schemas, and one that is
 * listed too, whose rows would go out by the standard route. A relay that has such routes names
 * their tables in a note on the remote server (upstream/remote/route_note.h). For its successor
 * those tables are in doubt until they are routed again, whether or not they are listed.
 *
 * The position never passes a row of such a table. The doubt ends when the table is relayed, is
 * named in pglsn_kafka.unrelayed_tables, or reset_slot() is called while the relay holds at its
 * row. A table that is made later cannot have had a route, so no migration brings a new doubt.
 *
 * For example, the publication has queue.events, which is listed, and orders, whose route is lost.
 * The relay sends queue.events until the first row of orders, which may come a week later, and is
 * blocked there. add_remote_route('orders') lets it go on, beginning with that row.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_DOUBT_H
#define PGLSN_UPSTREAM_REMOTE_DOUBT_H

#include "upstream/remote/link.h"

/* These three change the link's state, which the caller saves. */
extern void remote_doubt_survey(RemoteLink *link, bool is_adopted);
extern void remote_doubt_end_for_relayed(RemoteLink *link, const RemoteCatalog *catalog);
extern void remote_doubt_accept_held(RemoteLink *link);

/* For a row that no route takes. Raises an error if its table is in doubt. */
extern void remote_doubt_check(RemoteLink *link, const RowShape *shape, XLogRecPtr commit_lsn);

/* For a row that only the list takes. Raises an error if its table has lost a route. */
extern void remote_doubt_check_listed(RemoteLink *link, const RowShape *shape);

/* Brings the note on the remote server up to date. Returns a list of Problem if it cannot. */
extern List *remote_doubt_note_routes(RemoteLink *link, const RemoteCatalog *catalog);

/* The TableName of each table whose next row would hold the relay. */
extern List *remote_doubt_tables(const TableRules *rules, const RemoteState *state);

/* A list of Problem that names them. */
extern List *remote_doubt_risks(const TableRules *rules, const RemoteState *state);

#endif
