/*
 * An id's text is four fields of fixed width in hexadecimal, so that the texts of one history sort
 * as the events do. The table of dead letters relies on that for its range scans.
 */
#include <stdlib.h>

#include "common/event_id.h"

int
event_id_compare(const EventId *a, const EventId *b)
{
	if (a->commit_lsn != b->commit_lsn)
		return a->commit_lsn < b->commit_lsn ? -1 : 1;
	if (a->row_lsn != b->row_lsn)
		return a->row_lsn < b->row_lsn ? -1 : 1;
	return (int) a->index - (int) b->index;
}

/* This runs for every event, where snprintf would cost more than the rest of the routing. */
static char *
put_hex(char *text, uint64_t value, int digits, char after)
{
	for (int i = digits - 1; i >= 0; i--, value >>= 4)
		text[i] = "0123456789ABCDEF"[value & 15];
	text[digits] = after;
	return text + digits + 1;
}

void
event_id_format(const EventId *id, char *text)
{
	text = put_hex(text, id->history, 8, '-');
	text = put_hex(text, id->commit_lsn, 16, '-');
	text = put_hex(text, id->row_lsn, 16, '-');
	put_hex(text, id->index, 4, '\0');
}

bool
event_id_parse(const char *text, EventId *id)
{
	char canonical[EVENT_ID_SIZE];

	if (strlen(text) != EVENT_ID_LENGTH)
		return false;
	id->history = (uint32_t) strtoull(text, NULL, 16);
	id->commit_lsn = strtoull(text + 9, NULL, 16);
	id->row_lsn = strtoull(text + 26, NULL, 16);
	id->index = (uint16_t) strtoull(text + 43, NULL, 16);
	event_id_format(id, canonical);
	return strcmp(text, canonical) == 0;
}
