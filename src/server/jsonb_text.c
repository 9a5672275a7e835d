/*
 * Before PostgreSQL 18, jsonb_out() copies each string and then appends it a byte at a time. Nearly
 * all names and most values need no escape, so those are copied whole here. The server still prints
 * the other strings, and the numbers.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/jsonb.h"

#include "server/jsonb_text.h"
#include "server/packing.h"

#define BLOCK_BYTES 16

static inline bool
has_escape(const unsigned char *bytes, size_t length)
{
	unsigned char found = 0;

	/* With no branch in it, the compiler can test a whole block at once. */
	for (size_t i = 0; i < length; i++)
		found |= (bytes[i] < ' ') | (bytes[i] == '"') | (bytes[i] == '\\');
	return found;
}

static bool
is_plain(Bytes string)
{
	const unsigned char *bytes = (const unsigned char *) string.data;

	if (string.length < BLOCK_BYTES)
		return !has_escape(bytes, string.length);
	for (size_t at = 0; at + BLOCK_BYTES < string.length; at += BLOCK_BYTES)
		if (has_escape(bytes + at, BLOCK_BYTES))
			return false;
	return !has_escape(bytes + string.length - BLOCK_BYTES, BLOCK_BYTES);
}

static void
append_string(StringInfo out, Bytes string)
{
	char *copy;

	if (is_plain(string))
	{
		PACK_LITERAL(out, "\"");
		pack_raw(out, string);
		PACK_LITERAL(out, "\"");
		return;
	}
	copy = pnstrdup(string.data, string.length);
	escape_json(out, copy);
	pfree(copy);
}

static void
append_scalar(StringInfo out, const JsonbValue *value)
{
	if (value->type == jbvString)
		append_string(out, (Bytes){value->val.string.val, (size_t) value->val.string.len});
	else if (value->type == jbvNumeric)
	{
		char *digits =
			DatumGetCString(DirectFunctionCall1(numeric_out, PointerGetDatum(value->val.numeric)));

		pack_raw(out, bytes_of(digits));
		pfree(digits);
	}
	else
		pack_raw(out, bytes_of(value->type == jbvNull ? "null"
							   : value->val.boolean	  ? "true"
													  : "false"));
}

Bytes
jsonb_text(Datum datum)
{
	Jsonb *jsonb = DatumGetJsonbP(datum);
	JsonbIterator *iterator = JsonbIteratorInit(&jsonb->root);
	bool has_brackets = !JB_ROOT_IS_SCALAR(jsonb); /* a scalar is stored as an array of one */
	bool needs_comma = false;
	JsonbIteratorToken token;
	JsonbValue value;
	StringInfoData out;

	pack_begin(&out, VARSIZE(jsonb));
	while ((token = JsonbIteratorNext(&iterator, &value, false)) != WJB_DONE)
	{
		if (needs_comma && token != WJB_END_ARRAY && token != WJB_END_OBJECT)
			PACK_LITERAL(&out, ", ");
		if (token == WJB_KEY || token == WJB_VALUE || token == WJB_ELEM)
			append_scalar(&out, &value);
		else if (has_brackets)
			pack_raw(&out, (Bytes){token == WJB_BEGIN_OBJECT  ? "{"
								   : token == WJB_END_OBJECT  ? "}"
								   : token == WJB_BEGIN_ARRAY ? "["
															  : "]",
								   1});
		if (token == WJB_KEY)
			PACK_LITERAL(&out, ": ");
		needs_comma = token != WJB_KEY && token != WJB_BEGIN_ARRAY && token != WJB_BEGIN_OBJECT;
	}
	out.data[out.len] = '\0';
	return packed_bytes(&out);
}
