/*
 * Turns a Datum into a value as a Row holds it, under the session's current settings.
 */
#ifndef PGLSN_PRINTER_H
#define PGLSN_PRINTER_H

#include "fmgr.h"

#include "server/row.h"

typedef struct Printer
{
	Oid type;	 /* with any domains taken off */
	bool stored; /* the stored bytes are the value */
	bool varlena;
	FmgrInfo output;
} Printer;

extern void printer_init(Printer *printer, Oid type);

/* The result points into the datum or into the current memory context. */
extern Bytes printer_print(Printer *printer, Datum datum);

#endif
