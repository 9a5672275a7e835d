/*
 * Just enough of the server for the parsers: memory contexts and lists. Each allocation is a
 * malloc() of its exact size, so the sanitizer sees every overrun.
 */
#ifndef PGLSN_FUZZ_SUPPORT_H
#define PGLSN_FUZZ_SUPPORT_H

#include "source/decoder.h"

extern int LLVMFuzzerTestOneInput(const uint8 *data, size_t size);

/* Frees all that was allocated. */
extern void support_reset(void);

extern char *support_copy(const void *data, size_t size);

/* Feeds one message, and reads every byte of what comes out. False once it is nonsense. */
extern bool support_decode(const Decoder *decoder, void *state, char *message, size_t size);

#endif
