/*
 * Text from another process, made valid for its reader. Monitoring must work when things are
 * wrong, so these replace what they cannot convert and raise no error over it.
 */
#ifndef PGLSN_SERVER_READABLE_H
#define PGLSN_SERVER_READABLE_H

/* A copy of bytes in no known encoding, with \xNN for each that is not valid in `encoding`. */
extern char *readable_bytes(const char *bytes, int encoding);

/* UTF-8 in this database's encoding, with ? for a character that it lacks. Needs a transaction. */
extern char *readable_utf8(const char *utf8);

#endif
