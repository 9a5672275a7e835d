/*
 * Equal values have the same hash under their type's own hash function and their column's
 * collation, so only hashes are compared.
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

/* Mixes one column into the hash of each key. A value with no other hash has that of its text. */
static void
hash_column(const Description *table, int at, const List *keys, uint64 *hashes)
{
	Form_pg_attribute column =
		lookup_column_named(table->table.oid, list_nth(table->capture->key, at));
	Oid type = column ? getBaseType(column->atttypid) : TEXTOID, input, parameter;
	TypeCacheEntry *entry = lookup_type_cache(type, TYPECACHE_HASH_EXTENDED_PROC_FINFO);
	bool has_hash = column && is_free_of_domains(type) && OidIsValid(entry->hash_extended_proc);

	getTypeInputInfo(type, &input, &parameter);
	for (int i = 0; i < list_length(keys); i++)
	{
		char *text = list_nth(list_nth(keys, i), at);
		Datum hash = UInt64GetDatum(0);

		CHECK_FOR_INTERRUPTS();
		if (text && has_hash)
			hash = FunctionCall2Coll(&entry->hash_extended_proc_finfo, column->attcollation,
									 OidInputFunctionCall(input, text, parameter, -1),
									 UInt64GetDatum(0));
		else if (text)
			hash = hash_any_extended((const unsigned char *) text, (int) strlen(text), 0);
		hashes[i] = hash_combine64(hashes[i], DatumGetUInt64(hash));
	}
}

static uint64 *
hash_keys(const Description *table, const List *keys)
{
	uint64 *hashes = palloc0(sizeof(uint64) * list_length(keys));

	for (int at = 0; at < list_length(table->capture->key); at++)
		hash_column(table, at, keys, hashes);
	return hashes;
}

static int
compare_hashes(const void *a, const void *b)
{
	return (*(const uint64 *) a > *(const uint64 *) b) -
		   (*(const uint64 *) a < *(const uint64 *) b);
}

bool
key_equality_finds_pair(const Description *table, const List *some, const List *others)
{
	uint64 *sorted = hash_keys(table, some);
	const uint64 *sought = hash_keys(table, others);

	qsort(sorted, list_length(some), sizeof(uint64), compare_hashes);
	for (int i = 0; i < list_length(others); i++)
		if (bsearch(&sought[i], sorted, list_length(some), sizeof(uint64), compare_hashes))
			return true;
	return false;
}
