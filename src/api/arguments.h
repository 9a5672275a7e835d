/*
 * The arguments of SQL functions, as the text that sql() takes.
 */
#ifndef PGLSN_API_ARGUMENTS_H
#define PGLSN_API_ARGUMENTS_H

#include "fmgr.h"

/* By its type's output function, such as F_TEXTOUT; NULL if it is null. */
static inline char *
argument_text(FunctionCallInfo fcinfo, int number, Oid output)
{
	return PG_ARGISNULL(number) ? NULL : OidOutputFunctionCall(output, PG_GETARG_DATUM(number));
}

#endif
