/*
 * Equal values have the same hash under their type's own hash function and their column's
 * collation. The hashes only find candidates, since some types give many values one: numeric has
 * the same for -5 and 5, and bigint for 1 and 2^32.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "catalog/key_equality.h"
#include "catalog/lookup.h"

/* Reading a value with a domain in it would run that domain's checks, which any user can write. */
static bool
is_free_of_domains(Oid type)
{
	Oid item = get_element_type(type);

	if (OidIsValid(item))
		return is_free_of_domains(item);
	return get_typtype(type) == TYPTYPE_BASE;
}

typedef struct Column
{
	TypeCacheEntry *type; /* NULL if the values are compared as texts */
	Oid collation;
	Oid input;
	Oid parameter;
} Column;

typedef struct Key
{
	uint64 hash;
	const List *texts;
	Datum *values; /* for the columns that have a type, where the text is not NULL */
} Key;

static Column
column_of(Oid table, const char *name)
{
	Form_pg_attribute attribute = lookup_column_named(table, name);
	Oid type = attribute ? getBaseType(attribute->atttypid) : InvalidOid;
	Column column = {0};

	if (!attribute || !is_free_of_domains(type))
		return column;
	column.type =
		lookup_type_cache(type, TYPECACHE_EQ_OPR_FINFO | TYPECACHE_HASH_EXTENDED_PROC_FINFO);
	if (!OidIsValid(column.type->eq_opr) || !OidIsValid(column.type->hash_extended_proc))
		column.type = NULL;
	column.collation = attribute->attcollation;
	getTypeInputInfo(type, &column.input, &column.parameter);
	return column;
}

static Key
key_of(const Column *columns, const List *texts)
{
	Key key = {0, texts, palloc(sizeof(Datum) * list_length(texts))};

	CHECK_FOR_INTERRUPTS();
	for (int i = 0; i < list_length(texts); i++)
	{
		const Column *column = &columns[i];
		char *text = list_nth(texts, i);
		Datum hash = UInt64GetDatum(0);

		if (text && column->type)
		{
			key.values[i] = OidInputFunctionCall(column->input, text, column->parameter, -1);
			hash = FunctionCall2Coll(&column->type->hash_extended_proc_finfo, column->collation,
									 key.values[i], UInt64GetDatum(0));
		}
		else if (text)
			hash = hash_any_extended((const unsigned char *) text, (int) strlen(text), 0);
		key.hash = hash_combine64(key.hash, DatumGetUInt64(hash));
	}
	return key;
}

static bool
are_equal(const Column *columns, const Key *a, const Key *b)
{
	bool are = true;

	CHECK_FOR_INTERRUPTS();
	for (int i = 0; are && i < list_length(a->texts); i++)
	{
		const char *first = list_nth(a->texts, i), *second = list_nth(b->texts, i);

		if (!first || !second)
			are = first == second;
		else if (!columns[i].type)
			are = strcmp(first, second) == 0;
		else
			are = DatumGetBool(FunctionCall2Coll(&columns[i].type->eq_opr_finfo,
												 columns[i].collation, a->values[i], b->values[i]));
	}
	return are;
}

static int
compare_hashes(const void *a, const void *b)
{
	return (((const Key *) a)->hash > ((const Key *) b)->hash) -
		   (((const Key *) a)->hash < ((const Key *) b)->hash);
}

bool
key_equality_finds_pair(const Description *table, const List *some, const List *others)
{
	const List *names = table->capture->key;
	Column *columns = palloc(sizeof(Column) * list_length(names));
	int count = list_length(some);
	Key *sorted = palloc(sizeof(Key) * count);

	for (int i = 0; i < list_length(names); i++)
		columns[i] = column_of(table->table.oid, list_nth(names, i));
	for (int i = 0; i < count; i++)
		sorted[i] = key_of(columns, list_nth(some, i));
	qsort(sorted, count, sizeof(Key), compare_hashes);
	for (int i = 0; i < list_length(others); i++)
	{
		Key sought = key_of(columns, list_nth(others, i));
		const Key *key = bsearch(&sought, sorted, count, sizeof(Key), compare_hashes);

		while (key && key > sorted && key[-1].hash == sought.hash)
			key--;
		for (; key && key < sorted + count && key->hash == sought.hash; key++)
			if (are_equal(columns, key, &sought))
				return true;
	}
	return false;
}
