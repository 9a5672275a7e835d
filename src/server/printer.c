#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/lsyscache.h"

#include "server/compat.h"
#include "server/printer.h"

void
printer_init(Printer *printer, Oid type)
{
	Oid output;

	type = getBaseType(type);
	printer->type = type;
	printer->stored = type == TEXTOID || type == VARCHAROID || type == BPCHAROID ||
					  type == JSONOID || type == BYTEAOID;
	getTypeOutputInfo(type, &output, &printer->varlena);
	fmgr_info(output, &printer->output);
}

Bytes
printer_print(Printer *printer, Datum datum)
{
	if (printer->stored)
	{
		struct varlena *value = PG_DETOAST_DATUM_PACKED(datum);

		return (Bytes){VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value)};
	}
	if (printer->type == BOOLOID)
		return bytes_of(DatumGetBool(datum) ? "true" : "false");
	return bytes_of(OutputFunctionCall(&printer->output, datum));
}
