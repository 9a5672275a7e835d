/*
 * PostgreSQL's geometric types and those of PostGIS, most of which become Well-Known Binary (WKB).
 */
#include "postgres.h"

#include "format/cursor.h"
#include "format/effort.h"
#include "format/field_type.h"
#include "server/value.h"

#define WKB_POINT 1
#define WKB_LINE_STRING 2
#define WKB_POLYGON 3
#define WKB_HAS_SRID 0x20000000
#define WKB_LEAST_BYTES 9

/* A converter's variant, and its position in `figures`. */
typedef enum Figure
{
	FIGURE_POINT,
	FIGURE_LINE,
	FIGURE_CIRCLE,
	FIGURE_LSEG,
	FIGURE_BOX,
	FIGURE_PATH,
	FIGURE_POLYGON
} Figure;

static const struct
{
	const char *name;
	int numbers; /* or 0 for any number of pairs */
	const char *zero;
} figures[] = {{"point", 2, "(0,0)"},
			   {"line", 3, "{0,1,0}"},
			   {"circle", 3, "<(0,0),0>"},
			   {"lseg", 4, "[(0,0),(1,0)]"},
			   {"box", 4, "(0,0),(1,1)"},
			   {"path", 0, "[(0,0),(1,0)]"},
			   {"polygon", 0, "((0,0),(1,0),(0,1))"}};

/*
 * Each of these types prints as numbers and punctuation. There is room for one more point. Returns
 * NULL, or what is wrong.
 */
static const char *
read_numbers(Bytes text, double **numbers, int *count)
{
	Cursor in = cursor_of(text);
	const char *problem;
	size_t commas = 0;

	for (size_t i = 0; i < text.length; i++)
		commas += text.data[i] == ',';
	if ((problem = effort_add_items((commas + 1) / 2)))
		return problem;
	*numbers = palloc(sizeof(double) * (commas + 3));
	for (*count = 0; cursor_peek(&in); effort_spend(1))
		if (strchr("()[]{}<>,", *in.at))
			in.at++;
		else if (!(in.failed = (size_t) *count > commas))
			(*numbers)[(*count)++] = cursor_real(&in, false);
	return cursor_finished(&in) ? NULL : MALFORMED_VALUE;
}

static char *
put_little_endian(char *at, uint64 number, size_t size)
{
	for (size_t i = 0; i < size; i++)
		*at++ = (char) (number >> 8 * i);
	return at;
}

static ConnectValue
wkb_of(uint32 kind, const double *numbers, int count)
{
	char *wkb = palloc(1 + 3 * sizeof(uint32) + sizeof(double) * count);
	char *at = put_little_endian(put_little_endian(wkb, 1, 1), kind, sizeof(uint32));

	if (kind == WKB_POLYGON)
		at = put_little_endian(at, 1, sizeof(uint32));
	if (kind != WKB_POINT)
		at = put_little_endian(at, (uint64) count / 2, sizeof(uint32));
	for (int i = 0; i < count; i++)
	{
		uint64 bits;

		memcpy(&bits, &numbers[i], sizeof(bits));
		at = put_little_endian(at, bits, sizeof(bits));
	}
	return connect_bytes((Bytes){wkb, (size_t) (at - wkb)});
}

static void
to_point(const double *numbers, ConnectValue *value)
{
	ConnectValue *parts = connect_contain(value, CONNECT_STRUCT, 4);

	parts[0] = connect_double(numbers[0]);
	parts[1] = connect_double(numbers[1]);
	parts[2] = wkb_of(WKB_POINT, numbers, 2);
}

static ConnectValue
outline_of(Figure figure, double *n, int count)
{
	if (figure == FIGURE_BOX)
		return wkb_of(WKB_POLYGON,
					  (double[]){n[0], n[1], n[0], n[3], n[2], n[3], n[2], n[1], n[0], n[1]}, 10);
	if (figure == FIGURE_POLYGON && count > 2 && (n[0] != n[count - 2] || n[1] != n[count - 1]))
	{
		n[count++] = n[0];
		n[count++] = n[1];
	}
	return wkb_of(figure == FIGURE_POLYGON ? WKB_POLYGON : WKB_LINE_STRING, n, count);
}

static const char *
to_figure(const FieldType *type, Bytes text, ConnectValue *value)
{
	Figure figure = type->variant;
	int count = 0;
	double *numbers = NULL;
	const char *problem = read_numbers(text, &numbers, &count);
	ConnectValue *parts, *extensions;

	if (problem)
		return problem;
	if (count == 0 || (figures[figure].numbers ? count != figures[figure].numbers : count % 2))
		return MALFORMED_VALUE;
	if (figure == FIGURE_POINT)
	{
		to_point(numbers, value);
		return NULL;
	}
	parts = connect_contain(value, CONNECT_STRUCT, list_length(type->schema->members));
	if (figure == FIGURE_LINE)
		for (int i = 0; i < count; i++)
			parts[i] = connect_double(numbers[i]);
	else if (figure == FIGURE_CIRCLE)
	{
		to_point(numbers, &parts[0]);
		parts[1] = connect_double(numbers[2]);
	}
	else
	{
		parts[0] = outline_of(figure, numbers, count);
		extensions = connect_contain(&parts[2], CONNECT_MAP, 4);
		extensions[0] = connect_text("type");
		extensions[1] = connect_text(figures[figure].name);
		extensions[2] = connect_text("closed");
		extensions[3] = connect_text(text.data[0] == '[' ? "false" : "true");

		/* Only a path has "closed", and its stand-in in a delete does not. */
		if (figure != FIGURE_PATH || text.data == type->zero)
			parts[2].count = 2;
	}
	return NULL;
}

static uint32
get_uint32(const char *at, bool little_endian)
{
	uint32 number = 0;

	for (int i = 0; i < 4; i++)
		number = number << 8 | (uint8) at[little_endian ? 3 - i : i];
	return number;
}

/* PostGIS prints its extended WKB in hex. */
static const char *
to_postgis(const FieldType *type, Bytes text, ConnectValue *value)
{
	Bytes wkb =
		value_from_hex((Bytes){memcpy(palloc(text.length), text.data, text.length), text.length});
	ConnectValue *parts =
		connect_contain(value, CONNECT_STRUCT, list_length(type->schema->members));

	if (wkb.length < WKB_LEAST_BYTES)
		return MALFORMED_VALUE;
	parts[0] = connect_bytes(wkb);
	if (get_uint32(wkb.data + 1, wkb.data[0]) & WKB_HAS_SRID)
		parts[1] = connect_integer((int32) get_uint32(wkb.data + 5, wkb.data[0]));
	return NULL;
}

static ConnectSchema *
figure_struct(const char *name, const char *doc)
{
	ConnectSchema *schema =
		connect_named(CONNECT_STRUCT, psprintf(DEBEZIUM "data.geometry.%s", name));

	schema->doc = doc;
	return schema;
}

static ConnectSchema *
point_schema(void)
{
	ConnectSchema *schema = figure_struct("Point", "Geometry (POINT)");

	connect_field(schema, "x", connect_schema(CONNECT_DOUBLE));
	connect_field(schema, "y", connect_schema(CONNECT_DOUBLE));
	connect_optional(connect_field(schema, "wkb", connect_schema(CONNECT_BYTES)));
	connect_optional(connect_field(schema, "srid", connect_schema(CONNECT_INT32)));
	return schema;
}

static ConnectSchema *
wkb_schema(const char *name)
{
	ConnectSchema *schema = figure_struct(name, name);
	ConnectSchema *map =
		connect_member(connect_schema(CONNECT_MAP), connect_schema(CONNECT_STRING));

	connect_field(schema, "wkb", connect_schema(CONNECT_BYTES));
	connect_optional(connect_field(schema, "srid", connect_schema(CONNECT_INT32)));
	if (strcmp(name, "Geometry") == 0)
	{
		connect_optional(connect_field(schema, "extensions",
									   connect_member(map, connect_schema(CONNECT_STRING))));
		connect_optional(schema)->version = 2;
	}
	return schema;
}

static ConnectSchema *
schema_of(Figure figure)
{
	ConnectSchema *schema;

	switch (figure)
	{
		case FIGURE_POINT:
			return point_schema();
		case FIGURE_LINE:
			schema = connect_optional(figure_struct("Line", "Geometry (LINE)"));
			connect_field(schema, "a", connect_schema(CONNECT_DOUBLE));
			connect_field(schema, "b", connect_schema(CONNECT_DOUBLE));
			connect_field(schema, "c", connect_schema(CONNECT_DOUBLE));
			return schema;
		case FIGURE_CIRCLE:
			schema = connect_optional(figure_struct("Circle", "Geometry (CIRCLE)"));
			connect_field(schema, "center", point_schema());
			connect_field(schema, "radius", connect_schema(CONNECT_DOUBLE));
			return schema;
		default:
			return wkb_schema("Geometry");
	}
}

bool
geometry_types_find(FieldType *type, const CaptureField *field, const CaptureOptions *options)
{
	bool is_geometry = strcmp(field->type, "geometry") == 0;

	for (size_t i = 0; i < lengthof(figures); i++)
		if (strcmp(field->type, figures[i].name) == 0)
			*type = (FieldType){schema_of(i), to_figure, (int) i, .zero = figures[i].zero,
								.has_no_array = true};
	if (is_geometry || strcmp(field->type, "geography") == 0)
		*type = (FieldType){wkb_schema(is_geometry ? "Geometry" : "Geography"), to_postgis,
							.zero = "010700000000000000", .delimiter = ':'};
	return type->schema != NULL;
}
