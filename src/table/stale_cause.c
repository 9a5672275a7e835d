/*
 * The stored names of the causes of stale marks, and their words.
 */
#include "postgres.h"

#include "table/stale_cause.h"

static const struct
{
	const char *name;
	const char *text;
} causes[STALE_CAUSE_COUNT] = {
	[STALE_ROWS_UNSENT] = {"rows_unsent", "rows that it already had were not sent"},
	[STALE_VALUES_CHANGED] = {"values_changed", "its values changed with no record"},
	[STALE_TYPE_CHANGED] = {"type_changed", "a type of its values changed"},
	[STALE_TOPIC_DELETED] = {"topic_deleted", "its topic was deleted"},
	[STALE_TOPIC_REMADE] = {"topic_remade", "its topic was made anew"},
	[STALE_PLACEHOLDER] = {"placeholder",
						   "a key's last record may have a placeholder for a long value"},
	[STALE_RECORDS_EXPIRED] = {"records_expired", "Kafka has removed old records of its topic"},
	[STALE_ROWS_DIFFER] = {"rows_differ", "verify() found missing or different rows"},
	[STALE_DEAD_LETTER] = {"dead_letter", "a change became a dead letter"},
	[STALE_GAP] = {"gap", "changes may have been lost in a gap"},
	[STALE_PROMOTED] = {"promoted", "the server was promoted, and the former primary may have sent "
									"changes that this one lacks"},
	[STALE_TRUNCATED] = {"truncated", "TRUNCATE removed rows that the topic keeps"},
	[STALE_PARTITION_LEFT] = {"partition_left",
							  "a partition was dropped or detached with rows that the topic keeps"},
	[STALE_FILTER_NARROWED] = {"filter_narrowed",
							   "the topic may have rows that the filter now leaves out"},
	[STALE_SUPPRESSED] = {"suppressed", "rows were changed under suppress()"},
	[STALE_TOPIC_REUSED] = {"topic_reused", "its topic has the records of another capture"},
	[STALE_LETTER_DELETED] = {"letter_deleted", "a dead letter was deleted and not retried"},
	[STALE_SKIPPED] = {"skipped", "skipped.operations used to leave out changes"},
	[STALE_KEYS_EXTRA] = {"keys_extra", "verify() found keys that the table lacks"},
	[STALE_SKIPPING] = {"skipping", "skipped.operations leaves out changes"},
	[STALE_KEY_RENAMED] = {"key_renamed", "its keys changed with the name of their schema"},
	[STALE_KEY_CHANGED] = {"key_changed",
						   "its keys changed, so new records do not replace the earlier ones"},
};

const char *
stale_cause_name(StaleCause cause)
{
	return causes[cause].name;
}

bool
stale_cause_parse(const char *name, StaleCause *cause)
{
	for (*cause = 0; *cause < STALE_CAUSE_COUNT; (*cause)++)
		if (strcmp(causes[*cause].name, name) == 0)
			return true;
	return false;
}

const char *
stale_cause_text(StaleCause cause)
{
	return causes[cause].text;
}
