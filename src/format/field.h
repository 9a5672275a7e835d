/*
 * A captured column as a field of Debezium's records.
 */
#ifndef PGLSN_FORMAT_FIELD_H
#define PGLSN_FORMAT_FIELD_H

#include "format/field_type.h"

typedef struct Field
{
	const char *name;		  /* in UTF-8 */
	FieldType type;			  /* whose schema is the field's */
	ConnectValue unknown;	  /* in an old row that has only its key */
	ConnectValue unavailable; /* in a new row; null if its type has no placeholder */
} Field;

extern void field_init(Field *field, const CaptureField *column, const CaptureOptions *options);

/* For a value as a Row has it, neither null nor absent. Returns NULL, or what is wrong with it. */
extern const char *field_convert(const Field *field, Bytes text, ConnectValue *value);

#endif
