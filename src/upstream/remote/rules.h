/*
 * Which of the remote server's tables are relayed, and by which route. The rules are those of
 * table/rules.h. But no DDL is followed there, so a table that has lost its name is known only by
 * what the relay remembers, and it stays relayed for as long as that name is listed or routed.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_RULES_H
#define PGLSN_UPSTREAM_REMOTE_RULES_H

#include "store/remote_state.h"
#include "settings/values.h"
#include "upstream/remote/catalog.h"

typedef struct RemoteRules
{
	const char *publication;
	List *patterns;	 /* of pglsn_kafka.tables */
	List *routed;	 /* of Description, with only a name and a route */
	List *unrelayed; /* the patterns of pglsn_kafka.unrelayed_tables */
	bool as_pg_listener;
} RemoteRules;

/* Needs a transaction. */
extern RemoteRules *remote_rules_load(const RelaySettings *settings, const char *slot);

/* The patterns and the routed names together, as a list of TablePattern. */
extern List *remote_rules_names(const RemoteRules *rules);

/* Such a list in the spelling of pglsn_kafka.tables. */
extern char *remote_rules_print_names(const List *names);

/* The route that a name was given, or NULL. */
extern Route *remote_rules_route(const RemoteRules *rules, const TableName *name);

/* That route, or else the one by which the list takes these columns under that name, or NULL. */
extern Route *remote_rules_take(const RemoteRules *rules, const TableName *name,
								const RowColumn *columns, int count);
extern Route *remote_rules_standard(const RemoteRules *rules, const RowColumn *columns, int count);
extern bool remote_rules_has_name(const RemoteRules *rules, const TableName *name);

/* `known` is a list of KnownTable. */
extern RemoteSearch remote_rules_search(const RemoteRules *rules, const List *known);

/* Reads the catalog, and gives each table that is relayed its route and its owner. */
extern RemoteCatalog *remote_rules_resolve(const RemoteRules *rules, const Remote *remote,
										   const List *known);

/* A list of Problem: names that no table has, and tables whose rows cannot be sent as they should.
 */
extern List *remote_rules_risks(const RemoteRules *rules, const RemoteCatalog *catalog,
								bool wal2json);

/* The first name that no table has and that is spelled out, unless `but` does so too; or NULL. */
extern const char *remote_rules_missing_name(const RemoteRules *rules, const RemoteCatalog *catalog,
											 const List *but);

#endif
