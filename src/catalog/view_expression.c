/*
 * One walk over the tree both checks and rewrites it. Each node sets ViewCheck.takes to the kinds
 * of value that it accepts as arguments, and each argument is then checked against that. A kind of
 * node that is not listed is refused, so a new release of PostgreSQL adds nothing unchecked.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/namespace.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_language.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"

#include "catalog/view_expression.h"
#include "common/version.h"
#include "server/lists.h"

/* What a value is to the relay. An expression takes some of these as its arguments. */
typedef enum Kind
{
	KIND_BUILT_IN = 1,
	KIND_LABEL = 2,		/* an enum, or an array of one */
	KIND_TEXT_ONLY = 4, /* any other type */
	KIND_WHOLE_ROW = 8
} Kind;

#define TAKES_LABELS (KIND_BUILT_IN | KIND_LABEL)
#define TAKES_COLUMNS (TAKES_LABELS | KIND_TEXT_ONLY)
#define TAKES_PRINTABLE (TAKES_LABELS | KIND_WHOLE_ROW)

/* They are marked STABLE only because they print their arguments. */
static const char *const printing_functions =
	" to_json to_jsonb row_to_json array_to_json json_build_object jsonb_build_object"
	" json_build_array jsonb_build_array concat concat_ws format anytextcat textanycat"
	" array_to_string quote_literal quote_nullable ";

/* They are marked STABLE only because they read the settings that the relay fixes. */
static const char *const settled_functions =
	" to_char to_date to_number to_timestamp extract date_part date_trunc date_add date_subtract"
	" date time timestamp timestamptz make_timestamptz convert convert_from convert_to length"
	" money numeric timestamptz_pl_interval timestamptz_mi_interval interval_pl_timestamptz ";

/* They run in libxml, where server/budget.c cannot stop them safely. */
static const char *const libxml_functions =
	" xpath xpath_exists xmlexists xml_is_well_formed_document xml_is_well_formed_content ";

/* The SQL/JSON syntax of later versions, by the names that nodeToString() gives its nodes. */
static const char *const json_nodes =
	" JSONCONSTRUCTOREXPR JSONVALUEEXPR JSONISPREDICATE JSONEXPR JSONBEHAVIOR ";

static bool
is_among(const char *words, const char *word)
{
	return strstr(words, psprintf(" %s ", word)) != NULL;
}

/* Returns true, which ends the walk. */
static bool
refuse(ViewCheck *check, const char *construct, const char *hint)
{
	check->refused = construct;
	check->hint = hint;
	return true;
}

static Kind
kind_of(Oid type)
{
	Oid base = getBaseType(type);
	Oid element = get_element_type(base);
	Oid scalar = OidIsValid(element) ? element : base;

	/* An enum with a cast to json is not a plain label: to_json() would call the user's cast. */
	if (type_is_enum(scalar))
		return SearchSysCacheExists2(CASTSOURCETARGET, ObjectIdGetDatum(scalar),
									 ObjectIdGetDatum(JSONOID))
				   ? KIND_TEXT_ONLY
				   : KIND_LABEL;
	if (scalar == RECORDOID || scalar == UNKNOWNOID)
		return KIND_BUILT_IN;

	/* The text of regclass and its like, and of aclitem, is looked up in the catalog. */
	if (scalar >= FirstGenbkiObjectId || scalar == ACLITEMOID ||
		strncmp(format_type_be(scalar), "reg", 3) == 0 || get_typtype(scalar) == TYPTYPE_PSEUDO ||
		get_typtype(scalar) == TYPTYPE_COMPOSITE)
		return KIND_TEXT_ONLY;
	return KIND_BUILT_IN;
}

Oid
view_expression_type(Oid type)
{
	Kind kind = kind_of(type);

	type = getBaseType(type);
	if (kind == KIND_BUILT_IN)
		return type;
	return kind == KIND_LABEL && type_is_array(type) ? TEXTARRAYOID : TEXTOID;
}

bool
view_expression_is_own_collation(Oid collation)
{
	HeapTuple tuple = SearchSysCacheCopy1(COLLOID, ObjectIdGetDatum(collation));

	return tuple && ((Form_pg_collation) GETSTRUCT(tuple))->collnamespace != PG_CATALOG_NAMESPACE;
}

/* Such as timestamptz_lt_date, which compares in the time zone. */
static bool
compares_times(const FormData_pg_proc *function)
{
	const Oid *types = function->proargtypes.values;

	return function->pronargs == 2 && function->prorettype == BOOLOID &&
		   (types[0] == TIMESTAMPTZOID || types[1] == TIMESTAMPTZOID);
}

/*
 * Any function that is not built in, except our jackson_json(). A namesake of that cannot be a
 * user's if it is written in C, which only a superuser may do.
 */
static bool
is_users_function(Oid oid, void *context)
{
	HeapTuple tuple =
		oid >= FirstGenbkiObjectId ? SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(oid)) : NULL;
	const FormData_pg_proc *function = tuple ? (Form_pg_proc) GETSTRUCT(tuple) : NULL;

	return oid >= FirstGenbkiObjectId &&
		   !(function && function->prolang == ClanguageId &&
			 function->pronamespace == get_namespace_oid(EXTENSION_NAME, true) &&
			 strcmp(NameStr(function->proname), "jackson_json") == 0);
}

static bool
is_open_to_all(HeapTuple function)
{
	bool by_default;
	Datum acl = SysCacheGetAttr(PROCOID, function, Anum_pg_proc_proacl, &by_default);

	return by_default ||
		   aclmask(DatumGetAclP(acl), ACL_ID_PUBLIC, ((Form_pg_proc) GETSTRUCT(function))->proowner,
				   ACL_EXECUTE, ACLMASK_ANY);
}

static bool
depends_on_row_alone(HeapTuple tuple)
{
	const FormData_pg_proc *function = (Form_pg_proc) GETSTRUCT(tuple);
	const char *name = NameStr(function->proname);

	if (is_users_function(function->oid, NULL))
		return false;

	/* These are marked IMMUTABLE, and read the catalog. */
	if (strncmp(name, "pg_", 3) == 0 || function->oid == F_SATISFIES_HASH_PARTITION)
		return false;
	return function->provolatile == PROVOLATILE_IMMUTABLE ||
		   (function->provolatile == PROVOLATILE_STABLE &&
			(is_among(printing_functions, name) || is_among(settled_functions, name) ||
			 compares_times(function)));
}

static bool
check_function(ViewCheck *check, Oid function, Oid operator)
{
	HeapTuple tuple = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(function));

	if (!tuple || operator>= FirstGenbkiObjectId || !depends_on_row_alone(tuple))
		return refuse(check,
					  OidIsValid(operator)
						  ? psprintf("the operator %s", format_operator(operator))
						  : psprintf("the function %s", format_procedure(function)),
					  NULL);
	if (!is_open_to_all(tuple))
		check->restricted = function;
	if (function == F_ENUM_EQ || function == F_ENUM_NE)
		check->takes = TAKES_LABELS;
	else if (is_among(printing_functions, NameStr(((Form_pg_proc) GETSTRUCT(tuple))->proname)))
		check->takes = TAKES_PRINTABLE;
	return false;
}

static bool
check_operator(ViewCheck *check, Oid operator)
{
	return check_function(check, get_opcode(operator), operator);
}

static bool
check_collation(ViewCheck *check, Oid collation)
{
	return OidIsValid(collation) && view_expression_is_own_collation(collation) &&
		   refuse(check, psprintf("the collation \"%s\"", get_collation_name(collation)),
				  "Write COLLATE \"default\" after the column.");
}

static bool
refuse_type(ViewCheck *check, const char *what, Oid type)
{
	return refuse(check, psprintf("%s of type %s", what, format_type_be(type)),
				  "Cast a column of that type to text before anything else is done with it.");
}

static void
note_enum(ViewCheck *check, Oid type)
{
	type = getBaseType(type);
	type = type_is_array(type) ? getBaseType(get_element_type(type)) : type;
	if (type_is_enum(type))
		check->enums = list_append_unique_oid(check->enums, type);
}

static bool
rewrite_whole_row(Var *var, ViewCheck *check)
{
	if (!(check->takes & KIND_WHOLE_ROW))
		return refuse(check, "the whole row as a value",
					  "Give it to to_jsonb() or row_to_json(), or name its columns.");
	foreach_int(number, check->numbers)
	{
		Oid type = get_atttype(check->table, (AttrNumber) number);

		note_enum(check, type);
		if (kind_of(type) == KIND_TEXT_ONLY)
			return refuse(
				check,
				psprintf("the whole row, which has a column of type %s", format_type_be(type)),
				"Name the columns in jsonb_build_object(), and cast that one to text.");
	}
	return false;
}

static bool
rewrite_var(Var *var, ViewCheck *check)
{
	AttrNumber number = var->varattno;

	var->varno = 1;
	var->varnosyn = 0;
	if (number == InvalidAttrNumber)
		return rewrite_whole_row(var, check);
	if (number < 0)
		return refuse(check,
					  psprintf("the system column %s", get_attname(check->table, number, false)),
					  NULL);
	note_enum(check, var->vartype);
	if (!(check->takes & kind_of(var->vartype)))
		return refuse_type(check,
						   psprintf("column \"%s\"", get_attname(check->table, number, false)),
						   var->vartype);
	foreach_int(input, check->numbers)
		if (input == number)
			var->varattno = (AttrNumber) (foreach_current_index(input) + 1);
	return false;
}

static void
rewrite_label(Const *constant)
{
	Oid type = view_expression_type(constant->consttype);
	Oid output, input, parameter;
	Datum value = 0;
	bool varlena;

	getTypeOutputInfo(constant->consttype, &output, &varlena);
	getTypeInputInfo(type, &input, &parameter);
	if (!constant->constisnull)
		value = OidInputFunctionCall(input, OidOutputFunctionCall(output, constant->constvalue),
									 parameter, -1);
	*constant =
		*makeConst(type, -1, DEFAULT_COLLATION_OID, -1, value, constant->constisnull, false);
}

static bool
is_about_time(Oid type)
{
	Oid inner = type_is_array(type) ? get_element_type(type) : type;
	char category;
	bool preferred;

	inner = type_is_multirange(inner) ? get_multirange_range(inner) : inner;
	inner = type_is_range(inner) ? get_range_subtype(inner) : inner;
	get_type_category_preferred(inner, &category, &preferred);
	return category == TYPCATEGORY_DATETIME;
}

static Node *
text_constant(const char *text)
{
	return (Node *) makeConst(TEXTOID, -1, DEFAULT_COLLATION_OID, -1, CStringGetTextDatum(text),
							  false, false);
}

/*
 * A cast from text to a time would read the clock for a value such as 'now'. This appends a letter
 * to such words first, so that the cast fails instead.
 */
static void
keep_from_clock(CoerceViaIO *cast)
{
	List *arguments = list_make4(cast->arg, text_constant("now|today|tomorrow|yesterday"),
								 text_constant("\\&x"), text_constant("gi"));

	cast->arg = (Expr *) makeFuncExpr(F_REGEXP_REPLACE_TEXT_TEXT_TEXT_TEXT, TEXTOID, arguments,
									  InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
}

static const char *
node_name(const Node *node)
{
	char *name = nodeToString(node) + 1;

	name[strcspn(name, " }")] = '\0';
	return name;
}

static bool
check_other(Node *node, ViewCheck *check)
{
	const char *name = node_name(node);

	if (!is_among(json_nodes, name))
		return refuse(check, psprintf("an expression of the kind %s", name), NULL);

	/*
	 * Returning a domain, the function would check the domain's constraints, which may call
	 * anything.
	 */
	if (strcmp(name, "JSONVALUEEXPR") != 0 && exprType(node) >= FirstGenbkiObjectId)
		return refuse(check,
					  psprintf("a JSON function that returns %s", format_type_be(exprType(node))),
					  "Have it return a built-in type.");
	if (strcmp(name, "JSONEXPR") == 0 && is_about_time(exprType(node)))
		return refuse(check, "a JSON function that returns a date or time",
					  "Have it return text, and cast that.");
	check->takes = TAKES_PRINTABLE;
	return false;
}

static bool
check_cast(Node *node, ViewCheck *check)
{
	if (IsA(node, CoerceViaIO))
	{
		check->takes = TAKES_COLUMNS | KIND_WHOLE_ROW;
		return (kind_of(exprType(node)) != KIND_BUILT_IN ||
				(IsA(((CoerceViaIO *) node)->arg, CaseTestExpr) &&
				 is_about_time(exprType(node)))) &&
			   refuse(check, psprintf("a cast to %s", format_type_be(exprType(node))), NULL);
	}
	if (IsA(node, RelabelType))
	{
		RelabelType *relabel = (RelabelType *) node;

		relabel->resulttype = view_expression_type(relabel->resulttype);
		if (relabel->resulttype == TEXTOID || relabel->resulttype == VARCHAROID)
			check->takes = TAKES_COLUMNS;
	}
	check->takes |= KIND_LABEL;
	return false;
}

/* Checks the node apart from its arguments, and notes what it takes as those. */
static bool
check_node(Node *node, ViewCheck *check)
{
	bool is_printed = check->takes & KIND_WHOLE_ROW;

	check->takes = KIND_BUILT_IN;
	switch (nodeTag(node))
	{
		case T_Const:
			if (kind_of(exprType(node)) == KIND_LABEL)
				rewrite_label((Const *) node);
			return false;
		case T_FuncExpr:
			return check_function(check, ((FuncExpr *) node)->funcid, InvalidOid);
		case T_OpExpr:
		case T_DistinctExpr:
		case T_NullIfExpr:
			return check_operator(check, ((OpExpr *) node)->opno);
		case T_ScalarArrayOpExpr:
			return check_operator(check, ((ScalarArrayOpExpr *) node)->opno);
		case T_RowCompareExpr:
			foreach_oid(opno, ((RowCompareExpr *) node)->opnos)
				if (check_operator(check, opno))
					return true;
			return false;
		case T_CoerceViaIO:
		case T_RelabelType:
		case T_ArrayCoerceExpr:
			return check_cast(node, check);
		case T_ArrayExpr:
			((ArrayExpr *) node)->array_typeid = view_expression_type(exprType(node));
			check->takes = TAKES_LABELS;
			return false;
		case T_CaseExpr:
		case T_CoalesceExpr:
		case T_SubscriptingRef:
			check->takes = TAKES_LABELS;
			return false;
		case T_RowExpr:
			/*
			 * Labels are allowed only in a row that is printed. Compared, they would sort as text.
			 */
			check->takes = is_printed ? TAKES_LABELS : KIND_BUILT_IN;
			return false;
		case T_NullTest:
			check->takes = ((NullTest *) node)->argisrow ? KIND_BUILT_IN : TAKES_COLUMNS;
			return false;
		case T_CollateExpr:
			return check_collation(check, ((CollateExpr *) node)->collOid);
		case T_BoolExpr:
		case T_BooleanTest:
		case T_CaseTestExpr:
		case T_MinMaxExpr:
		case T_NamedArgExpr:
			return false;
		case T_SQLValueFunction:
			return refuse(check, deparse_expression(node, NIL, false, false), NULL);
		case T_CoerceToDomain:
			return refuse(check, psprintf("a cast to domain %s", format_type_be(exprType(node))),
						  "Cast to the domain's base type.");
		case T_FieldSelect:
			return refuse(check, "a field of a composite value", NULL);
		case T_XmlExpr:
			return refuse(check, "an XML function", NULL);
		default:
			return check_other(node, check);
	}
}

static bool
rewrite(Node *node, void *context)
{
	ViewCheck *check = context;
	int taken = check->takes;
	Oid type;

	if (!node)
		return false;
	if (IsA(node, List))
		return expression_tree_walker(node, rewrite, check);
	if (IsA(node, Var))
		return rewrite_var((Var *) node, check);
	type = exprType(node);
	note_enum(check, type);
	if (check_node(node, check) || check_collation(check, exprInputCollation(node)))
		return true;
	if (!(taken & TAKES_LABELS & kind_of(type)))
		return refuse_type(check, "a value", type);
	if (expression_tree_walker(node, rewrite, check))
		return true;
	if (IsA(node, CoerceViaIO) && is_about_time(type))
		keep_from_clock((CoerceViaIO *) node);
	check->takes = taken;
	return false;
}

bool
view_expression_rewrite(Node *expression, ViewCheck *check)
{
	check->takes = TAKES_COLUMNS;
	return !rewrite(expression, check);
}

static bool
has_users_object(Node *node, void *context)
{
	if (!node)
		return false;
	return (!IsA(node, List) && (exprType(node) >= FirstGenbkiObjectId ||
								 check_functions_in_node(node, is_users_function, NULL))) ||
		   expression_tree_walker(node, has_users_object, NULL);
}

bool
view_expression_is_built_in(Node *expression)
{
	return !has_users_object(expression, NULL);
}

/* What the node is, if it calls libxml by itself. */
static const char *
xml_construct(const Node *node)
{
	Oid type = exprType(node);
	Oid function = IsA(node, FuncExpr) ? ((const FuncExpr *) node)->funcid : InvalidOid;

	if (OidIsValid(function) && is_among(libxml_functions, get_func_name(function)))
		return psprintf("the XML function %s", format_procedure(function));
	if (type != XMLOID && type != XMLARRAYOID)
		return NULL;
	if (IsA(node, CoerceViaIO))
		return psprintf("a cast to %s", format_type_be(type));
	return is_among(json_nodes, node_name(node)) && strcmp(node_name(node), "JSONVALUEEXPR") != 0
			   ? "a JSON function that returns xml"
			   : NULL;
}

static bool
find_xml(Node *node, void *context)
{
	const char **construct = context;

	return node && ((!IsA(node, List) && (*construct = xml_construct(node))) ||
					expression_tree_walker(node, find_xml, context));
}

const char *
view_expression_find_xml(Node *expression)
{
	const char *construct = NULL;

	find_xml(expression, &construct);
	return construct;
}
