/*
 * Just enough of the server for the parsers: memory contexts, lists and errors. Each allocation is
 * a malloc() of its exact size, so the sanitizer sees every overrun.
 */
#ifndef PGLSN_FUZZ_SUPPORT_H
#define PGLSN_FUZZ_SUPPORT_H

#include <setjmp.h>

#include "source/reader.h"

extern int LLVMFuzzerTestOneInput(const uint8 *data, size_t size);

/* Where an error goes, for a parser that may raise one. Otherwise an error is a crash. */
extern jmp_buf *support_on_error;

/* Those of the database's locale. */
extern int support_money_decimals;

/* Frees all that was allocated. */
extern void support_reset(void);

extern char *support_copy(const void *data, size_t size);

/* Feeds one message, and reads every byte of what comes out. False once it is nonsense. */
extern bool support_decode(const PluginReader *reader, void *state, char *message, size_t size);

#endif
