/*
 * Parses a filter as the WHERE clause of a query without a table. A hook resolves its column names,
 * so no lock on the table is needed.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"

#include "catalog/capture_filter.h"
#include "catalog/lookup.h"
#include "catalog/view_expression.h"
#include "catalog/view_query.h"
#include "server/fixed_settings.h"

#define OPENING "SELECT WHERE "

typedef struct Reading
{
	const Description *table;
	const Description *named;
	bool is_stored;
} Reading;

/*
 * Says which text the error is in. Its position would be shown in the user's statement, so that is
 * cleared.
 */
static void
name_subject(void *what)
{
	errposition(0);
	errcontext("in %s", (const char *) what);
}

static void
explain_syntax(void *what)
{
	name_subject(what);
	if (geterrcode() == ERRCODE_SYNTAX_ERROR)
		errhint(ONLY_CONDITION);
}

Node *
capture_filter_parse(const char *text, const char *what)
{
	ErrorContextCallback context = {error_context_stack, explain_syntax, unconstify(char *, what)};
	const SelectStmt *select;
	List *statements;

	error_context_stack = &context;
	statements = raw_parser(psprintf(OPENING "%s", text), RAW_PARSE_DEFAULT);
	error_context_stack = context.previous;
	select = (SelectStmt *) linitial_node(RawStmt, statements)->stmt;
	if (list_length(statements) != 1 || linitial_node(RawStmt, statements)->stmt_len != 0 ||
		select->op != SETOP_NONE || select->groupClause || select->havingClause ||
		select->windowClause || select->sortClause || select->limitCount || select->limitOffset ||
		select->lockingClause)
		PROBLEM_RAISE(FILTER_NOT_EXPRESSION, what);
	return select->whereClause;
}

static Node *
find_column(ParseState *state, ColumnRef *reference)
{
	const Reading *reading = state->p_ref_hook_state;
	const char *name =
		IsA(llast(reference->fields), String) ? strVal(llast(reference->fields)) : "*";
	int at = columns_find(reading->named->columns, reading->named->column_count, name);
	Form_pg_attribute column = at >= 0 ? lookup_column(reading->table->table.oid, at + 1) : NULL;
	Oid type, collation;

	if (!column)
		PROBLEM_RAISE(FILTER_LACKS_COLUMN, description_name(reading->table), name);
	type = reading->is_stored ? view_expression_type(column->atttypid) : column->atttypid;
	collation = !OidIsValid(column->attcollation) && type_is_collatable(type)
					? DEFAULT_COLLATION_OID
					: column->attcollation;
	return (Node *) makeVar(1, column->attnum, type, -1, collation, 0);
}

static const char *
subject_of(const Reading *reading)
{
	return psprintf("the filter of captured table %s", description_name(reading->table));
}

static Node *
analyze(Reading *reading, const char *text)
{
	const char *what = subject_of(reading);
	ErrorContextCallback context = {error_context_stack, name_subject, unconstify(char *, what)};
	Node *condition = capture_filter_parse(text, what);
	ParseState *state = make_parsestate(NULL);

	state->p_pre_columnref_hook = find_column;
	state->p_ref_hook_state = reading;
	error_context_stack = &context;
	condition = coerce_to_boolean(state, transformExpr(state, condition, EXPR_KIND_WHERE), "WHERE");
	assign_expr_collations(state, condition);
	error_context_stack = context.previous;

	if (state->p_hasSubLinks)
		PROBLEM_RAISE(FILTER_HAS_SUBQUERY, what);
	return condition;
}

static ViewQuery *
read_filter(Reading *reading, const char *text, char **stored)
{
	const char *what = subject_of(reading);
	ViewQuery *query =
		view_query_of_condition(reading->table->table.oid, analyze(reading, text), stored);

	if (OidIsValid(query->restricted))
	{
		query->problem = psprintf("it uses the function %s, which not every role may call",
								  format_procedure(query->restricted));
		query->hint = "Grant EXECUTE on the function to PUBLIC, or do without it.";
	}
	if (query->problem)
		problem_raise_hint(PROBLEM(FILTER_REFUSED, what, query->problem), "%s", query->hint);
	return query;
}

char *
capture_filter_normalize(const Description *table, const char *typed)
{
	char *stored;

	read_filter(&(Reading){table, table, false}, typed, &stored);
	return stored;
}

void
capture_filter_compile(Description *table, const Description *named)
{
	int level = fixed_settings_push(true);

	table->filter = read_filter(&(Reading){table, named, true}, table->capture->filter,
								&table->capture->filter);

	/* Better an error now than a dead letter for each row. */
	view_query_parse(table->filter);
	AtEOXact_GUC(true, level);
}

/* Whether the filter reads the columns as they are now, as it does unless DDL went unnoticed. */
static bool
fits(const Description *filtered, const Description *table)
{
	foreach_ptr(const ViewInput, input, filtered->filter ? filtered->filter->inputs : NIL)
	{
		const RowColumn *then = description_column(filtered, input->name);
		const RowColumn *now = description_column(table, input->name);

		if (!then || !now || then->type != now->type ||
			then - filtered->columns != now - table->columns)
			return false;
	}
	return filtered->filter != NULL;
}

/* In the form that the planner's prover takes. */
static List *
clauses_of(const Description *filtered, const Description *table)
{
	Node *condition = analyze(&(Reading){table, table, true}, filtered->capture->filter);

	return list_make1(canonicalize_qual((Expr *) eval_const_expressions(NULL, condition), false));
}

bool
capture_filter_implies(const Description *narrow, const Description *wide, const Description *table)
{
	const char *premise = narrow->capture->filter, *conclusion = wide->capture->filter;
	bool is_proven;
	int level;

	if (!conclusion || (premise && strcmp(premise, conclusion) == 0))
		return true;
	if (!premise || !fits(narrow, table) || !fits(wide, table))
		return false;
	level = fixed_settings_push(true);
	is_proven = predicate_implied_by(clauses_of(wide, table), clauses_of(narrow, table), false);
	AtEOXact_GUC(true, level);
	return is_proven;
}

/* The label may be a quoted constant by itself, or an item of an array constant. */
bool
capture_filter_has_label(const char *stored, const char *label)
{
	const char *quoted = quote_literal_cstr(label);
	const char *inner = strchr(quoted, '\'') + 1;
	const char *text = strchr(label, '\\') ? label : pnstrdup(inner, strlen(inner) - 1);

	for (const char *at = stored; text[0] && (at = strstr(at + 1, text));)
		if (strchr("'{,\"", at[-1]) && strchr("'},\"", at[strlen(text)]))
			return true;
	return false;
}
