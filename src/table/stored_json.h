/*
 * Structs that are stored as JSON. One table of members drives both reading and printing, so the
 * two cannot disagree:
 *
 *   static const StoredMember members[] = {
 *       {"name", STORED_STRING, offsetof(RowColumn, name), .is_required = true},
 *       {"type", STORED_OID, offsetof(RowColumn, type)},
 *       {0}};
 *   static const StoredObject column = {sizeof(RowColumn), members};
 *
 * Stored JSON outlives the release that wrote it, in our tables and in the WAL, so a member's name
 * and meaning never change. A member that is missing or null reads as zero, and an unknown one is
 * passed over. Numbers are read with or without quotes. Most of this JSON passes through jsonb, so
 * nothing may depend on the order of members.
 */
#ifndef PGLSN_TABLE_STORED_JSON_H
#define PGLSN_TABLE_STORED_JSON_H

#include "lib/stringinfo.h"

#include "common/json_scan.h"
#include "server/lists.h"

typedef enum StoredKind
{
	STORED_STRING, /* char * */
	STORED_JSON,   /* char *, which is any JSON's own text */
	STORED_BOOL,
	STORED_INT,
	STORED_UINT16, /* an int, which is read as no more than 65535 */
	STORED_OID,
	STORED_UINT64,
	STORED_NAMES,  /* a List of strings; NIL is printed as null */
	STORED_TEXTS,  /* likewise, but an element may be NULL */
	STORED_OBJECT, /* a pointer to the struct that `object` describes */
	STORED_LIST,   /* a List of such pointers */
	STORED_CUSTOM  /* whatever `read` and `print` make of it */
} StoredKind;

typedef struct StoredMember
{
	const char *name;
	StoredKind kind;
	size_t offset;
	bool is_required; /* without it, or with null, the JSON is malformed */
	bool omits_zero;  /* it is not printed when it is NULL, NIL, false or 0 */
	const struct StoredObject *object;
	int most; /* elements of a STORED_LIST; 0 for any number */

	/* Both are given the struct plus `offset`. If `print` adds nothing, the member is left out. */
	void (*read)(JsonScan *scan, void *field);
	void (*print)(StringInfo json, const void *field);
} StoredMember;

typedef struct StoredObject
{
	size_t size;
	const StoredMember *members; /* at most 32, and then one without a name */

	/* If set, it is called on each struct that has been read, and may raise an error. */
	void (*finish)(void *value, bool is_malformed);
} StoredObject;

/* A new struct in the current memory context, or NULL if the JSON is malformed. */
extern void *stored_json_parse(const StoredObject *object, const char *json);
extern char *stored_json_print_object(const StoredObject *object, const void *value);

/* Likewise for an array of them. Malformed JSON gives NIL. */
extern List *stored_json_parse_list(const StoredObject *object, const char *json);
extern char *stored_json_print_list(const StoredObject *object, const List *values);

/* The rest is for JSON whose members are not fixed, and for STORED_CUSTOM. */

/* Enters a copy of the object. */
extern JsonScan stored_json_open(const char *json);
extern char *stored_json_string(Bytes value);

/* An array of strings, or null. */
extern List *stored_json_read_names(JsonScan *scan);
extern void stored_json_append_names(StringInfo json, const List *names);

/* Each adds a member to an open object. NULL and NIL are null. */
extern void stored_json_print(StringInfo json, const char *name, const char *value);
extern void stored_json_print_names(StringInfo json, const char *name, const List *names);

#endif
