/*
 * PGLSN_TABLE_NAMES, which is wal2json's add-tables: names keep their case and have no quotes, and
 * a backslash takes the meaning from the character after it.
 */
#ifndef PGLSN_COMMAND_TABLE_NAMES_H
#define PGLSN_COMMAND_TABLE_NAMES_H

/*
 * The same list as pglsn_kafka.tables spells it, from malloc(). NULL if it is empty,
 * if a name lacks its schema or its table, or if there is no memory.
 */
extern char *table_names_translate(const char *names);

#endif
