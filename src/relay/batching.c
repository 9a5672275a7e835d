#include "postgres.h"

#include "relay/batching.h"

#define RECORD_OVERHEAD 24

/* At least; an event that is larger than a batch always has one to itself. */
static size_t
wire_size(const Event *event)
{
	const Record *record = &event->parcel.record;

	return record->key.length + record->value.length + record->headers.length / 8 + EVENT_ID_LENGTH;
}

bool
batching_blame_batch(Batching *batching, const Event *event)
{
	if (event->alone || wire_size(event) > batching->limit)
		return false;
	batching->refused += wire_size(event) + RECORD_OVERHEAD;
	return true;
}

int
batching_smaller_size(const Batching *batching)
{
	return batching->refused ? (int) Max(Min(batching->refused, batching->limit) / 2, 1) : 0;
}
