#include "postgres.h"

#include "sender/batching.h"

/* What a record takes in a batch beyond its contents; the larger includes the id header. */
#define USUAL_OVERHEAD 24
#define MOST_OVERHEAD 128

size_t
batching_most_bytes(const Event *event)
{
	const Record *record = &event->parcel.record;

	return record->key.length + record->value.length + record->headers.length + MOST_OVERHEAD;
}

static size_t
least_bytes(const Event *event)
{
	const Record *record = &event->parcel.record;

	return record->key.length + record->value.length + record->headers.length / 8 + EVENT_ID_LENGTH;
}

bool
batching_blame_batch(Batching *batching, const Event *event)
{
	/* An event that is larger than a batch always has one to itself. */
	if (event->alone || least_bytes(event) > batching->limit)
		return false;
	batching->refused += least_bytes(event) + USUAL_OVERHEAD;
	return true;
}

int
batching_smaller_size(const Batching *batching)
{
	return batching->refused ? (int) Max(Min(batching->refused, batching->limit) / 2, 1) : 0;
}
