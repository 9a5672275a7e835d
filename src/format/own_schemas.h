/*
 * The texts of the Avro schemas that this process has made, by numbers from 1 on. A record names
 * its schemas so, and may outlast its table's description, so they are kept for good.
 */
#ifndef PGLSN_FORMAT_OWN_SCHEMAS_H
#define PGLSN_FORMAT_OWN_SCHEMAS_H

/* The same text gets the same number. */
extern uint32 own_schemas_add(const char *text);

extern uint32 own_schemas_count(void);
extern const char *own_schemas_text(uint32 number);

#endif
