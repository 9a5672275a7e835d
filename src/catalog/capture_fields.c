/*
 * Gathers what Debezium reads from the catalog to make a column's schema: the type below any
 * domains, its modifier, an enum's labels, and the default.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_attrdef.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "catalog/capture_fields.h"
#include "catalog/lookup.h"
#include "server/fixed_settings.h"

static int
compare_labels(const ListCell *a, const ListCell *b)
{
	float4 first = ((Form_pg_enum) lfirst(a))->enumsortorder,
		   second = ((Form_pg_enum) lfirst(b))->enumsortorder;

	return (first > second) - (first < second);
}

static char *
labels_of(Oid type)
{
	CatCList *found = SearchSysCacheList1(ENUMTYPOIDNAME, ObjectIdGetDatum(type));
	List *labels = NIL;
	StringInfoData text;

	for (int i = 0; i < found->n_members; i++)
		labels = lappend(labels, GETSTRUCT(&found->members[i]->tuple));
	list_sort(labels, compare_labels);
	initStringInfo(&text);
	for (int i = 0; i < list_length(labels); i++)
		appendStringInfo(&text, "%s%s", i ? "," : "",
						 NameStr(((Form_pg_enum) list_nth(labels, i))->enumlabel));
	ReleaseSysCacheList(found);
	return text.data;
}

static Form_pg_type
type_of(Oid type)
{
	HeapTuple tuple = SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(type));

	return tuple ? (Form_pg_type) GETSTRUCT(tuple) : palloc0(sizeof(FormData_pg_type));
}

/* Debezium has no form for an array of a domain, unless that is an enum. */
static void
describe_type(CaptureField *field, const FormData_pg_attribute *column)
{
	Form_pg_type type = type_of(column->atttypid);

	field->typmod = column->atttypmod;
	field->not_null = column->attnotnull || type->typnotnull;
	field->can_be_absent = column->attlen == -1;
	for (; type->typtype == TYPTYPE_DOMAIN; type = type_of(type->typbasetype))
	{
		field->is_domain = true;
		field->typmod = type->typtypmod;
	}
	if (OidIsValid(type->typelem) && type_of(type->typelem)->typarray == type->oid)
	{
		field->is_array = true;
		type = type_of(type->typelem);
		if (type->typtype == TYPTYPE_DOMAIN && type_is_enum(getBaseType(type->oid)))
			type = type_of(getBaseType(type->oid));
	}
	if (type->typtype == TYPTYPE_ENUM)
	{
		field->type = FIELD_TYPE_ENUM;
		field->labels = labels_of(type->oid);
	}
	else
		field->type = type->typtype == TYPTYPE_BASE || type->oid < FirstGenbkiObjectId
						  ? NameStr(type->typname)
						  : "";
}

/* pg_get_expr() would lock the table. */
static Node *
default_of(const FormData_pg_attribute *column)
{
	Relation catalog = table_open(AttrDefaultRelationId, AccessShareLock);
	Node *expression = NULL;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;
	bool is_null;

	ScanKeyInit(&keys[0], Anum_pg_attrdef_adrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(column->attrelid));
	ScanKeyInit(&keys[1], Anum_pg_attrdef_adnum, BTEqualStrategyNumber, F_INT2EQ,
				Int16GetDatum(column->attnum));
	scan = systable_beginscan(catalog, AttrDefaultIndexId, true, NULL, 2, keys);
	if ((tuple = systable_getnext(scan)))
		expression = stringToNode(TextDatumGetCString(
			heap_getattr(tuple, Anum_pg_attrdef_adbin, RelationGetDescr(catalog), &is_null)));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return expression;
}

static Node *
without_casts(Node *node)
{
	for (;;)
		if (IsA(node, FuncExpr) && (((FuncExpr *) node)->funcformat == COERCE_EXPLICIT_CAST ||
									((FuncExpr *) node)->funcformat == COERCE_IMPLICIT_CAST))
			node = linitial(((FuncExpr *) node)->args);
		else if (IsA(node, RelabelType))
			node = (Node *) ((RelabelType *) node)->arg;
		else if (IsA(node, CoerceViaIO))
			node = (Node *) ((CoerceViaIO *) node)->arg;
		else
			return node;
}

bool
capture_fields_has_default(const FormData_pg_attribute *column)
{
	Node *expression = column->atthasdef ? default_of(column) : NULL;

	if (!expression)
		return false;
	expression = without_casts(expression);
	return !IsA(expression, Const) || !((Const *) expression)->constisnull;
}

/*
 * Debezium knows two kinds of default: a constant, and an expression that begins with a function
 * call. It ignores any other, and so does this.
 */
static void
describe_default(CaptureField *field, Node *expression)
{
	Node *first = expression = without_casts(expression);
	Oid output;
	bool varlena;

	while (IsA(first, OpExpr))
		first = without_casts(linitial(((OpExpr *) first)->args));
	field->computes_default = IsA(first, FuncExpr) || IsA(expression, SQLValueFunction);
	if (!IsA(expression, Const) || ((Const *) expression)->constisnull)
		return;
	getTypeOutputInfo(exprType(expression), &output, &varlena);
	field->default_text = OidOutputFunctionCall(output, ((Const *) expression)->constvalue);
}

List *
capture_fields_describe(const Description *table)
{
	int level = fixed_settings_push(false);
	const List *sent = table->capture->columns;
	List *fields = NIL;

	for (int i = 0; i < table->column_count; i++)
	{
		Form_pg_attribute column = lookup_column(table->table.oid, i + 1);
		CaptureField *field = palloc0(sizeof(CaptureField));
		Node *expression;

		if (!column || !table->columns[i].name || table->columns[i].type == VIRTUAL_COLUMN)
			continue;
		field->name = table->columns[i].name;
		field->is_sent = !sent || names_find(sent, field->name) >= 0;
		describe_type(field, column);
		if (column->atthasdef && !field->is_domain && !field->is_array && field->type[0] &&
			(expression = default_of(column)))
			describe_default(field, expression);
		fields = lappend(fields, field);
	}
	AtEOXact_GUC(true, level);
	return fields;
}

Oid
capture_fields_scalar_type(Oid table, const char *column)
{
	Oid type = getBaseType(get_atttype(table, get_attnum(table, column)));

	return type_is_array(type) ? getBaseType(get_element_type(type)) : type;
}
