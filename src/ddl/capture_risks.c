/*
 * Looks at a captured table's partitions, key, columns and topic in turn. capture() warns of what
 * it finds, and check() lists the same.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "catalog/capture_keys.h"
#include "ddl/capture_risks.h"
#include "table/capture_rules.h"
#include "store/captures.h"
#include "store/sources.h"
#include "catalog/view_query.h"
#include "settings/settings.h"

/* Of several partitions with the same risk, the first stands for all. */
static List *
risks_of_members(const Description *table)
{
	foreach_oid(oid, find_all_inheritors(table->table.oid, NoLock, NULL))
	{
		char kind = get_rel_relkind(oid);
		const Description *member = sources_describe(oid);
		Problem *problem = member && member->is_captured && kind == RELKIND_RELATION
							   ? capture_rules_problem(table, member)
							   : NULL;

		if (problem)
			return risks_add(NIL, member, problem);
		if (oid != table->table.oid &&
			(kind == RELKIND_FOREIGN_TABLE || (member && !member->is_captured)))
			return risks_add(
				NIL, table,
				PROBLEM(CAPTURE_MISSES_CHILD, description_name(table), get_rel_name(oid)));
	}
	return NIL;
}

static List *
add_risks_of_key(List *risks, const Description *table)
{
	const char *name = description_name(table);
	Problem *problem = capture_keys_problem(table, NULL);

	if (problem)
		return risks_add(risks, table, problem);
	if (!table->capture->key)
		return risks_add(risks, table, PROBLEM(CAPTURE_LACKS_KEY, name));
	if (!capture_keys_have_index(table))
		return risks_add(risks, table, PROBLEM(CAPTURE_KEY_NOT_UNIQUE, name));
	return risks;
}

static List *
add_risks_of_columns(List *risks, const Description *table)
{
	const char *name = description_name(table);
	const char *xml = table->filter ? view_query_find_xml(table->filter) : NULL;

	if (xml)
		risks =
			risks_add(risks, table, PROBLEM(USES_XML, "the filter of captured table", name, xml));
	for (int i = 0; !table->capture->columns && i < table->column_count; i++)
		if (table->columns[i].name && table->columns[i].type == VIRTUAL_COLUMN)
			risks = risks_add(risks, table,
							  PROBLEM(CAPTURE_MISSES_VIRTUAL, table->columns[i].name, name));
	return risks;
}

/* The table whose default topic this is, if its name is a plain one. */
static Oid
namesake_of(const char *topic, const char *prefix)
{
	size_t length = strlen(prefix);
	const char *schema =
		strncmp(topic, prefix, length) == 0 && topic[length] == '.' ? topic + length + 1 : "";
	const char *dot = strchr(schema, '.');

	return dot ? get_relname_relid(dot + 1, get_namespace_oid(pnstrdup(schema, dot - schema), true))
			   : InvalidOid;
}

static List *
add_risks_of_topic(List *risks, const Description *table)
{
	const char *prefix = captures_topic_prefix(settings_for_database()->topic_prefix);
	const char *topic = capture_topic(table->capture, prefix, &table->table);
	const char *name = description_name(table);
	const Description *sharer =
		sources_describe(captures_find_sharer(table->table.oid, topic, prefix));
	const Description *namesake = sources_describe(namesake_of(topic, prefix));

	if (strcmp(topic, settings_for_database()->position_topic) == 0)
		return risks_add(NIL, table, PROBLEM(CAPTURE_TO_POSITION_TOPIC, name));
	if (sharer && table->capture->key)
		return risks_add(risks, table,
						 PROBLEM(CAPTURE_SHARES_TOPIC, name, topic, description_name(sharer)));
	if (namesake && !namesake->is_captured && !namesake->query)
		return risks_add(risks, table,
						 PROBLEM(CAPTURE_HAS_NAMESAKE, description_name(namesake), topic, name));
	return risks;
}

List *
capture_risks_of(const Description *table)
{
	List *risks = risks_of_members(table);

	if (risks && problem_is_fatal(linitial(risks)))
		return risks;
	return add_risks_of_topic(add_risks_of_columns(add_risks_of_key(risks, table), table), table);
}
