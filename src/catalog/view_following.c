#include "postgres.h"

#include "catalog/pg_inherits.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "catalog/rules.h"
#include "catalog/sources.h"
#include "catalog/view_following.h"
#include "catalog/view_query.h"
#include "catalog/writers.h"
#include "server/fixed_settings.h"

bool
view_following_admit(const Description *old, const Description *view, const List *patterns,
					 bool routed_by_reader)
{
	const ViewQuery *query = view->query;

	if (!query->problem || (query->lacks_rights && routed_by_reader && view->route))
		return true;
	if (view->route || rules_is_listed(view, patterns))
		ereport(
			ERROR,
			errcode(query->lacks_rights ? ERRCODE_INSUFFICIENT_PRIVILEGE
										: ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("view %s cannot be relayed because %s", description_name(view), query->problem),
			errhint("%s", query->hint));
	if (!old && rules_match(patterns, view->table.schema, view->table.name) == TABLE_MATCH_LITERAL)
		ereport(WARNING, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("view %s is in pglsn_kafka.tables but is not relayed, because %s",
					   description_name(view), query->problem),
				errhint("%s", query->hint));
	return false;
}

/*
 * Renaming an enum's label changes the view's text and locks no table. A writer could then put a
 * row in the WAL under the old label and commit it after the view had the new one.
 */
static void
await_writers(Oid table)
{
	List *locks = NIL;
	ListCell *cell;

	foreach(cell, find_all_inheritors(table, AccessShareLock, NULL))
		locks = lappend(locks, writers_table_lock(lfirst_oid(cell), ShareLock));
	writers_lock_out(locks);
}

void
view_following_prepare(const Description *old, const Description *view, const List *patterns)
{
	const ViewQuery *query = view->query;
	int level;

	if (!sources_view_route(view, patterns))
	{
		if (view->route || rules_is_listed(view, patterns))
			ereport(NOTICE,
					errmsg("view %s is not relayed, since it would repeat the records of its table",
						   description_name(view)),
					errhint("To relay it too, call pglsn_kafka.add_route()."));
		return;
	}

	/* Better an error now than a dead letter for each row. */
	level = fixed_settings_push(true);
	view_query_parse(query);
	AtEOXact_GUC(true, level);
	if (old && old->query && strcmp(old->query->definition, query->definition) == 0 &&
		strcmp(old->query->text, query->text) != 0)
		await_writers(query->table);
}

void
view_following_drop(const Description *old, const List *patterns)
{
	const char *table = get_rel_name(old->query->table);

	if (table && sources_view_route(old, patterns))
		ereport(WARNING, errcode(ERRCODE_WARNING),
				errmsg("rows inserted into table \"%s\" are no longer sent through view %s", table,
					   description_name(old)),
				errhint("A new view of that name is relayed in the same way. Create it in this "
						"transaction, and no row is missed."));
}
