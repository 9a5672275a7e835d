/*
 * Reads a view's rule from pg_rewrite, checks that it selects from one table a row at a time, and
 * prints it anew. view_expression.c judges the expressions in it.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/transam.h"
#include "catalog/pg_class.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_rewrite.h"
#include "common/hashfn.h"
#include "nodes/makefuncs.h"
#include "nodes/plannodes.h"
#include "optimizer/optimizer.h"
#include "optimizer/tlist.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteSupport.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"

#include "catalog/lookup.h"
#include "table/rules.h"
#include "catalog/view_expression.h"
#include "catalog/view_query.h"
#include "server/compat.h"
#include "server/fixed_settings.h"

#define ROW_ALIAS "t"

#define SHAPE_HINT                                                                                 \
	"A relayed view selects from one table, a row at a time. Have the application write the "      \
	"other values into that table."

static ViewQuery *
refused(ViewQuery *query, const char *construct, const char *hint)
{
	query->problem = psprintf("it uses %s", construct);
	query->hint = hint;
	return query;
}

static const char *
refused_clause(const Query *tree)
{
	const struct
	{
		bool present;
		const char *name;
	} clauses[] = {
		{tree->setOperations != NULL, "UNION, INTERSECT or EXCEPT"},
		{tree->cteList != NIL, "WITH"},
		{tree->groupClause || tree->groupingSets, "GROUP BY"},
		{tree->hasAggs || tree->havingQual, "an aggregate"},
		{tree->hasWindowFuncs, "a window function"},
		{tree->hasSubLinks, "a subquery"},
		{tree->hasTargetSRFs, "a function that returns a set"},
		{tree->distinctClause != NIL, "DISTINCT"},
		{tree->limitCount || tree->limitOffset, "LIMIT or OFFSET"},
		{tree->rowMarks != NIL, "FOR UPDATE or FOR SHARE"},
		{!tree->jointree->fromlist, "no table"},
		{list_length(tree->jointree->fromlist) != 1 ||
			 !IsA(linitial(tree->jointree->fromlist), RangeTblRef),
		 "a join"},
	};

	for (size_t i = 0; i < lengthof(clauses); i++)
		if (clauses[i].present)
			return clauses[i].name;
	return NULL;
}

static const char *
refused_source(const RangeTblEntry *source)
{
	const char *schema;

	if (source->rtekind != RTE_RELATION)
		return source->rtekind == RTE_SUBQUERY ? "a subquery" : "a function or VALUES in FROM";
	if (source->tablesample)
		return "TABLESAMPLE";
	if (source->relkind == RELKIND_PARTITIONED_TABLE && !source->inh)
		return "ONLY with a partitioned table";
	schema = get_namespace_name(get_rel_namespace(source->relid));
	if ((source->relkind == RELKIND_RELATION || source->relkind == RELKIND_PARTITIONED_TABLE) &&
		source->relid >= FirstNormalObjectId && schema && strcmp(schema, EXTENSION_NAME) != 0)
		return NULL;
	return psprintf("\"%s\", which is not a table of your own",
					schema ? get_rel_name(source->relid) : "");
}

/* The numbers of the table's columns that these expressions read, in order. */
static List *
numbers_read(Oid table, Index place, List *expressions)
{
	Form_pg_class form = lookup_class(table);
	int count = form ? form->relnatts : 0;
	Bitmapset *read = NULL;
	List *numbers = NIL;

	pull_varattnos((Node *) expressions, place, &read);
	for (int number = 1; number <= count; number++)
		if ((bms_is_member(number - FirstLowInvalidHeapAttributeNumber, read) ||
			 bms_is_member(-FirstLowInvalidHeapAttributeNumber, read)) &&
			lookup_column(table, number))
			numbers = lappend_int(numbers, number);
	return numbers;
}

/* Sets the inputs and prints the subquery's select list. False if a column is refused. */
static bool
describe_inputs(ViewQuery *query, const List *numbers, StringInfo row)
{
	foreach_int(number, numbers)
	{
		Form_pg_attribute column = lookup_column(query->table, number);
		ViewInput *input = palloc(sizeof(ViewInput));

		if (!column || compat_is_virtual(column))
			return !refused(query,
							psprintf("the virtual generated column \"%s\"",
									 column ? NameStr(column->attname) : ""),
							"Write the column's expression in the view.");
		*input = (ViewInput){NameStr(column->attname), column->attnum,
							 view_expression_type(column->atttypid), column->attnotnull};
		query->inputs = lappend(query->inputs, input);
		appendStringInfo(row, "%s NULL::%s", row->len ? "," : "",
						 format_type_with_typemod(input->type, -1));
		if (OidIsValid(column->attcollation) && column->attcollation != DEFAULT_COLLATION_OID &&
			!view_expression_is_own_collation(column->attcollation))
			appendStringInfo(row, " COLLATE %s",
							 quote_identifier(get_collation_name(column->attcollation)));
		appendStringInfo(row, " AS %s", quote_identifier(input->name));
	}
	return true;
}

/* deparse_context_for() would lock the table. */
static List *
row_context(const ViewQuery *query)
{
	PlannedStmt *statement = makeNode(PlannedStmt);
	RangeTblEntry *row = makeNode(RangeTblEntry);

	row->rtekind = RTE_VALUES;
	row->eref = makeAlias(ROW_ALIAS, NIL);
	foreach_ptr(const ViewInput, input, query->inputs)
		row->eref->colnames = lappend(row->eref->colnames, makeString(input->name));
	statement->rtable = list_make1(row);
	return deparse_context_for_plan_tree(statement, list_make1(ROW_ALIAS));
}

static char *
print_query(const ViewQuery *query, const List *outputs, Node *condition, const char *row)
{
	List *context = row_context(query);
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfoString(&text, "SELECT");
	foreach_ptr(Node, output, outputs)
		appendStringInfo(&text, "%s %s", foreach_current_index(output) ? "," : "",
						 deparse_expression(output, context, true, true));
	appendStringInfo(&text, " FROM (SELECT%s) " ROW_ALIAS, row);
	if (condition)
		appendStringInfo(&text, " WHERE %s", deparse_expression(condition, context, true, true));
	return text.data;
}

/* The name of the input that this column of the view is, unchanged; or NULL. */
static char *
passed_input(const Description *view, const ViewQuery *query, const List *outputs, const char *name)
{
	int at = columns_find(view->columns, Min(view->column_count, list_length(outputs)), name);
	const Var *var = at >= 0 ? list_nth(outputs, at) : NULL;

	return var && IsA(var, Var) ? ((ViewInput *) list_nth(query->inputs, var->varattno - 1))->name
								: NULL;
}

/*
 * Checks and rewrites the expressions, whose Vars refer to the range table's entry at `place`, and
 * completes the query or sets its problem. `targets` is a list of TargetEntry.
 */
static void
describe_expressions(ViewQuery *query, List *targets, Node *condition, Index place)
{
	List *outputs = get_tlist_exprs(targets, false);
	List *all = lappend(list_copy(outputs), condition);
	ViewCheck check = {.table = query->table, .numbers = numbers_read(query->table, place, all)};
	StringInfoData row;

	initStringInfo(&row);
	if (!describe_inputs(query, check.numbers, &row))
		return;

	/* What is only in ORDER BY is checked too, since backfill() runs it. */
	foreach_ptr(Node, expression, lappend(get_tlist_exprs(targets, true), condition))
		if (!view_expression_rewrite(expression, &check))
		{
			refused(query, check.refused, check.hint ? check.hint : EXPRESSION_HINT);
			return;
		}
	query->enums = check.enums;
	query->restricted = check.restricted;
	query->xml = view_expression_find_xml((Node *) all);
	query->text = print_query(query, outputs, condition, row.data);
}

ViewQuery *
view_query_describe(const Description *view)
{
	HeapTuple rule = SearchSysCacheCopy2(RULERELNAME, ObjectIdGetDatum(view->table.oid),
										 PointerGetDatum(ViewSelectRuleName));
	ViewQuery *query = palloc0(sizeof(ViewQuery));
	const RangeTblEntry *source;
	const char *construct;
	const char *action;
	const Query *tree;
	bool is_null;
	Index place;
	int level;

	if (!rule)
		return refused(query, "no table", SHAPE_HINT);
	action = TextDatumGetCString(
		SysCacheGetAttr(RULERELNAME, rule, Anum_pg_rewrite_ev_action, &is_null));
	tree = linitial((List *) stringToNode(action));
	if ((construct = refused_clause(tree)))
		return refused(query, construct, SHAPE_HINT);
	place = (Index) linitial_node(RangeTblRef, tree->jointree->fromlist)->rtindex;
	source = rt_fetch(place, tree->rtable);
	if ((construct = refused_source(source)))
		return refused(query, construct, SHAPE_HINT);
	query->table = source->relid;
	query->table_name = lookup_name(source->relid);
	query->takes_children = source->inh && source->relkind == RELKIND_RELATION;
	query->is_ordered = tree->sortClause != NIL;
	query->definition =
		psprintf(PG_MAJORVERSION ":" UINT64_FORMAT,
				 hash_bytes_extended((const unsigned char *) action, (int) strlen(action), 0));

	/* Constants are printed, and must read back the same in the relay. */
	level = fixed_settings_push(true);
	describe_expressions(query, tree->targetList, tree->jointree->quals, place);
	AtEOXact_GUC(true, level);
	if (!query->problem && !tree->jointree->quals)
	{
		List *outputs = get_tlist_exprs(tree->targetList, false);

		query->passed_topic = passed_input(view, query, outputs, STANDARD_TOPIC);
		query->passed_payload = passed_input(view, query, outputs, STANDARD_PAYLOAD);
	}
	return query;
}

ViewQuery *
view_query_of_condition(Oid table, Node *condition, char **printed)
{
	ViewQuery *query = palloc(sizeof(ViewQuery));
	int level = fixed_settings_push(true);

	*query = (ViewQuery){.table = table, .definition = ""};
	describe_expressions(query, NIL, condition, 1);
	query->enums = NIL; /* a stored filter has its labels as text, and does not follow them */
	if (!query->problem)
		*printed = deparse_expression(condition, row_context(query), false, true);
	AtEOXact_GUC(true, level);
	return query;
}

static Node *
expressions_of(const Query *tree)
{
	return (Node *) lappend(get_tlist_exprs(tree->targetList, true), tree->jointree->quals);
}

Query *
view_query_parse(const ViewQuery *query)
{
	ParseState *state = make_parsestate(NULL);
	int level = fixed_settings_push(true); /* those that its constants were printed under */
	Query *tree;

	state->p_sourcetext = query->text;
	tree = transformTopLevelStmt(
		state, linitial_node(RawStmt, raw_parser(query->text, RAW_PARSE_DEFAULT)));
	AtEOXact_GUC(true, level);

	/* The text was checked when it was made. The relay runs it as a superuser, so check again. */
	if (!view_expression_is_built_in(expressions_of(tree)))
		PROBLEM_RAISE(VIEW_NOT_BUILT_IN);
	return tree;
}

const char *
view_query_find_xml(const ViewQuery *query)
{
	return view_expression_find_xml(expressions_of(view_query_parse(query)));
}
