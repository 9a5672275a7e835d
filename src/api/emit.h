/*
 * Writes records to the WAL as part of the caller's transaction, or to the queue of
 * store/queued_events.h if the relay reads another server's.
 */
#ifndef PGLSN_API_EMIT_H
#define PGLSN_API_EMIT_H

#include "fmgr.h"

#include "server/row.h"

/*
 * Gives an SQL function that emits a second C symbol, name_v2. The script of 0.2.0 moves to that
 * one, which the library of 0.1.0 lacks: it would seal with a secret that no longer counts.
 */
#define EMITTING_FUNCTION(name)                                                                    \
	extern PGDLLEXPORT Datum name(PG_FUNCTION_ARGS);                                               \
	PG_FUNCTION_INFO_V1(name##_v2);                                                                \
	Datum name##_v2(PG_FUNCTION_ARGS)                                                              \
	{                                                                                              \
		return name(fcinfo);                                                                       \
	}                                                                                              \
	extern int no_such_variable

/*
 * For send(): call the first, and then the second. If no slot would keep the record, the first only
 * warns, so as not to fail the application. It refuses the caller if the relay is remote.
 */
extern void emit_prepare(const char *function);
extern void emit_record(const Record *record);

/*
 * For many records. An emitter gathers them, so none is sure to be written until emit_flush(). It
 * lives in the current memory context. emit_begin() raises an error if no slot would keep them.
 */
typedef struct Emitter Emitter;

extern Emitter *emit_begin(const char *function);
extern void emit_add(Emitter *emitter, const Record *record);
extern void emit_flush(Emitter *emitter);

/* A logical message that keeps its place among the transaction's rows. */
extern void emit_message(const char *prefix, Bytes message);

/* Call when this transaction has changed the installation. */
extern void emit_forget(void);

/* Text in the database's encoding, as UTF-8. Raises an error if it has no such form. */
extern Bytes emit_utf8(Bytes text);

#endif
