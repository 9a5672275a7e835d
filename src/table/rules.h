/*
 * Which tables are relayed, and by which route, on this server and on a remote one alike. Nothing
 * here reads a catalog: each caller brings its own descriptions of the tables.
 *
 * 1. A route on the table or on one above it wins, the nearest first.
 * 2. Otherwise pglsn_kafka.tables decides, by its strongest match for the table or one above it. A
 *    name that is spelled out takes the table whatever its columns, so that a missing column blocks
 *    the relay and loses nothing. A wildcard takes it only with the columns topic and payload.
 * 3. A relayed table stays relayed when it loses its name or a column. Here, the DDL gives it an
 *    automatic route. A remote table is remembered under its former name instead, and stays relayed
 *    for as long as that name is listed or routed.
 * 4. The list never matches in the extension's own schema, and a wildcard takes neither pg_repack's
 *    copy nor a materialized view: their rows were some table's events already.
 * 5. A view is relayed if it has a route or the list spells out its name, whether or not its table
 *    is. But a migration may rename an outbox and leave a view under the old name, and each row
 *    would then be sent twice. So the list takes no view of a table with an automatic route, nor
 *    one that only repeats its table's topic and payload.
 */
#ifndef PGLSN_TABLE_RULES_H
#define PGLSN_TABLE_RULES_H

#include "table/description.h"
#include "settings/table_list.h"

/* The columns of a table in pglsn_kafka.tables. It must have the first two. */
#define STANDARD_TOPIC "topic"
#define STANDARD_PAYLOAD "payload"
#define STANDARD_KEY "key"
#define STANDARD_HEADERS "headers"

/* Ordered, so that the strongest of several matches is their maximum. */
typedef enum TableMatch
{
	TABLE_MATCH_NONE,
	TABLE_MATCH_WILDCARD,
	TABLE_MATCH_LITERAL
} TableMatch;

/* The settings and routes that choose tables by name. */
typedef struct TableRules
{
	const char *table_list; /* pglsn_kafka.tables */
	const List *patterns;	/* the same, as TablePattern */

	/* The rest is for a remote server. A local table's route is in its description. */
	List *routed;			 /* of Description, with only a name and a route */
	List *unrelayed;		 /* the patterns of pglsn_kafka.unrelayed_tables */
	bool as_pg_listener;	 /* pglsn_kafka.pg_listener_records */
	const char *publication; /* its name */
} TableRules;

typedef struct Ruling
{
	Route *route;			  /* NULL if the rows are not sent; the rest is then unset */
	const Description *owner; /* the table in the lineage that the deciding rule is about */
	TableName listed_as;	  /* the name by which that rule has the owner */
} Ruling;

/* Gives a table by its OID; NULL for InvalidOid and for one that is not known. */
typedef Description *(*FindTable)(Oid table);

/* With nothing but a list. Raises an error if that is malformed. */
extern TableRules *rules_of_list(const char *table_list);

/*
 * Whether and how rows with these columns are sent. The lineage is the Description of their table
 * and of each above it, of which only the names and the route are read.
 */
extern Ruling rules_decide(const TableRules *rules, const List *lineage, const RowColumn *columns,
						   int count);

/* That ruling's route, where the rules are only a list. */
extern Route *rules_resolve(const List *lineage, const List *patterns, const RowColumn *columns,
							int count);

/* That ruling's route, for a table of which only the name is known. */
extern Route *rules_take(const TableRules *rules, const TableName *name, const RowColumn *columns,
						 int count);

/*
 * The route that the name was given, or else the list's own for these columns. `name` may be NULL.
 */
extern Route *rules_route_under(const TableRules *rules, const TableName *name,
								const RowColumn *columns, int count);

/* The route that the name was given, or NULL. */
extern Route *rules_route_of(const TableRules *rules, const TableName *name);

/* Whether the name is routed, or the list matches it. */
extern bool rules_has_name(const TableRules *rules, const TableName *name);

/* The patterns and the routed names together, as a new list of TablePattern. */
extern List *rules_names(const TableRules *rules);

/* These two add to such a list, and spell it like pglsn_kafka.tables. */
extern List *rules_add_name(List *names, const TableName *name);
extern char *rules_print_names(const List *names);

/* How a view's rows are sent, or NULL. The lineage is that of its table. */
extern Route *rules_resolve_view(const Description *view, const List *lineage,
								 const List *patterns);

/* The table may be NULL. */
extern bool rules_has_automatic_route(const Description *table);

/* The steps of rules_decide(), for those who know of routes in another way. */
extern TableMatch rules_strength(const TablePattern *pattern);
extern TableMatch rules_match(const List *patterns, const char *schema, const char *table);
extern bool rules_list_takes(TableMatch match, const RowColumn *columns, int count);

/* The first column that a listed table must have and these lack, or NULL. */
extern const char *rules_missing_column(const RowColumn *columns, int count);
extern bool rules_is_standard_column(const char *name);

/* Whether the rows under this name are passed over if it is that of a materialized view. */
extern bool rules_skips_matview(const List *patterns, const TableName *name);

/*
 * The next four are for following DDL, where a table that lacks the standard columns does not count
 * as listed even if its name is spelled out: it has no route to keep.
 */

/* Whether pglsn_kafka.tables has this very table or view. */
extern bool rules_is_listed(const Description *table, const List *patterns);

/* Whether the table, which may be NULL, or one above it is listed or has a route. */
extern bool rules_is_relayed(const Description *table, const List *patterns, FindTable find);

/* The route that its rows take, unless they take none or a parent's. */
extern Route *rules_own_route(const Description *table, const List *patterns, FindTable find);

/* Whether it has a route, a capture or a known parent, or some list would take it. */
extern bool rules_could_be_relayed(const Description *table, FindTable find);

/* The route of a table in pglsn_kafka.tables. */
extern Route *route_standard(const RowColumn *columns, int count);

/* Raises an error unless the table has the route's columns, of types that suit their roles. */
extern void route_validate(Route *route, const Description *table);

#endif
