/*
 * Checks that Kafka holds exactly the records of one run on the captured tables of orders.py.
 *
 * usage: verify_orders BROKERS STEM FORMAT COLUMNS DETAILS TABLES GROUP CYCLE FIRST ROWS
 *                      PARTITIONS OFFSET...
 *
 * The run has ROWS rows, with ids from FIRST on. With a GROUP of 0 they are a snapshot's. Otherwise
 * each GROUP rows were inserted, the first 7 tenths of them updated, and the last 3 of those tenths
 * deleted. TABLES lists the table of each group in turn, with commas; table k has the topic STEMk.
 * DETAILS is how the last column's JSON string ends, after the row's number.
 *
 * With a CYCLE other than 0, the table has that many rows, and the run has ROWS updates with
 * numbers from FIRST on. Update n set items to n in row n % CYCLE, and its record must have no
 * placeholder.
 *
 * Each row must have exactly its records, in order, in one partition of its table's topic. In JSON,
 * the new row must have COLUMNS members, and the right id, customer, status, items and details. In
 * Avro, it must have the right id, customer and status.
 */
#include "read_back.h"

#define FIRST_OFFSET 12 /* in argv */
#define MOST_TABLE_TURNS 10000
#define AVRO_FRAME_SIZE 5
#define PLACEHOLDER "__debezium_unavailable_value\"}"
#define LEAST_TOASTED 2000

typedef struct Row
{
	uint16_t place;
	uint16_t records; /* so far */
} Row;

typedef struct Check
{
	bool is_avro;
	int columns;
	const char *details;
	size_t details_size;
	int tables[MOST_TABLE_TURNS];
	int turns;
	int group;
	int cycle;
	int64_t first;
	int64_t count;
	Row *rows;
} Check;

/* What is left of a key or a value. A mismatch sets at to NULL, and every later step then fails. */
typedef struct Text
{
	const char *at;
	const char *end;
} Text;

static bool
take(Text *text, const char *expected, size_t size)
{
	bool matches = text->at && (size_t) (text->end - text->at) >= size &&
				   memcmp(text->at, expected, size) == 0;

	text->at = matches ? text->at + size : NULL;
	return matches;
}

static bool
take_string(Text *text, const char *expected)
{
	return take(text, expected, strlen(expected));
}

static bool
skip_past(Text *text, const char *sought)
{
	if (text->at)
		text->at = memmem(text->at, text->end - text->at, sought, strlen(sought));
	return take_string(text, sought);
}

static int64_t
take_decimal(Text *text)
{
	int64_t number = 0;

	if (!text->at)
		return -1;
	while (text->at < text->end && *text->at >= '0' && *text->at <= '9')
		number = number * 10 + *text->at++ - '0';
	return number;
}

/* One of Avro's that is not negative. */
static int64_t
take_long(Text *text)
{
	uint64_t bits = 0;

	for (int shift = 0; text->at && text->at < text->end && shift < 64; shift += 7)
	{
		bits |= (uint64_t) (*text->at & 0x7f) << shift;
		if (!(*text->at++ & 0x80))
			return bits >> 1;
	}
	text->at = NULL;
	return -1;
}

/* The id in 32 hexadecimal digits; as a UUID, with its four dashes too. */
static bool
take_hexadecimal(Text *text, int64_t id, bool is_uuid)
{
	char digits[36];
	int size = is_uuid ? 36 : 32;

	memset(digits, '0', sizeof(digits));
	if (is_uuid)
		digits[8] = digits[13] = digits[18] = digits[23] = '-';
	for (int at = size - 1; id > 0; at--, id >>= 4)
		digits[at] = "0123456789abcdef"[id & 15];
	return take(text, digits, size);
}

/* A row's records, by their op; t is the tombstone. */
static const char *
history_of(const Check *check, int64_t id)
{
	int tenth = check->group ? id % check->group * 10 / check->group : 0;

	return !check->group ? "r" : tenth < 4 ? "cu" : tenth < 7 ? "cudt" : "c";
}

/* With a cycle, the number of the update that the row's latest record must be of. */
static int64_t
update_of(const Check *check, int64_t id)
{
	int64_t cycles = check->first / check->cycle + (id < check->first % check->cycle);

	return (cycles + check->rows[id].records - 1) * check->cycle + id;
}

static int64_t
id_of(const Check *check, Text key)
{
	if (check->is_avro)
	{
		key.at = key.end - key.at > AVRO_FRAME_SIZE ? key.at + AVRO_FRAME_SIZE : NULL;
		return take_long(&key);
	}
	skip_past(&key, "{\"id\":");
	return take_decimal(&key);
}

/* Within a string a quote is escaped, so only a member's name follows a comma with a bare one. */
static int
count_members(const char *at, const char *end)
{
	int count = 1;

	for (; at < end - 1; at++)
		count += at[0] == ',' && at[1] == '"';
	return count;
}

static bool
take_json_row(const Check *check, Text *value, int64_t id, char op)
{
	const char *start = value->at;
	int64_t items = check->cycle ? update_of(check, id) : id % 7 + (op == 'u');
	Text placeholder;

	if (!take_string(value, "{\"id\":") || take_decimal(value) != id ||
		!take_string(value, ",\"customer\":\"") || !take_hexadecimal(value, id, true) ||
		!take_string(value, op == 'u' ? "\",\"status\":\"paid\"" : "\",\"status\":\"placed\"") ||
		!skip_past(value, ",\"items\":") || take_decimal(value) != items ||
		!skip_past(value, ",\"details\":\"") || count_members(start, value->at) != check->columns)
		return false;
	/* The WAL of an update lacks a long value that did not change. */
	placeholder = *value;
	if (op == 'u' && !check->cycle && check->details_size >= LEAST_TOASTED &&
		take_string(&placeholder, PLACEHOLDER))
		return true;
	return take_string(value, "{\\\"note\\\": \\\"") && take_hexadecimal(value, id, false) &&
		   take(value, check->details, check->details_size) && take_string(value, "}");
}

static bool
is_json_record(const Check *check, Text value, int64_t id, char op)
{
	return skip_past(&value, "\"after\":") &&
		   (op == 'd' ? take_string(&value, "null") : take_json_row(check, &value, id, op)) &&
		   skip_past(&value, ",\"op\":\"") && take(&value, &op, 1);
}

/* The envelope begins with the old row and the new one, each in a union after null. */
static bool
is_avro_record(Text value, int64_t id, char op)
{
	const char *status = op == 'u' ? "paid" : "placed";

	value.at = value.end - value.at > AVRO_FRAME_SIZE ? value.at + AVRO_FRAME_SIZE : NULL;
	if (op == 'd')
		return take_long(&value) == 1 && take_long(&value) == id;
	if (take_long(&value) != 0)
		return false;
	return take_long(&value) == 1 && take_long(&value) == id && take_long(&value) == 36 &&
		   take_hexadecimal(&value, id, true) && take_long(&value) == (int64_t) strlen(status) &&
		   take_string(&value, status);
}

static bool
is_record(const Check *check, const rd_kafka_message_t *message, int64_t id, char op)
{
	const char *payload = message->payload;

	if (op == 't' || !payload)
		return op == 't' && !payload;
	if (check->is_avro)
		return is_avro_record((Text){payload, payload + message->len}, id, op);
	return is_json_record(check, (Text){payload, payload + message->len}, id, op);
}

/* No row can have more records than its history, so the right total means that each has all. */
static void
check_record(void *state, const rd_kafka_message_t *message, int topic, int place)
{
	Check *check = state;
	const char *key = message->key;
	int64_t id = key ? id_of(check, (Text){key, key + message->key_len}) : -1;
	int64_t first_id = check->cycle ? 0 : check->first;
	Row *row;
	char op;

	if (id < first_id || id >= first_id + (check->cycle ? check->cycle : check->count))
		errx(1, "topic %d has a record whose key is no row of the run", topic);
	row = &check->rows[id - first_id];
	if (topic != check->tables[check->group ? id / check->group % check->turns : 0] ||
		(row->records > 0 && row->place != place))
		errx(1, "row %" PRId64 " is in partition %d of topic %d", id, message->partition, topic);
	row->place = place;
	row->records++;
	if (check->cycle)
		op = update_of(check, id) < check->first + check->count ? 'u' : '\0';
	else
		op = history_of(check, id)[row->records - 1];
	if (!op)
		errx(1, "row %" PRId64 " has a record too many", id);
	if (!is_record(check, message, id, op))
		errx(1, "row %" PRId64 " should have a record of %c, and has: %.*s", id, op,
			 (int) message->len, message->payload ? (const char *) message->payload : "");
}

int
main(int argc, char **argv)
{
	static Check check;
	ReadBack run = {.check = check_record, .state = &check};
	int64_t records = 0;

	if (argc <= FIRST_OFFSET)
		errx(2, "usage: verify_orders BROKERS STEM FORMAT COLUMNS DETAILS TABLES GROUP CYCLE "
				"FIRST ROWS PARTITIONS OFFSET...");
	run.stem = argv[2];
	check.is_avro = strcmp(argv[3], "avro") == 0;
	check.columns = atoi(argv[4]);
	check.details = argv[5];
	check.details_size = strlen(check.details);
	while (argv[6] && check.turns < MOST_TABLE_TURNS)
		check.tables[check.turns++] = atoi(strsep(&argv[6], ","));
	check.group = atoi(argv[7]);
	check.cycle = atoi(argv[8]);
	check.first = atoll(argv[9]);
	check.count = atoll(argv[10]);
	check.rows = allocate(check.cycle ? check.cycle : check.count, sizeof(Row));
	run.partitions = atoi(argv[11]);
	run.places = argc - FIRST_OFFSET;
	run.offsets = argv + FIRST_OFFSET;
	for (int64_t id = check.first; id < check.first + check.count; id++)
		records += check.cycle ? 1 : strlen(history_of(&check, id));
	read_back(&run, argv[1], records);
}
