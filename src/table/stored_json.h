/*
 * The pieces of the JSON in which descriptions are stored.
 */
#ifndef PGLSN_TABLE_STORED_JSON_H
#define PGLSN_TABLE_STORED_JSON_H

#include "lib/stringinfo.h"
#include "nodes/pg_list.h"

#include "common/json_scan.h"

/* Enters a copy of the object. */
extern JsonScan stored_json_open(const char *json);
extern char *stored_json_string(Bytes value);

/* An array of strings, or null. */
extern List *stored_json_read_names(JsonScan *scan);

/* Each adds a member to an open object. NULL and NIL are null. */
extern void stored_json_print(StringInfo json, const char *name, const char *value);
extern void stored_json_print_names(StringInfo json, const char *name, const List *names);

/* The position of a string in a list of them, or -1. */
extern int names_find(const List *names, const char *name);
extern bool names_equal(const List *a, const List *b);

#endif
