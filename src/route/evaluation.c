/*
 * An Evaluation is made ready in three stages, each of which lasts for a different time:
 *
 *   evaluation_create()  finds the view's inputs in the row's shape; it needs no transaction
 *   compile()            parses and plans the view's text, once, at the first row
 *   start()              builds the executor's state, once in each transaction
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "catalog/view_query.h"
#include "common/json_scan.h"
#include "decoder/frame.h"
#include "route/evaluation.h"
#include "route/headers.h"
#include "server/budget.h"
#include "server/encoding.h"
#include "server/packing.h"
#include "server/printer.h"
#include "server/problem.h"

/* JSON can take six times as much, and a value must stay under 1 GB. */
#define HELD_ROW_MAX_BYTES (150 * 1000 * 1000)

/* What one row may cost; docs/views.md states the same. */
#define BYTES_FOR_ANY_ROW (256 * 1000 * 1000)
#define BYTES_PER_ROW_BYTE 20
#define MOST_BYTES_FOR_ROW (2000 * 1000 * 1000)
#define CPU_MS_FOR_ANY_ROW 1000
#define ROW_BYTES_PER_CPU_MS (10 * 1000)

typedef struct Input
{
	const ViewInput *column;
	int place;	 /* in the row, or -1 */
	bool stored; /* a value's text is its datum's bytes, so it needs no input function */
	FmgrInfo reader;
	Oid parameter;
} Input;

typedef struct Output
{
	int place; /* among the view's columns */
	Expr *expression;
	ExprState *state;
	Printer printer;
} Output;

struct Evaluation
{
	MemoryContext context;
	const Description *view;
	Route *route;
	const RowShape *table_shape;
	int input_count;
	Input *inputs;

	/* Made at the first row. */
	bool compiled;
	bool parses_xml; /* see view_expression_find_xml() */
	RowShape shape;
	Mapping *mapping;
	Expr *condition;
	int output_count;
	Output *outputs;

	/* The executor's state lasts no longer than a transaction, as PL/pgSQL's does. */
	uint64 started_in; /* transactions_ended + 1 at that time; 0 before the first */
	ExprContext *executor;
	ExprState *condition_state;
};

static uint64 transactions_ended;

static void
count_transaction(XactEvent event, void *argument)
{
	transactions_ended++;
}

Evaluation *
evaluation_create(const Description *view, Route *route, const RowShape *shape)
{
	Evaluation *evaluation = palloc(sizeof(Evaluation));
	int count = list_length(view->query->inputs);

	*evaluation = (Evaluation){.context = CurrentMemoryContext,
							   .view = view,
							   .route = route,
							   .table_shape = shape,
							   .input_count = count,
							   .inputs = palloc0(sizeof(Input) * count)};
	for (int i = 0; i < count; i++)
	{
		Input *input = &evaluation->inputs[i];

		input->column = list_nth(view->query->inputs, i);
		input->place = columns_find(shape->columns, shape->column_count, input->column->name);
	}
	return evaluation;
}

static void
prepare_input(Input *input, const RowShape *shape)
{
	Oid type = input->column->type;
	Oid reader;

	if (input->place < 0)
		PROBLEM_RAISE(INPUT_MISSING, input->column->name);

	/* A bytea comes raw, but one that is behind a domain comes as text. */
	input->stored = type == TEXTOID || type == VARCHAROID || type == BPCHAROID || type == JSONOID ||
					type == XMLOID ||
					(type == BYTEAOID && shape->columns[input->place].type == BYTEAOID);
	getTypeInputInfo(type, &reader, &input->parameter);
	fmgr_info(reader, &input->reader);

	/*
	 * The input function of xml calls libxml, which must not be cut off by a budget. xml is stored
	 * as text is, so its arrays are read as text[], and load_row() then corrects the element type.
	 */
	if (type == XMLARRAYOID)
		input->parameter = TEXTOID;
}

/*
 * Replaces a whole-row reference, as in to_json(t), by ROW() of the columns. The executor would
 * need a relation for the former, and has none here.
 */
static Node *
spell_out_row(Node *node, void *context)
{
	const List *columns = context;
	RowExpr *row;

	if (!node || !IsA(node, Var) || ((Var *) node)->varattno != InvalidAttrNumber)
		return expression_tree_mutator(node, spell_out_row, context);
	row = makeNode(RowExpr);
	row->row_typeid = RECORDOID;
	row->row_format = COERCE_IMPLICIT_CAST;
	row->location = -1;
	foreach_ptr(TargetEntry, column, columns)
	{
		row->args = lappend(row->args, makeVarFromTargetEntry(1, column));
		row->colnames = lappend(row->colnames, makeString(column->resname));
	}
	return (Node *) row;
}

static Expr *
plan(Node *expression, const Query *query)
{
	List *columns = linitial_node(RangeTblEntry, query->rtable)->subquery->targetList;

	return expression_planner((Expr *) spell_out_row(expression, columns));
}

static void
compile_outputs(Evaluation *evaluation, const Query *query)
{
	const Description *view = evaluation->view;
	RowShape *shape = &evaluation->shape;
	Mapping *mapping;

	shape->lineage = unconstify(TableName *, &view->table);
	shape->column_count = Min(view->column_count, list_length(query->targetList));
	shape->columns = palloc(sizeof(RowColumn) * shape->column_count);
	for (int i = 0; i < shape->column_count; i++)
		shape->columns[i] =
			(RowColumn){view->columns[i].name,
						exprType((Node *) list_nth_node(TargetEntry, query->targetList, i)->expr)};
	mapping = mapping_create(evaluation->route, shape, shape->columns);

	/* A column that no record uses is not computed. */
	evaluation->output_count = list_length(mapping_columns(mapping));
	evaluation->outputs = palloc0(sizeof(Output) * evaluation->output_count);
	for (int i = 0; i < evaluation->output_count; i++)
	{
		Output *output = &evaluation->outputs[i];

		output->place = list_nth_int(mapping_columns(mapping), i);
		output->expression = plan(
			(Node *) list_nth_node(TargetEntry, query->targetList, output->place)->expr, query);
		printer_init(&output->printer, shape->columns[output->place].type);
	}
	evaluation->mapping = mapping;
}

static void
compile(Evaluation *evaluation)
{
	Query *query = view_query_parse(evaluation->view->query);

	for (int i = 0; i < evaluation->input_count; i++)
		prepare_input(&evaluation->inputs[i], evaluation->table_shape);
	if (evaluation->route)
		compile_outputs(evaluation, query);
	evaluation->condition = query->jointree->quals ? plan(query->jointree->quals, query) : NULL;
	evaluation->compiled = true;
}

/*
 * A view that cannot be compiled is tried again for each row, and must not leak each time. So the
 * work is done in a context of the transaction, which the evaluation adopts only on success.
 */
static void
compile_once(Evaluation *evaluation)
{
	static bool registered;
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext context;

	if (!registered)
		RegisterXactCallback(count_transaction, NULL);
	registered = true;
	context = AllocSetContextCreate(CurTransactionContext, "view", ALLOCSET_SMALL_SIZES);
	MemoryContextSwitchTo(context);
	compile(evaluation);
	MemoryContextSetParent(context, evaluation->context);
	MemoryContextSwitchTo(caller);
}

static void
start(Evaluation *evaluation)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	TupleDesc descriptor = CreateTemplateTupleDesc(evaluation->input_count);

	for (int i = 0; i < evaluation->input_count; i++)
		TupleDescInitEntry(descriptor, (AttrNumber) (i + 1), NULL,
						   evaluation->inputs[i].column->type, -1, 0);
	evaluation->executor = CreateStandaloneExprContext();
	evaluation->executor->ecxt_scantuple = MakeSingleTupleTableSlot(descriptor, &TTSOpsVirtual);
	evaluation->condition_state =
		evaluation->condition ? ExecInitQual(make_ands_implicit(evaluation->condition), NULL)
							  : NULL;
	for (int i = 0; i < evaluation->output_count; i++)
		evaluation->outputs[i].state = ExecInitExpr(evaluation->outputs[i].expression, NULL);
	evaluation->started_in = transactions_ended + 1;
	MemoryContextSwitchTo(caller);
}

static void
load_row(Evaluation *evaluation, const Row *row)
{
	TupleTableSlot *slot = ExecClearTuple(evaluation->executor->ecxt_scantuple);

	if (row->oversized)
		PROBLEM_RAISE(TEXT_TOO_LARGE, "row");
	for (int i = 0; i < evaluation->input_count; i++)
	{
		Input *input = &evaluation->inputs[i];
		Bytes value = row->values[input->place];

		if ((slot->tts_isnull[i] = !value.data))
			continue;
		if (value_is_doubtful(value, input->column->type))
			PROBLEM_RAISE(INPUT_IN_DOUBT, input->column->name, DOUBTFUL_NUMBER_FAULT);
		slot->tts_values[i] =
			input->stored
				? PointerGetDatum(cstring_to_text_with_len(value.data, (int) value.length))
				: InputFunctionCall(&input->reader, pnstrdup(value.data, value.length),
									input->parameter, -1);
		if (input->column->type == XMLARRAYOID)
			ARR_ELEMTYPE(DatumGetArrayTypeP(slot->tts_values[i])) = XMLOID;
	}
	ExecStoreVirtualTuple(slot);
}

static bool
apply(Evaluation *evaluation, const Row *row, Record *record)
{
	Row result = {.shape = &evaluation->shape};
	size_t size = 0;

	Assert(IsTransactionState());
	Assert(row->shape->column_count == evaluation->table_shape->column_count);
	if (!evaluation->compiled)
		compile_once(evaluation);
	if (evaluation->started_in != transactions_ended + 1)
		start(evaluation);
	evaluation->executor->ecxt_per_tuple_memory = CurrentMemoryContext;
	load_row(evaluation, row);
	if (!ExecQual(evaluation->condition_state, evaluation->executor))
		return false;
	if (!evaluation->route)
		return true;
	result.values = palloc0(sizeof(Bytes) * evaluation->shape.column_count);
	for (int i = 0; i < evaluation->output_count; i++)
	{
		Output *output = &evaluation->outputs[i];
		bool is_null;
		Datum datum = ExecEvalExpr(output->state, evaluation->executor, &is_null);

		if (!is_null)
			result.values[output->place] = printer_print(&output->printer, datum);
		if ((size += result.values[output->place].length) > ROW_MAX_BYTES)
			PROBLEM_RAISE(TEXT_TOO_LARGE, "result");
	}
	mapping_apply(evaluation->mapping, &result, record);
	return true;
}

static Budget
budget_for(Evaluation *evaluation, const Row *row)
{
	size_t size = 0;

	if (unlikely(!evaluation->compiled))
		evaluation->parses_xml = view_query_find_xml(evaluation->view->query) != NULL;
	for (int i = 0; i < row->shape->column_count; i++)
		size += row->values[i].length;
	return (Budget){
		Min(BYTES_FOR_ANY_ROW + BYTES_PER_ROW_BYTE * size, MOST_BYTES_FOR_ROW),
		evaluation->parses_xml ? 0 : CPU_MS_FOR_ANY_ROW + (int) (size / ROW_BYTES_PER_CPU_MS)};
}

bool
evaluation_apply(Evaluation *evaluation, const Row *row, Record *record)
{
	Budget budget = budget_for(evaluation, row);
	volatile bool is_sent = false;

	PG_TRY();
	{
		budget_begin(budget);
		is_sent = apply(evaluation, row, record);
		budget_end();
	}
	PG_CATCH();
	{
		Overrun overrun = budget_end();

		if (overrun == OVERRUN_NONE)
			PG_RE_THROW();
		FlushErrorState();
		problem_raise(overrun == OVERRUN_TIME ? PROBLEM(ROW_TOO_SLOW, budget.cpu_ms)
											  : PROBLEM(ROW_NEEDS_MEMORY, budget.bytes / 1000000));
	}
	PG_END_TRY();
	return is_sent;
}

/*
 * Whether a dead letter keeps this column of the row. It keeps those that the view reads. If the
 * row lacks one of those, it keeps all, since the value may be there under another name.
 */
static bool
is_held(const Evaluation *evaluation, int place)
{
	for (int i = 0; i < evaluation->input_count; i++)
		if (evaluation->inputs[i].place == place || evaluation->inputs[i].place < 0)
			return true;
	return false;
}

static char *
text_form(Bytes value, Oid type)
{
	char *text;

	if (type != BYTEAOID)
		return pnstrdup(value.data, value.length);
	text = palloc(2 * value.length + 3);
	memcpy(text, "\\x", 2);
	text[2 + hex_encode(value.data, value.length, text + 2)] = '\0';
	return text;
}

/* Returns whether every value fitted. */
static bool
print_row(StringInfo json, const Evaluation *evaluation, const Row *row)
{
	size_t room = HELD_ROW_MAX_BYTES;
	bool whole = !row->oversized;

	appendStringInfoChar(json, '{');
	for (int i = 0; i < row->shape->column_count; i++)
	{
		Bytes value = row->values[i];

		if (!is_held(evaluation, i))
			continue;

		/* A retry would take null for the true value. With the column left out, it fails. */
		if (value.length > room || (row->oversized && !value.data))
		{
			whole = false;
			continue;
		}
		room -= value.length;
		appendStringInfoString(json, json->len > 1 ? ", " : "");
		escape_json(json, row->shape->columns[i].name);
		appendStringInfoString(json, value.data ? ": " : ": null");
		if (value.data)
			escape_json(json, text_form(value, row->shape->columns[i].type));
	}
	appendStringInfoChar(json, '}');
	return whole;
}

static Bytes
utf8_of(Bytes text)
{
	encoding_to_utf8(&text);
	return text;
}

static Bytes
column_numbers(const ViewQuery *query)
{
	StringInfoData json;

	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	foreach_ptr(const ViewInput, input, query->inputs)
	{
		appendStringInfoString(&json, json.len > 1 ? ", " : "");
		escape_json(&json, input->name);
		appendStringInfo(&json, ": %d", input->number);
	}
	appendStringInfoChar(&json, '}');
	return utf8_of(packed_bytes(&json));
}

static bool
has_doubtful_input(const Evaluation *evaluation, const Row *row)
{
	for (int i = 0; i < evaluation->input_count; i++)
	{
		const Input *input = &evaluation->inputs[i];

		if (input->place >= 0 && value_is_doubtful(row->values[input->place], input->column->type))
			return true;
	}
	return false;
}

void
evaluation_hold_row(const Evaluation *evaluation, const Row *row, const char *reason,
					Record *record)
{
	Bytes view = encoding_utf8_copy(description_name(evaluation->view));
	StringInfoData json, headers;
	bool whole;

	if (!evaluation->route)
	{
		record->fault = bytes_of(psprintf("the capture's filter failed on the row: %s", reason));
		return;
	}
	initStringInfo(&json);
	initStringInfo(&headers);
	whole = print_row(&json, evaluation, row);
	headers_add(&headers, bytes_of(HEADER_HELD_ROW), column_numbers(evaluation->view->query));
	*record = (Record) RECORD_INIT;
	record->source = view;
	record->is_partial = !whole || has_doubtful_input(evaluation, row);
	record->value = utf8_of(packed_bytes(&json));
	record->headers = packed_bytes(&headers);
	record->fault =
		utf8_of(bytes_of(psprintf(HELD_ROW_FAULT "%s: %s", description_name(evaluation->view),
								  whole ? "" : ", which is too large to keep whole", reason)));
}

bool
evaluation_read_held_row(char *payload, Row *row)
{
	JsonScan scan = json_scan(payload, strlen(payload));
	RowShape *shape = palloc0(sizeof(RowShape));
	Bytes name;

	shape->columns = palloc(sizeof(RowColumn) * MaxHeapAttributeNumber);
	*row = (Row){.shape = shape,
				 .values = palloc(sizeof(Bytes) * MaxHeapAttributeNumber),
				 .oversized = false};
	json_open(&scan, '{');
	while (shape->column_count < MaxHeapAttributeNumber && json_next_member(&scan, &name))
	{
		shape->columns[shape->column_count] =
			(RowColumn){pnstrdup(name.data, name.length), TEXTOID};
		row->values[shape->column_count++] = json_value(&scan);
	}
	return json_finished(&scan);
}

const char *
evaluation_row_fault(const ErrorData *error)
{
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);
	const char *message = error->message;
	const char *opening = strchr(message, '"');

	if (category == ERRCODE_INSUFFICIENT_RESOURCES || category == ERRCODE_OPERATOR_INTERVENTION ||
		category == ERRCODE_SYSTEM_ERROR || category == ERRCODE_TRANSACTION_ROLLBACK ||
		error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE)
		return NULL;

	/* The reason is logged, so cut out what the message quotes: that may be the row's data. */
	if (opening)
		message =
			psprintf("%.*s\"...%s", (int) (opening - message), message, strrchr(message, '"'));
	return psprintf("%s (SQLSTATE %s)", message, unpack_sql_state(error->sqlerrcode));
}
