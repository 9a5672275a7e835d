/*
 * A payload is plain JSON, which does not say which branch of a union it means, or Avro's own JSON,
 * which wraps such a value in the branch's name. Nothing says which of the two it is. Where two
 * readings would give a consumer different values, the payload does not fit:
 *
 *	{"id": 1}			for a union of the records Charge and Refund, which both have just an id
 *	{"int": 1}			for a union of int and a map, where it is a wrapped int or a map
 *	{"bytes": "19"}		for a decimal of scale 2: 19.00 as text, and 126.01 in Avro's own JSON
 *
 * The relay kills a sender that is silent for five seconds, so all work is paid for in steps, of
 * which a payload has only so many. That includes the branches that turn out not to fit.
 */
#include <endian.h>
#include <math.h>

#include "common/json_scan.h"
#include "common/zigzag.h"
#include "sender/registry/avro_encode.h"
#include "sender/registry/avro_values.h"

/* Defaults and fixed decimals can make much of a small payload. */
#define MOST_BYTES ((size_t) 256 * 1024 * 1024)

#define BYTES_READ_PER_STEP 8
#define BYTES_WRITTEN_PER_STEP 64
#define STEPS_PER_CONVERSION 10

/* Up to so many members, comparing each pair is quicker than sorting. */
#define FEW_MEMBERS 8

#define MISFIT(...) avro_work_misfit(work, path, __VA_ARGS__)

/* What the encoding has done so far, leaving out the branches that were given up. */
typedef struct Tally
{
	size_t defaults; /* fields that the payload lacks */
	size_t ignored;	 /* members that the schema lacks */
	bool has_wrapper;
	const JsonNode *doubtful; /* a decimal that is another number if the payload is Avro's JSON */
} Tally;

typedef struct Encoder
{
	AvroWork *work;
	AvroIgnored *ignored;
	Tally tally;
} Encoder;

/* A value of the payload, or of a default, where bytes are written as Avro's JSON has them. */
typedef struct Value
{
	const JsonNode *node;
	const AvroPath *path;
	const AvroType *choices; /* the union in which it stands unwrapped, or NULL */
	bool is_default;
	bool is_plain; /* it is, or lies in, an unwrapped value of a union, so it is not Avro's JSON */
} Value;

static bool encode(Encoder *encoder, const AvroType *type, const Value *value);

static inline Value
value_inside(const Value *outer, const JsonNode *node, const AvroPath *path)
{
	return (Value){node, path, NULL, outer->is_default, outer->is_plain};
}

static inline char *
extend(AvroWork *work, size_t length)
{
	ByteQueue *out = &work->out;

	work->steps_left -= (int64_t) (length / BYTES_WRITTEN_PER_STEP);
	if (out->capacity - out->end <= length)
	{
		memory_checked(byte_queue_reserve(out, length + 1));
		if (byte_queue_length(out) > MOST_BYTES)
			work->steps_left = -1;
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
wrong_kind(AvroWork *work, const AvroType *type, const Value *value)
{
	static const char *const kinds[] = {"null",		"a boolean", "a number",
										"a string", "an array",	 "an object"};
	const AvroPath *path = value->path;

	if (type->kind == AVRO_UNION && type->count == 2 && type->members[0].type->kind == AVRO_NULL)
		type = type->members[1].type;
	return MISFIT("is %s, and its type is %.100s", kinds[value->node->kind],
				  type->kind == AVRO_UNION ? "a union without that" : type->name);
}

static bool
encode_integer(AvroWork *work, const AvroType *type, const JsonNode *node, const AvroPath *path)
{
	int64_t number;
	const char *problem = node->kind == NODE_STRING ? avro_value_of_time(type, node->text, &number)
													: avro_value_of_integer(node->text, &number);

	if (node->kind == NODE_STRING)
		work->steps_left -= STEPS_PER_CONVERSION;
	if (!problem)
		problem = avro_value_check_range(type, number);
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

	work->steps_left -= STEPS_PER_CONVERSION;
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
encode_decimal(Encoder *encoder, const AvroType *type, const Value *value)
{
	AvroWork *work = encoder->work;
	const JsonNode *node = value->node;
	char room[AVRO_DECIMAL_SIZE];
	Bytes bytes;
	const char *problem = avro_value_of_decimal(type, node->text, room, &bytes);
	int digits = MIN(type->precision, AVRO_MOST_DIGITS);
	size_t padding;

	work->steps_left -= digits / 8 + (problem ? 0 : (int64_t) (bytes.length * bytes.length / 64));
	if (problem)
		return avro_work_misfit(work, value->path, "%s", problem);
	if (node->kind == NODE_STRING && !value->is_plain && !encoder->tally.doubtful &&
		avro_value_is_unscaled(type, node->text))
		encoder->tally.doubtful = node;
	if (type->kind == AVRO_BYTES)
		return put_text(work, bytes);
	padding = (size_t) type->size - bytes.length;
	memset(extend(work, padding), bytes.data[0] & 0x80 ? 0xFF : 0, padding);
	return put(work, bytes.data, bytes.length);
}

/* In a schema's default, each character from U+0000 to U+00FF stands for one byte. */
static bool
encode_default_bytes(AvroWork *work, const AvroType *type, Bytes text, const AvroPath *path)
{
	const unsigned char *start = (const unsigned char *) text.data, *end = start + text.length;
	int64_t length = 0;

	for (const unsigned char *at = start; at < end; at += *at < 0x80 ? 1 : 2, length++)
		if (*at > 0xC3)
			return MISFIT("is not bytes");
	if (type->kind == AVRO_FIXED && length != type->size)
		return MISFIT("does not have %d bytes", type->size);
	if (type->kind == AVRO_BYTES)
		put_long(work, length);
	for (const unsigned char *at = start; at < end; at += *at < 0x80 ? 1 : 2)
		*extend(work, 1) = (char) (*at < 0x80 ? *at : (*at & 3) << 6 | (at[1] & 0x3F));
	return true;
}

/*
 * Takes only a UUID, or the hexadecimal form of a bytea. Any other string could be text or base64,
 * and a wrong guess would reach consumers as if it were true.
 */
static bool
encode_bytes(AvroWork *work, const AvroType *type, Bytes text, const AvroPath *path)
{
	char uuid[AVRO_UUID_SIZE];

	if (type->is_uuid && avro_value_of_uuid(text, uuid))
		return put(work, uuid, sizeof(uuid));
	if (text.length >= 2 && memcmp(text.data, "\\x", 2) == 0)
	{
		Bytes hex = {text.data + 2, text.length - 2};

		if (type->kind == AVRO_BYTES)
			put_long(work, (int64_t) hex.length / 2);
		if (avro_value_of_hex(hex, extend(work, hex.length / 2)))
			return type->kind == AVRO_BYTES || hex.length / 2 == (size_t) type->size ||
				   MISFIT("does not have %d bytes", type->size);
	}
	if (type->is_uuid)
		return MISFIT("is not a UUID");
	return MISFIT("is not bytes as to_json() writes a bytea, like \"\\\\x00ff\"");
}

static bool
encode_string(AvroWork *work, const AvroType *type, Bytes text, const AvroPath *path)
{
	char uuid[AVRO_UUID_SIZE];

	return type->is_uuid && !avro_value_of_uuid(text, uuid) ? MISFIT("is not a UUID")
															: put_text(work, text);
}

/* The number of a record's field or an enum's symbol, or else how many there are. */
static size_t
find_name(AvroWork *work, const AvroType *type, Bytes name)
{
	size_t at = 0;

	while (at < type->count && !bytes_equal(type->members[at].name, name))
		at++;
	work->steps_left -= (int64_t) at / 2;
	return at;
}

static bool
encode_symbol(AvroWork *work, const AvroType *type, Bytes text, const AvroPath *path)
{
	size_t number = find_name(work, type, text);

	return number < type->count ? put_long(work, (int64_t) number)
								: MISFIT("is not a symbol of enum %.100s", type->name);
}

static int
compare_names(const void *left, const void *right)
{
	const Bytes *a = left, *b = right;

	if (a->length != b->length)
		return a->length < b->length ? -1 : 1;
	return memcmp(a->data, b->data, a->length);
}

/* Refuses an object that has a name twice, since a consumer would get only one of the values. */
static bool
has_unique_names(AvroWork *work, const Value *value)
{
	const JsonNode *member = value->node + 1;
	size_t count = value->node->count;
	Bytes few[FEW_MEMBERS];
	Bytes *names = count > FEW_MEMBERS ? memory_zeroed(count, sizeof(Bytes)) : few;
	AvroPath twice = avro_path(value->path, NULL_BYTES, 0);

	for (size_t i = 0; i < count; i++, member += member->span)
	{
		names[i] = member->name;
		work->steps_left -= (int64_t) (1 + member->name.length / BYTES_READ_PER_STEP);
	}
	if (count > FEW_MEMBERS)
	{
		qsort(names, count, sizeof(Bytes), compare_names);
		work->steps_left -= 20 * (int64_t) count;
	}
	for (size_t i = 1; i < count; i++)
		for (size_t other = count > FEW_MEMBERS ? i - 1 : 0; other < i; other++)
			if (bytes_equal(names[i], names[other]))
				twice.name = names[i];
	if (names != few)
		free(names);
	return !twice.name.data || avro_work_misfit(work, &twice, "is there twice");
}

static bool
encode_items(Encoder *encoder, const AvroType *type, const Value *value)
{
	AvroWork *work = encoder->work;
	const JsonNode *item = value->node + 1;

	if (value->node->count > 0)
		put_long(work, value->node->count);
	for (size_t i = 0; i < value->node->count; i++, item += item->span)
	{
		AvroPath path = avro_path(value->path, item->name, i);
		Value inner = value_inside(value, item, &path);

		if (type->kind == AVRO_MAP)
			put_text(work, item->name);
		if (!encode(encoder, type->members[0].type, &inner))
			return false;
	}
	return (type->kind != AVRO_MAP || has_unique_names(work, value)) && put_long(work, 0);
}

static bool
encode_missing(Encoder *encoder, const AvroMember *field, const AvroPath *path)
{
	static const JsonNode null = {NODE_NULL, .span = 1};
	AvroWork *work = encoder->work;
	Value value = {field->has_default ? field->default_value : &null, path, .is_default = true};
	bool good;

	encoder->tally.defaults++;
	work->quiet++;
	good = value.node && encode(encoder, field->type, &value);
	work->quiet--;
	return good || (avro_work_step(work, NULL) &&
					MISFIT("is missing, and has no %sdefault", field->has_default ? "valid " : ""));
}

/*
 * Finds an object's member. The search begins after the last one found, since members often come in
 * the schema's order.
 */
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

/*
 * Whether some branch of the union would have a use for a member of this name. If so, no other
 * branch may ignore it. Otherwise a Card with a mistake in it would be sent as Cash, if all of that
 * record's fields have defaults.
 */
static bool
union_knows(AvroWork *work, const AvroType *choices, Bytes name)
{
	work->steps_left -= (int64_t) choices->count;
	for (size_t i = 0; i < choices->count; i++)
	{
		const AvroType *branch = choices->members[i].type;

		if (branch->kind == AVRO_MAP || bytes_equal(bytes_of(branch->name), name) ||
			(branch->kind == AVRO_RECORD && find_name(work, branch, name) < branch->count))
			return true;
	}
	return false;
}

/* FNV-1a */
static uint64_t
hash_more(uint64_t hash, Bytes text)
{
	for (size_t i = 0; i < text.length; i++)
		hash = (hash ^ (unsigned char) text.data[i]) * UINT64_C(0x100000001B3);
	return hash;
}

static void
ignore_member(Encoder *encoder, const AvroType *record, Bytes name)
{
	AvroIgnored *ignored = encoder->ignored;
	uint64_t hash =
		hash_more(UINT64_C(0xCBF29CE484222325), (Bytes){record->name, strlen(record->name) + 1});
	size_t at = 0;

	hash = hash_more(hash, name);
	while (at < ignored->count && ignored->hashes[at] != hash)
		at++;
	encoder->work->steps_left -= (int64_t) (4 + (at + name.length) / BYTES_READ_PER_STEP);
	encoder->tally.ignored++;
	if (at == ignored->count && !ignored->is_schema_fresh)
		ignored->met_new = true;
	else if (at == ignored->count && at < AVRO_MOST_IGNORED)
		ignored->hashes[ignored->count++] = hash;
}

/*
 * For an object with more members than the `used` ones that the record's fields took. Each of the
 * others is a repeated name or is not in the schema, and is refused or ignored.
 */
static bool
judge_other_members(Encoder *encoder, const AvroType *type, const Value *value, uint32_t used)
{
	AvroWork *work = encoder->work;
	const JsonNode *member = value->node + 1;
	uint32_t known = 0;

	for (uint32_t i = 0; i < value->node->count; i++, member += member->span)
	{
		AvroPath path = avro_path(value->path, member->name, 0);

		if (!avro_work_step(work, &path))
			return false;
		if (find_name(work, type, member->name) < type->count)
			known++;
		else if (!encoder->ignored || value->is_default)
			return avro_work_misfit(
				work, &path,
				"is not in the schema; the format avro_ignore_unknown leaves such members out");
		else if (value->choices && union_knows(work, value->choices, member->name))
			return avro_work_misfit(
				work, &path, "is not in %.60s, and may belong to another branch of its union",
				type->name);
		else
			ignore_member(encoder, type, member->name);
	}
	return known <= used || has_unique_names(work, value);
}

static bool
encode_record(Encoder *encoder, const AvroType *type, const Value *value)
{
	AvroWork *work = encoder->work;
	const JsonNode *next = value->node + 1;
	uint32_t used = 0;

	for (size_t i = 0; i < type->count; i++)
	{
		const AvroMember *field = &type->members[i];
		AvroPath path = avro_path(value->path, field->name, 0);
		Value member =
			value_inside(value, find_member(work, value->node, field->name, &next), &path);

		used += member.node != NULL;
		if (!avro_work_step(work, &path) || !(member.node ? encode(encoder, field->type, &member)
														  : encode_missing(encoder, field, &path)))
			return false;
	}
	return used == value->node->count || judge_other_members(encoder, type, value, used);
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

/* A way to read a union's value. */
typedef struct Reading
{
	const AvroType *branch; /* NULL for none */
	Value value;
	Tally tally; /* after it, if it fits */
} Reading;

/* The node that this branch is to be tried on, or NULL. A default takes the first that fits. */
static const JsonNode *
candidate(const AvroType *branch, const Value *value, Round round)
{
	const JsonNode *node = value->node;
	Round own = value->is_default			  ? ROUND_EXACT
				: branch->kind == AVRO_DOUBLE ? ROUND_DOUBLE
				: branch->kind == AVRO_FLOAT  ? ROUND_FLOAT
											  : ROUND_EXACT;

	if (round != ROUND_WRAPPED)
		return round == own && takes(branch, node) ? node : NULL;
	return node->kind == NODE_OBJECT && node->count == 1 &&
				   bytes_equal(node[1].name, bytes_of(branch->name)) && takes(branch, node + 1)
			   ? node + 1
			   : NULL;
}

/*
 * Whether another branch could fit the same JSON. Only these kinds can be in a union twice, or are
 * written as an object, like a wrapped value.
 */
static bool
can_have_rival(const AvroType *branch)
{
	return branch->kind == AVRO_RECORD || branch->kind == AVRO_MAP || branch->kind == AVRO_ENUM ||
		   branch->kind == AVRO_FIXED;
}

/* Avro's own JSON never wraps a null. */
static bool
is_rival(const AvroType *branch, Round round, const AvroType *chosen)
{
	return round == ROUND_WRAPPED ? branch->kind != AVRO_NULL : branch->kind == chosen->kind;
}

/* Appends the branch's number and the value, if that fits. */
static bool
try_reading(Encoder *encoder, size_t number, Reading *reading)
{
	Tally before = encoder->tally;
	bool good;

	encoder->tally.has_wrapper |= !reading->value.choices && !reading->value.is_default;
	encoder->work->quiet++;
	good = put_long(encoder->work, (int64_t) number) &&
		   encode(encoder, reading->branch, &reading->value);
	encoder->work->quiet--;
	reading->tally = encoder->tally;
	encoder->tally = before;
	return good;
}

static void
cut_out(ByteQueue *out, size_t from, size_t to)
{
	char *data = out->data + out->start;

	memmove(data + from, data + to, byte_queue_length(out) - to);
	out->end -= to - from;
}

/*
 * The first reading that fits is chosen, but one that ignores members gives way to one that does
 * not. A later reading that is as good makes the value ambiguous. If none fits, the one that got
 * furthest is tried again to say why.
 */
static bool
encode_union(Encoder *encoder, const AvroType *type, const Value *value)
{
	AvroWork *work = encoder->work;
	size_t start = byte_queue_length(&work->out);
	const AvroType *rival = NULL;
	Reading chosen, closest, tried;
	int closest_depth = -1;
	bool is_whole = false; /* the chosen reading ignores no member */

	chosen.branch = closest.branch = NULL;
	work->steps_left -= (int64_t) type->count - 1;
	for (Round round = 0; round < ROUND_COUNT; round++)
		for (size_t number = 0; number < type->count && work->steps_left >= 0; number++)
		{
			const AvroType *branch = type->members[number].type;
			const JsonNode *node = candidate(branch, value, round);
			size_t end = byte_queue_length(&work->out);
			bool is_wrapped = round == ROUND_WRAPPED, good, is_tried_whole;

			if (!node || (is_whole && !is_rival(branch, round, chosen.branch)))
				continue;
			tried.branch = branch;
			tried.value = (Value){node, value->path, is_wrapped ? NULL : type, value->is_default,
								  !is_wrapped};
			good = try_reading(encoder, number, &tried);
			is_tried_whole = good && tried.tally.ignored == encoder->tally.ignored;
			if (good && (!chosen.branch || (is_tried_whole && !is_whole)))
			{
				if (chosen.branch)
					cut_out(&work->out, start, end);
				if (value->is_default || !can_have_rival(branch))
				{
					encoder->tally = tried.tally;
					return true;
				}
				chosen = tried;
				is_whole = is_tried_whole;
				rival = NULL;
				continue;
			}
			work->out.end = work->out.start + end;
			if (good &&
				(!is_whole ||
				 (is_tried_whole && (is_wrapped || tried.tally.defaults <= chosen.tally.defaults))))
				rival = branch;
			else if (!good && work->misfit_depth + is_wrapped > closest_depth)
			{
				closest = tried;
				closest_depth = work->misfit_depth;
			}
		}
	if (!avro_work_step(work, value->path))
		return false;
	if (rival)
		return avro_work_misfit(work, value->path,
								"fits both %.50s and %.50s; write {\"<name>\": <value>} to choose",
								chosen.branch->name, rival->name);
	if (chosen.branch)
	{
		encoder->tally = chosen.tally;
		return true;
	}
	if (!closest.branch)
		return wrong_kind(work, type, value);
	work->misfit_depth = closest_depth;
	if (work->quiet == 0)
		encode(encoder, closest.branch, &closest.value);
	return false;
}

static bool
encode(Encoder *encoder, const AvroType *type, const Value *value)
{
	AvroWork *work = encoder->work;
	const JsonNode *node = value->node;
	const AvroPath *path = value->path;

	if (!avro_work_step(work, path))
		return false;
	if (type->kind == AVRO_UNION)
		return encode_union(encoder, type, value);
	if (!takes(type, node))
		return wrong_kind(work, type, value);
	if (type->kind != AVRO_STRING)
		work->steps_left -= (int64_t) (node->text.length / BYTES_READ_PER_STEP);
	switch (type->kind)
	{
		case AVRO_NULL:
			return true;
		case AVRO_BOOLEAN:
			return put(work, node->text.data[0] == 't' ? "\1" : "", 1);
		case AVRO_INT:
		case AVRO_LONG:
			return encode_integer(work, type, node, path);
		case AVRO_FLOAT:
		case AVRO_DOUBLE:
			return encode_real(work, type, node, path);
		case AVRO_BYTES:
		case AVRO_FIXED:
			if (value->is_default && node->kind == NODE_STRING)
				return encode_default_bytes(work, type, node->text, path);
			return type->logical ? encode_decimal(encoder, type, value)
								 : encode_bytes(work, type, node->text, path);
		case AVRO_STRING:
			return encode_string(work, type, node->text, path);
		case AVRO_ENUM:
			return encode_symbol(work, type, node->text, path);
		case AVRO_RECORD:
			return encode_record(encoder, type, value);
		default:
			return encode_items(encoder, type, value);
	}
}

/* Refuses the decimal of Tally.doubtful. It walks down to that from `node`, to name its path. */
static void
refuse_doubtful(AvroWork *work, const JsonNode *node, const AvroPath *path, const JsonNode *decimal)
{
	const JsonNode *item = node + 1;
	AvroPath inner = avro_path(path, NULL_BYTES, 0);

	if (node == decimal)
	{
		MISFIT("could be a number or the bytes of one, as Avro's own JSON writes a decimal; write "
			   "the number without quotes");
		return;
	}
	for (; item + item->span <= decimal; item += item->span)
		inner.item++;
	inner.name = item->name;
	refuse_doubtful(work, item, &inner, decimal);
}

const char *
avro_encode(AvroWork *work, const AvroSchema *schema, Bytes json, AvroIgnored *ignored, Bytes *avro)
{
	Encoder encoder = {work, ignored, .tally = {0}};
	const char *problem;

	avro_work_begin(work, json.length);
	if (ignored)
		ignored->met_new = false;
	if ((problem = json_tree_read(&work->tree, json)))
		return problem;
	extend(work, 0);
	if (!encode(&encoder, schema->root, &(Value){.node = work->tree.nodes}))
		return work->misfit;
	if (encoder.tally.has_wrapper && encoder.tally.doubtful)
	{
		refuse_doubtful(work, work->tree.nodes, NULL, encoder.tally.doubtful);
		return work->misfit;
	}
	*avro = byte_queue_contents(&work->out);

	/* Bare bytes go without their length, which ends at the first byte that lacks the high bit. */
	for (bool more = avro_schema_is_bare_bytes(schema); more; avro->length--)
		more = *avro->data++ & 0x80;
	return NULL;
}
