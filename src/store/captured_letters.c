/*
 * A letter is matched with a table by its topic, which a rename keeps, or by its source's name.
 */
#include "postgres.h"

#include "catalog/lookup.h"
#include "server/sql.h"
#include "settings/settings.h"
#include "store/captured_letters.h"
#include "store/captures.h"

void
captured_letters_mark(const char *source, const char *topic)
{
	const char *prefix = captures_topic_prefix(settings_for_database()->topic_prefix);
	const List *tables = topic ? captures_list_on_topic(topic, prefix) : captures_list();

	foreach_oid(table, tables)
		if (strcmp(lookup_name(table), source) == 0)
		{
			stale_marks_add(table, STALE_DEAD_LETTER, NULL);
			return;
		}

	/* The table has been renamed since, or has handed its capture on. */
	foreach_oid(table, topic ? tables : NIL)
		stale_marks_add(table, STALE_DEAD_LETTER, NULL);
}

List *
captured_letters_list_stale(void)
{
	List *stale = NIL;

	foreach_oid(table,
				sql_oids(sql("SELECT DISTINCT source FROM pglsn_kafka.stale_marks WHERE cause = $1",
							 stale_cause_name(STALE_DEAD_LETTER))))
	{
		CaptureState *state = capture_state_read(table);

		if (state && (state->causes & STALE_ONLY(STALE_DEAD_LETTER)))
			stale = lappend(stale, state);
	}
	return stale;
}

static bool
has_letters(const CaptureState *state)
{
	return sql("SELECT FROM pglsn_kafka.dead_letters WHERE source = $1 OR topic = $2 LIMIT 1",
			   state->name, state->topic) != NIL;
}

void
captured_letters_note_retry(void)
{
	foreach_ptr(const CaptureState, state, captured_letters_list_stale())
	{
		/* A letter that has_letters() does not see has a mark that this does not see. */
		Mending mending = stale_marks_begin_mending();

		if (!has_letters(state))
			stale_marks_add_mending(state->table, MENDING_RETRIED, &mending);
	}
}

List *
captured_letters_note_deletion(List *stale, const char *source, const char *topic)
{
	ListCell *cell;

	foreach(cell, stale)
	{
		const CaptureState *state = lfirst(cell);

		if (source
				? strcmp(source, state->name) != 0 && (!topic || strcmp(topic, state->topic) != 0)
				: !has_letters(state))
			continue;

		/* It is dated like the letter's mark, so that a repair that is under way clears both. */
		stale_marks_copy(state->table, STALE_DEAD_LETTER, STALE_LETTER_DELETED);
		stale = foreach_delete_current(stale, cell);
	}
	return stale;
}
