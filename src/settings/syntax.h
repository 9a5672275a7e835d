/*
 * The syntax of the settings that are names or lists of names. Needs only palloc and lists.
 * Every list may be empty, and may have spaces around its commas and a comma at its end.
 */
#ifndef PGLSN_SETTINGS_SYNTAX_H
#define PGLSN_SETTINGS_SYNTAX_H

#include "access/xlogdefs.h"

#include "server/lists.h"
#include "settings/setting_problem.h"

/* A part is NULL where it is a wildcard. */
typedef struct TablePattern
{
	char *schema;
	char *table;
} TablePattern;

/* Gives a list of TablePattern, whose names are not yet cut to the length of an identifier. */
extern Problem *syntax_tables(const char *text, List **patterns);

/* Gives a list of char *, without repeats. Names keep their case, with or without quotes. */
extern Problem *syntax_databases(const char *text, List **names);

/* The empty string is 0/0. */
extern Problem *syntax_lsn(const char *text, XLogRecPtr *lsn);

extern Problem *syntax_brokers(const char *text);
extern Problem *syntax_slot(const char *text);

/* URLs with commas between. */
extern Problem *syntax_registry(const char *text);

static inline bool
syntax_is_space(char c)
{
	return c == ' ' || (c >= '\t' && c <= '\r');
}

static inline const char *
syntax_skip_space(const char *at)
{
	while (syntax_is_space(*at))
		at++;
	return at;
}

#endif
