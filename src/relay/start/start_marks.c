/*
 * The settings are noted in the installation's row, so a standby has its primary's:
 *
 *   {"format": 1, "topic_prefix": "shop", "money_decimals": 2, "waits_for_standbys": true}
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "ddl/capture_marks.h"
#include "relay/start/start_marks.h"
#include "server/fixed_settings.h"
#include "server/sql.h"
#include "settings/settings.h"
#include "store/capture_state.h"
#include "store/captures.h"
#include "store/installation.h"
#include "store/sources.h"
#include "store/stale_marks.h"

#define FORMAT_VERSION 1

typedef struct NotedSettings
{
	int format;
	char *topic_prefix;
	int money_decimals;
	bool waits_for_standbys;
} NotedSettings;

static const StoredMember members[] = {
	{"format", STORED_INT, offsetof(NotedSettings, format), .is_required = true},
	{"topic_prefix", STORED_STRING, offsetof(NotedSettings, topic_prefix), .is_required = true},
	{"money_decimals", STORED_INT, offsetof(NotedSettings, money_decimals), .is_required = true},
	{"waits_for_standbys", STORED_BOOL, .offset = offsetof(NotedSettings, waits_for_standbys)},
	{0}};
static const StoredObject stored_settings = {sizeof(NotedSettings), .members = members};

/* NULL if no relay has noted any. */
static const NotedSettings *
read_noted(void)
{
	const char *json = installation_read_settings();
	const NotedSettings *noted = json ? stored_json_parse(&stored_settings, json) : NULL;

	return noted && noted->format == FORMAT_VERSION ? noted : NULL;
}

static void
mark_all(StaleCause cause, const char *words)
{
	foreach_oid(table, captures_list())
		stale_marks_add(table, cause, words);
}

void
start_marks_add(StaleCause cause, const char *words)
{
	MemoryContext caller = sql_enter();

	mark_all(cause, words);
	sql_leave(caller);
}

void
start_marks_note_open_gap(void)
{
	MemoryContext caller = sql_enter();

	foreach_ptr(const CaptureState, state, stale_marks_try_lock() ? capture_state_read_all() : NIL)
		if (state->lacks_gap_mark || !(state->causes & STALE_ONLY(STALE_GAP)))
			stale_marks_add(state->table, STALE_GAP, NULL);
	sql_leave(caller);
}

void
start_marks_note_promotion(void)
{
	MemoryContext caller = sql_enter();
	const NotedSettings *noted = read_noted();

	if (!noted || !noted->waits_for_standbys)
		mark_all(STALE_PROMOTED, NULL);
	sql_leave(caller);
}

static void
mark_changes(const NotedSettings *noted, const NotedSettings *present)
{
	bool has_other_prefix = strcmp(noted->topic_prefix, present->topic_prefix) != 0;
	bool has_other_money = noted->money_decimals != present->money_decimals;

	foreach_oid(oid, has_other_prefix || has_other_money ? captures_list() : NIL)
	{
		const Description *table = sources_recorded(oid);

		if (table && table->capture && has_other_prefix)
			capture_marks_of_prefix(table, noted->topic_prefix, present->topic_prefix);
		if (table && table->capture && has_other_money)
			capture_marks_of_type(table, "money", "has other decimals under lc_monetary");
	}
}

/* False if a lock is in the way. */
static bool
note_settings(NotedSettings *present)
{
	const NotedSettings *noted;
	const char *json;

	if (!stale_marks_try_lock())
		return false;
	present->topic_prefix = captures_topic_prefix(settings_relay.topic_prefix);
	json = stored_json_print_object(&stored_settings, present);
	noted = read_noted();
	if (noted && strcmp(stored_json_print_object(&stored_settings, noted), json) == 0)
		return true;
	if (!ConditionalLockRelationOid(sql_own_table("installation"), ExclusiveLock))
		return false;
	if (noted)
		mark_changes(noted, present);
	installation_write_settings(json);
	return true;
}

void
start_marks_compare_settings(void)
{
	/* The prefix is left out of this, since a change to it starts another relay. */
	static NotedSettings last;
	const char *standbys = GetConfigOption("synchronized_standby_slots", true, false);
	NotedSettings present = {FORMAT_VERSION, NULL, fixed_settings_money_decimals(),
							 standbys && standbys[0]};
	MemoryContext caller;

	if (last.format && last.money_decimals == present.money_decimals &&
		last.waits_for_standbys == present.waits_for_standbys)
		return;
	caller = sql_enter();
	if (note_settings(&present))
		last = (NotedSettings){FORMAT_VERSION, NULL, present.money_decimals,
							   present.waits_for_standbys};
	sql_leave(caller);
}
