#include "postgres.h"

#include "access/detoast.h"
#include "access/transam.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "server/budget.h"
#include "server/compat.h"
#include "server/printer.h"
#include "server/text_size.h"

/* An output function holds the text twice, and the value once or taken apart. */
#define BYTES_FOR_ANY_VALUE (64 * 1024 * 1024)
#define BYTES_PER_CHARACTER 2
#define BYTES_PER_STORED_BYTE 20

/*
 * The stored size of such a value says nothing of its text. Its fields may be compressed, and each
 * level doubles the quotes of the level below.
 */
static bool
is_nested(Oid type)
{
	Oid element = get_element_type(type);
	char kind = get_typtype(OidIsValid(element) ? getBaseType(element) : type);

	return kind == TYPTYPE_COMPOSITE ||
		   (type >= FirstGenbkiObjectId && (kind == TYPTYPE_RANGE || kind == TYPTYPE_MULTIRANGE));
}

void
printer_init(Printer *printer, Oid type)
{
	Oid output;

	type = getBaseType(type);
	printer->type = type;
	printer->stored = type == TEXTOID || type == VARCHAROID || type == BPCHAROID ||
					  type == JSONOID || type == BYTEAOID;
	printer->is_nested = is_nested(type);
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

/* The server refuses to grow a string with the first code, and an allocation with the second. */
static bool
means_too_long(int code)
{
	return code == ERRCODE_PROGRAM_LIMIT_EXCEEDED || code == ERRCODE_INTERNAL_ERROR;
}

/* NULL_BYTES if the text is too long for the budget or for PostgreSQL. */
static Bytes
print_on_budget(Printer *printer, Datum datum, size_t bytes)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	const char *volatile text = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		budget_begin((Budget){.bytes = bytes});
		text = printer_print(printer, datum).data;
		budget_end();
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		if (budget_end() == OVERRUN_NONE && !means_too_long(geterrcode()))
			PG_RE_THROW();
		MemoryContextSwitchTo(context);
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	return bytes_of(text);
}

/* Whatever a text that is too long has left behind is freed before the row's next value prints. */
static Bytes
print_doubtful(Printer *printer, Datum datum, size_t stored_size, size_t room)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext context = AllocSetContextCreate(caller, "printing", ALLOCSET_DEFAULT_SIZES);
	Bytes text = NULL_BYTES;

	MemoryContextSwitchTo(context);
	datum = PointerGetDatum(PG_DETOAST_DATUM(datum));
	if (!text_size_holds_numerics(printer->type) ||
		text_size_of_numerics(printer->type, datum) <= room)
		text = print_on_budget(printer, datum,
							   BYTES_FOR_ANY_VALUE + BYTES_PER_CHARACTER * room +
								   BYTES_PER_STORED_BYTE * stored_size);
	MemoryContextSwitchTo(caller);
	if (text.data && text.length <= room)
		return text;
	MemoryContextDelete(context);
	return NULL_BYTES;
}

Bytes
printer_print_within(Printer *printer, Datum datum, TextRoom *room)
{
	size_t size = printer->varlena ? toast_raw_datum_size(datum) - VARHDRSZ : 0;
	Bytes text;

	if (printer->stored)
		text = size <= room->left ? printer_print(printer, datum) : NULL_BYTES;
	else if (printer->is_nested || size > room->left / TEXT_SIZE_MOST_GROWTH)
		text = print_doubtful(printer, datum, size, room->left);
	else
		text = printer_print(printer, datum);
	if (!text.data || text.length > room->left)
	{
		room->is_exceeded = true;
		return NULL_BYTES;
	}
	room->left -= text.length;
	return text;
}

bool
printer_may_explode(const Printer *printer)
{
	return printer->is_nested || text_size_holds_numerics(printer->type);
}
