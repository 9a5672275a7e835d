/*
 * The head of an SQL function that needs the extension's schema to be current:
 *
 *   SQL_FUNCTION(pglsn_kafka_add_route)
 *   {
 *       ...
 *   }
 *
 * Until ALTER EXTENSION UPDATE it raises an error that names that statement. The few functions that
 * must work on any schema, such as send(), use PG_FUNCTION_INFO_V1 instead.
 */
#ifndef PGLSN_API_SQL_FUNCTION_H
#define PGLSN_API_SQL_FUNCTION_H

#include "fmgr.h"

#include "store/schema_version.h"

#define SQL_FUNCTION(name)                                                                         \
	PG_FUNCTION_INFO_V1(name);                                                                     \
	static Datum name##_body(PG_FUNCTION_ARGS);                                                    \
	Datum name(PG_FUNCTION_ARGS)                                                                   \
	{                                                                                              \
		schema_version_require();                                                                  \
		return name##_body(fcinfo);                                                                \
	}                                                                                              \
	static Datum name##_body(PG_FUNCTION_ARGS)

/*
 * An argument as the text that sql() takes, by an output function such as F_TEXTOUT; NULL if it is
 * null.
 */
static inline char *
argument_text(FunctionCallInfo fcinfo, int number, Oid output)
{
	return PG_ARGISNULL(number) ? NULL : OidOutputFunctionCall(output, PG_GETARG_DATUM(number));
}

#endif
