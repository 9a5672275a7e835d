/*
 * How a table is captured, and the JSON form of that in its description: a row of
 * pglsn_kafka.captures, and what the catalog adds to it:
 *
 *   "key": ["c", ...],
 *   "fields": [{"name": "c", "type": "numeric", "typmod": 655366, "flags": "ns",
 *               "default": "1.5", "labels": "a,b"}, ...]
 *
 * So the relay can make records when the table and its types are long gone. Nothing here reads the
 * catalog.
 */
#ifndef PGLSN_TABLE_CAPTURE_H
#define PGLSN_TABLE_CAPTURE_H

#include "table/capture_options.h"
#include "table/stored_json.h"
#include "server/row.h"

#define FIELD_TYPE_ENUM "enum"

/* Of an event's values as text. JSON can take seven times as much, and must stay under 1 GB. */
#define CAPTURE_MOST_ROW_BYTES (100 * 1000 * 1000)
#define CAPTURE_ROW_TOO_LARGE "the row takes more than 100 MB as text"

/* A column that has values in the WAL. The letters are its flags. */
typedef struct CaptureField
{
	char *name;
	char *type; /* the name of a base type or built-in range, FIELD_TYPE_ENUM, or else empty */
	int32 typmod;
	bool is_array;		   /* a: of that type */
	bool is_domain;		   /* d: over that */
	bool not_null;		   /* n */
	bool can_be_absent;	   /* t: it may be stored out of line */
	bool is_sent;		   /* s: in the value, that is; the key has its columns anyway */
	bool computes_default; /* c */
	char *default_text;	   /* if the default is a constant */
	char *labels;		   /* of an enum, with commas between */
} CaptureField;

typedef struct Capture
{
	char *topic; /* NULL for the default */
	char *format;
	char *envelope;
	List *columns; /* names, or NIL for all */
	List *key_columns;
	char *filter;
	char *options_json;

	CaptureOptions options;
	List *key;	  /* the names of key_columns, or else of the table's own key; NIL without one */
	List *fields; /* of CaptureField */

	/* Set by table/overlay.c, and not stored: the capture takes its event ids, but sends nothing.
	 */
	bool is_withdrawn;
} Capture;

extern const StoredObject capture_stored;

/* Takes valid JSON, and raises an error if that is not a capture. */
extern Capture *capture_parse(const char *json);
extern char *capture_print(const Capture *capture);

/* Its position among the fields, or -1. */
extern int capture_find_field(const Capture *capture, const char *name);

extern bool capture_is_same_type(const CaptureField *a, const CaptureField *b);

/* <prefix>.<schema>.<table>, with an underscore for each character that a topic cannot have. */
extern char *capture_default_topic(const char *prefix, const TableName *table);
extern char *capture_topic(const Capture *capture, const char *prefix, const TableName *table);

/* Whether all of its records have a key, as a compacted topic demands. */
extern bool capture_can_be_compacted(const Capture *capture);

#endif
