/*
 * Turns a Datum into a value as a Row holds it, under the session's current settings.
 */
#ifndef PGLSN_SERVER_PRINTER_H
#define PGLSN_SERVER_PRINTER_H

#include "fmgr.h"

#include "server/row.h"

typedef struct Printer
{
	Oid type;	 /* with any domains taken off */
	bool stored; /* the stored bytes are the value */
	bool varlena;
	bool is_nested;		/* a composite type or a user's range type, or an array of one */
	bool needs_catalog; /* its output function may read the catalog */
	FmgrInfo output;
} Printer;

/* How much text a row's values may still take. */
typedef struct TextRoom
{
	size_t left;
	bool is_exceeded; /* a value did not fit */
} TextRoom;

extern void printer_init(Printer *printer, Oid type);

/*
 * The result points into the datum or into the current memory context. Raises an error for a text
 * of more than 1 GB, and may take many times that much memory first.
 */
extern Bytes printer_print(Printer *printer, Datum datum);

/*
 * Likewise, for a value from a user's table. One that does not fit the room gives NULL_BYTES and no
 * error, and takes little more than twice the room in memory. Needs no budget to be running, and a
 * transaction if the printer needs the catalog.
 */
extern Bytes printer_print_within(Printer *printer, Datum datum, TextRoom *room);

/* Whether a value of 2 kB, as an index can hold it, may print as more than 1 GB. */
extern bool printer_may_explode(const Printer *printer);

#endif
