/*
 * The retry of a captured row's dead letter, which has a snapshot read that row again.
 */
#ifndef PGLSN_API_CAPTURED_LETTERS_H
#define PGLSN_API_CAPTURED_LETTERS_H

#include "nodes/pg_list.h"

#include "common/record.h"

/* All zeros is an empty one. It lives in the memory context that is current when it is added to. */
typedef struct CapturedLetters
{
	List *tables;
} CapturedLetters;

/*
 * For a record that has HEADER_CAPTURED_KEY. If its row cannot be looked up it returns false, and
 * gives the record a fault.
 */
extern bool captured_letters_add(CapturedLetters *letters, Record *record, const char *source,
								 Bytes original_id);

/* Makes jobs of them, and empties it. */
extern void captured_letters_submit(CapturedLetters *letters);

#endif
