/*
 * What passes between a relay and its decoder, over a server/worker_link.h whose shared struct is
 * an Exchange.
 *
 * A message is its type byte and a body, built as in server/packing.h. The decoder answers each
 * request with DONE, and after START it streams until the relay lets go of the link.
 */
#ifndef PGLSN_DECODER_EXCHANGE_H
#define PGLSN_DECODER_EXCHANGE_H

#include "port/atomics.h"

#include "common/problem_codes.h"
#include "decoder/frame.h"

#define EXCHANGE_REQUESTS_SIZE (8 * 1024)
#define EXCHANGE_ANSWERS_SIZE (1024 * 1024)
#define EXCHANGE_TEXT_SIZE 1024

typedef enum ExchangeType
{
	EXCHANGE_MAKE_SLOT = 'm', /* name, temporary 8 */
	EXCHANGE_START = 's',	  /* slot, LSN 64, the name and value of each of the plugin's options */

	EXCHANGE_DONE = 'd',
	EXCHANGE_FRAME = FRAME_VERSION, /* a frame, whose first byte serves as the type */
	EXCHANGE_KEEPALIVE = 'k' /* LSN 64: every commit that ends at or before it has been sent */
} ExchangeType;

typedef struct Exchange
{
	pg_atomic_uint64 confirmed; /* where the slot may move; the decoder puts 0 in its place */

	/*
	 * The error that ended the decoder, or a code of 0. Read it only after the decoder has
	 * detached.
	 */
	int error_code; /* its SQLSTATE */
	ProblemCode problem;
	char message[EXCHANGE_TEXT_SIZE];
	char detail[EXCHANGE_TEXT_SIZE];
	char hint[EXCHANGE_TEXT_SIZE];
} Exchange;

#endif
