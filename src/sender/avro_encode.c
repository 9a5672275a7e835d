#include <ctype.h>
#include <endian.h>
#include <math.h>

#include "common/json_scan.h"
#include "common/zigzag.h"
#include "sender/avro_encode.h"
#include "sender/avro_values.h"

/* Defaults and fixed decimals can make much of a small payload. */
#define MOST_BYTES ((size_t) 256 * 1024 * 1024)

#define MISFIT(...) avro_work_misfit(work, path, __VA_ARGS__)

/* A value of the payload, or of a default, where bytes are written as Avro's JSON has them. */
typedef struct Value
{
	const JsonNode *node;
	const AvroPath *path;
	bool is_default;
} Value;

static bool encode(AvroWork *work, const AvroType *type, Value value);

static inline char *
extend(AvroWork *work, size_t length)
{
	ByteQueue *out = &work->out;

	if (out->capacity - out->end <= length)
	{
		memory_checked(byte_queue_reserve(out, length + 1));
		if (byte_queue_length(out) > MOST_BYTES)
			work->steps_left = 0;
	}
	out->end += length;
	return out->data + out->end - length;
}

static inline bool
put_long(AvroWork *work, int64_t value)
{
	char *room = extend(work, ZIGZAG_MOST_BYTES);

	work->out.end -= ZIGZAG_MOST_BYTES - zigzag_put(room, value);
	return true;
}

static inline bool
put(AvroWork *work, const void *data, size_t length)
{
	memcpy(extend(work, length), data, length);
	return true;
}

static bool
put_text(AvroWork *work, Bytes text)
{
	return put_long(work, (int64_t) text.length) && put(work, text.data, text.length);
}

static bool
takes(const AvroType *type, const JsonNode *node)
{
	switch (type->kind)
	{
		case AVRO_NULL:
			return node->kind == NODE_NULL;
		case AVRO_BOOLEAN:
			return node->kind == NODE_BOOLEAN;
		case AVRO_INT:
		case AVRO_LONG:
			return node->kind == NODE_NUMBER || (node->kind == NODE_STRING && type->logical);
		case AVRO_FLOAT:
		case AVRO_DOUBLE:
			return node->kind == NODE_NUMBER ||
				   (node->kind == NODE_STRING &&
					(JSON_IS(node->text, "NaN") || JSON_IS(node->text, "Infinity") ||
					 JSON_IS(node->text, "-Infinity")));
		case AVRO_ARRAY:
			return node->kind == NODE_ARRAY;
		case AVRO_RECORD:
		case AVRO_MAP:
			return node->kind == NODE_OBJECT;
		default:
			return node->kind == NODE_STRING || (node->kind == NODE_NUMBER && type->logical);
	}
}

static bool
wrong_kind(AvroWork *work, const AvroType *type, Value value)
{
	static const char *const kinds[] = {"null",		"a boolean", "a number",
										"a string", "an array",	 "an object"};
	const AvroPath *path = value.path;

	if (type->kind == AVRO_UNION && type->count == 2 && type->members[0].type->kind == AVRO_NULL)
		type = type->members[1].type;
	return MISFIT("is %s, and its type is %.100s", kinds[value.node->kind],
				  type->kind == AVRO_UNION ? "a union without that" : type->name);
}

static bool
encode_integer(AvroWork *work, const AvroType *type, const JsonNode *node, const AvroPath *path)
{
	int64_t number;
	const char *problem = node->kind == NODE_STRING ? avro_value_of_time(type, node->text, &number)
													: avro_value_of_integer(node->text, &number);

	if (!problem && type->kind == AVRO_INT && number != (int32_t) number)
		problem = "is out of an int's range";
	return problem ? MISFIT("%s", problem) : put_long(work, number);
}

static bool
encode_real(AvroWork *work, const AvroType *type, const JsonNode *node, const AvroPath *path)
{
	char first = node->text.data[0];
	union
	{
		float single;
		double wide;
		uint32_t single_bits;
		uint64_t wide_bits;
	} real;
	double named = first == 'N' ? NAN : first == '-' ? -INFINITY : INFINITY;
	bool is_named = node->kind == NODE_STRING;

	if (type->kind == AVRO_FLOAT)
		real.single = is_named ? (float) named : strtof(node->text.data, NULL);
	else
		real.wide = is_named ? named : strtod(node->text.data, NULL);
	if (!is_named && (type->kind == AVRO_FLOAT ? isinf(real.single) : isinf(real.wide)))
		return MISFIT("is out of a %s's range", type->name);
	if (type->kind == AVRO_FLOAT)
		real.single_bits = htole32(real.single_bits);
	else
		real.wide_bits = htole64(real.wide_bits);
	return put(work, &real, type->kind == AVRO_FLOAT ? sizeof(float) : sizeof(double));
}

static bool
encode_decimal(AvroWork *work, const AvroType *type, const JsonNode *node, const AvroPath *path)
{
	char room[AVRO_DECIMAL_SIZE];
	Bytes bytes;
	const char *problem = avro_value_of_decimal(type, node->text, room, &bytes);
	size_t padding;

	if (problem || type->kind == AVRO_BYTES)
		return problem ? MISFIT("%s", problem) : put_text(work, bytes);
	padding = (size_t) type->size - bytes.length;
	memset(extend(work, padding), bytes.data[0] & 0x80 ? 0xFF : 0, padding);
	return put(work, bytes.data, bytes.length);
}

/* Reads the next byte of PostgreSQL's hex, or of a default's code points; -1 for a mistake. */
static int
next_byte(const char **at, const char *end, bool is_default)
{
	unsigned char first = (unsigned char) *(*at)++;

	if (is_default && first < 0x80)
		return first;
	if (*at == end)
		return -1;
	(*at)++;
	if (is_default)
		return first <= 0xC3 ? (first & 3) << 6 | ((*at)[-1] & 0x3F) : -1;
	return isxdigit(first) && isxdigit((unsigned char) (*at)[-1])
			   ? (int) json_digits((Bytes){*at - 2, 2}, 16)
			   : -1;
}

/* Any other string could be text or base64, and a guess would be sent as if it were true. */
static bool
encode_bytes(AvroWork *work, const AvroType *type, Value value)
{
	const AvroPath *path = value.path;
	Bytes text = value.node->text;
	bool good = value.is_default || (text.length >= 2 && memcmp(text.data, "\\x", 2) == 0);
	const char *start = text.data + (good && !value.is_default ? 2 : 0),
			   *end = text.data + text.length;
	int64_t length = 0;

	for (const char *at = start; good && at < end; length++)
		good = next_byte(&at, end, value.is_default) >= 0;
	if (!good)
		return MISFIT("is not bytes as to_json() writes a bytea, like \"\\\\x00ff\"");
	if (type->kind == AVRO_FIXED && length != type->size)
		return MISFIT("does not have %d bytes", type->size);
	if (type->kind == AVRO_BYTES)
		put_long(work, length);
	for (const char *at = start; at < end;)
		*extend(work, 1) = (char) next_byte(&at, end, value.is_default);
	return true;
}

static bool
encode_symbol(AvroWork *work, const AvroType *type, const JsonNode *node, const AvroPath *path)
{
	for (size_t i = 0; i < type->count; i++)
		if (bytes_equal(node->text, type->members[i].name))
			return put_long(work, (int64_t) i);
	return MISFIT("is not a symbol of enum %.100s", type->name);
}

static bool
encode_items(AvroWork *work, const AvroType *type, Value value)
{
	const JsonNode *item = value.node + 1;

	if (value.node->count > 0)
		put_long(work, value.node->count);
	for (size_t i = 0; i < value.node->count; i++, item += item->span)
	{
		AvroPath path = avro_path(value.path, item->name, i);

		if (type->kind == AVRO_MAP)
			put_text(work, item->name);
		if (!encode(work, type->members[0].type, (Value){item, &path, value.is_default}))
			return false;
	}
	return put_long(work, 0);
}

static bool
encode_missing(AvroWork *work, const AvroMember *field, const AvroPath *path)
{
	static const JsonNode null = {NODE_NULL, .span = 1};
	JsonTree tree = {0};
	bool good;

	work->quiet++;
	if (!field->default_json || strcmp(field->default_json, "null") == 0)
		good = encode(work, field->type, (Value){&null, path, true});
	else
		good = !json_tree_read(&tree, bytes_of(field->default_json)) &&
			   encode(work, field->type, (Value){tree.nodes, path, true});
	work->quiet--;
	json_tree_free(&tree);
	return good || MISFIT("is missing, and has no %sdefault", field->default_json ? "valid " : "");
}

/* It begins where the last was found, since members often come in the schema's order. */
static const JsonNode *
find_member(AvroWork *work, const JsonNode *object, Bytes name, const JsonNode **next)
{
	for (uint32_t left = object->count; left > 0 && work->steps_left-- > 0; left--)
	{
		const JsonNode *member = *next < object + object->span ? *next : object + 1;

		*next = member + member->span;
		if (bytes_equal(member->name, name))
			return member;
	}
	return NULL;
}

/* To leave a member out would lose it in silence. */
static bool
name_stranger(AvroWork *work, const AvroType *type, Value value)
{
	const JsonNode *member = value.node + 1;

	for (uint32_t i = 0; i < value.node->count && work->steps_left > 0; i++, member += member->span)
	{
		AvroPath path = avro_path(value.path, member->name, 0);
		size_t at = 0;

		while (at < type->count && !bytes_equal(type->members[at].name, member->name))
			at++;
		work->steps_left -= (int64_t) at;
		if (at == type->count)
			return avro_work_misfit(work, &path, "is not in the schema");
		for (const JsonNode *other = value.node + 1; other < member;
			 other += other->span, work->steps_left--)
			if (bytes_equal(other->name, member->name))
				return avro_work_misfit(work, &path, "is there twice");
	}
	return avro_work_misfit(work, value.path, "has more members than the schema");
}

static bool
encode_record(AvroWork *work, const AvroType *type, Value value)
{
	const JsonNode *next = value.node + 1;
	uint32_t used = 0;

	for (size_t i = 0; i < type->count; i++)
	{
		const AvroMember *field = &type->members[i];
		const JsonNode *member = find_member(work, value.node, field->name, &next);
		AvroPath path = avro_path(value.path, field->name, 0);

		used += member != NULL;
		if (!avro_work_step(work, &path) ||
			!(member ? encode(work, field->type, (Value){member, &path, value.is_default})
					 : encode_missing(work, field, &path)))
			return false;
	}
	return used == value.node->count || name_stranger(work, type, value);
}

/* A union's branches are tried in these rounds, so that no number is rounded without need. */
typedef enum Round
{
	ROUND_EXACT,
	ROUND_DOUBLE,
	ROUND_FLOAT,
	ROUND_WRAPPED, /* Avro's own JSON, which has a value inside its branch's name */
	ROUND_COUNT
} Round;

static const JsonNode *
candidate(const AvroType *branch, const JsonNode *node, Round round)
{
	Round own = branch->kind == AVRO_DOUBLE	 ? ROUND_DOUBLE
				: branch->kind == AVRO_FLOAT ? ROUND_FLOAT
											 : ROUND_EXACT;

	if (round != ROUND_WRAPPED)
		return round == own && takes(branch, node) ? node : NULL;
	return node->kind == NODE_OBJECT && node->count == 1 &&
				   bytes_equal(node[1].name, bytes_of(branch->name)) && takes(branch, node + 1)
			   ? node + 1
			   : NULL;
}

/* Of the branches that do not fit, the one that got furthest is tried again to say why. */
static bool
encode_union(AvroWork *work, const AvroType *type, Value value)
{
	size_t length = byte_queue_length(&work->out);
	const AvroType *best = NULL;
	Value tried = value, best_value = value;
	int best_depth = -1;

	for (size_t i = 0; i < ROUND_COUNT * type->count; i++)
	{
		size_t number = i % type->count;
		const AvroType *branch = type->members[number].type;
		bool good;

		if (!(tried.node = candidate(branch, value.node, (Round) (i / type->count))))
			continue;
		work->quiet++;
		good = put_long(work, (int64_t) number) && encode(work, branch, tried);
		work->quiet--;
		if (good)
			return true;
		work->out.end = work->out.start + length;
		if (work->misfit_depth > best_depth ||
			(work->misfit_depth == best_depth && tried.node != value.node))
		{
			best = branch;
			best_value = tried;
			best_depth = work->misfit_depth;
		}
	}
	if (!best)
		return wrong_kind(work, type, value);
	work->misfit_depth = best_depth;
	if (work->quiet == 0)
		encode(work, best, best_value);
	return false;
}

static bool
encode(AvroWork *work, const AvroType *type, Value value)
{
	const JsonNode *node = value.node;

	if (!avro_work_step(work, value.path))
		return false;
	if (type->kind != AVRO_UNION && !takes(type, node))
		return wrong_kind(work, type, value);
	switch (type->kind)
	{
		case AVRO_NULL:
			return true;
		case AVRO_BOOLEAN:
			return put(work, node->text.data[0] == 't' ? "\1" : "", 1);
		case AVRO_INT:
		case AVRO_LONG:
			return encode_integer(work, type, node, value.path);
		case AVRO_FLOAT:
		case AVRO_DOUBLE:
			return encode_real(work, type, node, value.path);
		case AVRO_BYTES:
		case AVRO_FIXED:
			return type->logical && (!value.is_default || node->kind == NODE_NUMBER)
					   ? encode_decimal(work, type, node, value.path)
					   : encode_bytes(work, type, value);
		case AVRO_STRING:
			return type->is_uuid && !avro_value_is_uuid(node->text)
					   ? avro_work_misfit(work, value.path, "is not a UUID")
					   : put_text(work, node->text);
		case AVRO_ENUM:
			return encode_symbol(work, type, node, value.path);
		case AVRO_RECORD:
			return encode_record(work, type, value);
		case AVRO_UNION:
			return encode_union(work, type, value);
		default:
			return encode_items(work, type, value);
	}
}

const char *
avro_encode(AvroWork *work, const AvroSchema *schema, Bytes json, Bytes *avro)
{
	const char *problem = json_tree_read(&work->tree, json);

	if (problem)
		return problem;
	avro_work_begin(work, json.length);
	extend(work, 0);
	if (!encode(work, schema->root, (Value){work->tree.nodes, NULL, false}))
		return work->misfit;
	*avro = byte_queue_contents(&work->out);
	return NULL;
}
