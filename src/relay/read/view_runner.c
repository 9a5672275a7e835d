/*
 * What makes it safe to run users' expressions in the relay, beyond the budget of one row
 * (route/evaluation.h): an error costs only its row, and nothing grows from row to row.
 *
 * An error aborts the transaction that the views share. Nothing is lost by that, since views only
 * read the catalog, and the next row begins another transaction.
 *
 * The server keeps two caches for the life of a process: the last 32 regular expressions, of up to
 * some 100 MB each, and every time zone that it has met, at 23 kB each. A view such as `at AT TIME
 * ZONE zone` takes those from its rows, and any text like 'X+1:02:03' is a time zone. So both
 * caches are bounded here.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_collation.h"
#include "regex/regex.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "relay/read/view_runner.h"
#include "server/budget.h"
#include "server/compat.h"
#include "server/fixed_settings.h"
#include "server/problem.h"
#include "server/sql.h"

#define TURN_MS 100
#define CACHE_BYTES (64 * 1024 * 1024)

/* MAX_CACHED_RES in the server's regexp.c. */
#define CACHED_PATTERNS 32

static bool in_transaction;
static unsigned rested_at;	/* in ticks of server/budget.h */
static unsigned trimmed_at; /* likewise */

/*
 * The server does not tell the size of its cache of regular expressions, so the cache is emptied
 * whenever the process has grown a lot.
 */
static void
trim_patterns(void)
{
	static size_t least_resident = SIZE_MAX;
	size_t resident = budget_resident_bytes();

	least_resident = Min(least_resident, resident);
	if (resident - least_resident < CACHE_BYTES)
		return;

	/* The server has no call to empty it. Small patterns push the others out. */
	for (int i = 0; i < CACHED_PATTERNS; i++)
		RE_compile_and_cache(cstring_to_text(psprintf("%d", i)), REG_ADVANCED, C_COLLATION_OID);
	least_resident = budget_resident_bytes();
}

static void *
refuse_time_zone(COMPAT_ALLOC_PARAMETERS)
{
	PROBLEM_RAISE_FIXED(TIME_ZONES_FULL);
}

/*
 * No time zone can be taken out of the server's cache, so once the cache is large, its memory
 * context refuses to allocate. By then it has had room for every real zone many times over.
 */
static void
cap_time_zones(void)
{
	static MemoryContextMethods capped;

	for (MemoryContext cache = TopMemoryContext->firstchild; cache; cache = cache->nextchild)
		if (cache->ident && strcmp(cache->ident, "Timezones") == 0 &&
			MemoryContextMemAllocated(cache, false) > CACHE_BYTES)
		{
			capped = *cache->methods;
			capped.alloc = refuse_time_zone;
			cache->methods = &capped;
		}
}

static void
begin(void)
{
	fixed_settings_pin();
	sql_begin();
	in_transaction = true;
}

bool
view_runner_apply(Evaluation *evaluation, const Row *row, Record *record)
{
	MemoryContext context = CurrentMemoryContext;
	volatile bool sent = true;

	if (!in_transaction)
		begin();
	if (trimmed_at != budget_ticks())
	{
		trim_patterns();
		cap_time_zones();
		trimmed_at = budget_ticks();
	}
	PG_TRY();
	{
		sent = evaluation_apply(evaluation, row, record);
	}
	PG_CATCH();
	{
		const char *reason;

		MemoryContextSwitchTo(context);
		if (!(reason = evaluation_row_fault(CopyErrorData())))
			PG_RE_THROW();
		FlushErrorState();
		AbortCurrentTransaction();
		in_transaction = false;
		MemoryContextSwitchTo(context);
		evaluation_hold_row(evaluation, row, reason, record);
	}
	PG_END_TRY();
	return sent;
}

void
view_runner_rest(void)
{
	if (in_transaction)
		sql_commit();
	in_transaction = false;
	rested_at = budget_ticks();
}

bool
view_runner_has_had_its_turn(void)
{
	return budget_ticks() - rested_at >= TURN_MS / BUDGET_TICK_MS;
}
