#include "postgres.h"

#include "catalog/pg_collation.h"
#include "regex/regex.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "relay/read/view_caches.h"
#include "server/budget.h"
#include "server/compat.h"

#define CACHE_BYTES (64 * 1024 * 1024)

/* MAX_CACHED_RES in the server's regexp.c. */
#define CACHED_PATTERNS 32

/* The size of that cache cannot be asked, so it is emptied whenever the process has grown a lot. */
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
	ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			errmsg("it needs a new time zone, and the relay's memory for those is full until "
				   "pglsn_kafka.restart()"));
}

/* Nothing can be taken out of that cache, so it stops growing. It has room for every real zone. */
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

void
view_caches_trim(void)
{
	trim_patterns();
	cap_time_zones();
}
