#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_class.h"
#include "tcop/utility.h"
#include "utils/syscache.h"

#include "ddl/matviews.h"
#include "table/rules.h"
#include "store/sources.h"
#include "server/sql.h"

/* A utility statement that is under way. */
typedef struct Filling
{
	bool awaits_view; /* it fills one, and has yet to create a relation */
	Oid recorded;
} Filling;

static ProcessUtility_hook_type previous_utility_hook;
static object_access_hook_type previous_access_hook;
static Filling *innermost;

static bool
fills_view(const Node *statement)
{
	if (IsA(statement, ExplainStmt))
	{
		const Node *query = ((const ExplainStmt *) statement)->query;

		statement = IsA(query, Query) ? ((const Query *) query)->utilityStmt : NULL;
	}
	if (statement && IsA(statement, CreateTableAsStmt))
		return ((const CreateTableAsStmt *) statement)->objtype == OBJECT_MATVIEW;
	return statement && IsA(statement, RefreshMatViewStmt) &&
		   ((const RefreshMatViewStmt *) statement)->concurrent;
}

/* The statement's first relation is the view, or for a refresh the heap for its new contents. */
static Oid
view_behind(Oid created)
{
	HeapTuple tuple;
	Oid rewritten;

	/* The server does this next in any case. */
	CommandCounterIncrement();
	tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(created));
	rewritten = tuple ? ((Form_pg_class) GETSTRUCT(tuple))->relrewrite : InvalidOid;
	return OidIsValid(rewritten) ? rewritten : created;
}

/* By now the server has checked the privileges and locked the view, and has written no row. */
static void
access_hook(ObjectAccessType access, Oid class, Oid object, int part, void *argument)
{
	const Description *view;

	if (previous_access_hook)
		previous_access_hook(access, class, object, part, argument);
	if (!innermost || !innermost->awaits_view || access != OAT_POST_CREATE ||
		class != RelationRelationId || part != 0)
		return;
	innermost->awaits_view = false;
	if (!OidIsValid(sql_own_table("sources")))
		return;
	view = sources_describe_matview(view_behind(object));
	if (!view || rules_missing_column(view->columns, view->column_count))
		return;
	sources_record(view->table.oid, view);
	innermost->recorded = view->table.oid;
}

static void
utility_hook(PlannedStmt *planned, const char *text, bool read_only_tree,
			 ProcessUtilityContext context, ParamListInfo parameters, QueryEnvironment *environment,
			 DestReceiver *destination, QueryCompletion *completion)
{
	Filling filling = {.awaits_view = fills_view(planned->utilityStmt)};
	Filling *outer = innermost;

	innermost = &filling;
	PG_TRY();
	{
		(previous_utility_hook ? previous_utility_hook : standard_ProcessUtility)(
			planned, text, read_only_tree, context, parameters, environment, destination,
			completion);
	}
	PG_FINALLY();
	{
		innermost = outer;
	}
	PG_END_TRY();

	/* An error rolls the first record back. */
	if (OidIsValid(filling.recorded) && OidIsValid(sql_own_table("sources")))
		sources_record(filling.recorded, NULL);
}

void
matviews_install_hooks(void)
{
	previous_utility_hook = ProcessUtility_hook;
	ProcessUtility_hook = utility_hook;
	previous_access_hook = object_access_hook;
	object_access_hook = access_hook;
}
