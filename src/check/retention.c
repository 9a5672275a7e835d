/*
 * The part of check() that looks at retention.
 */
#include "postgres.h"

#include "catalog/lookup.h"
#include "check/check.h"
#include "retention/state.h"

void
check_retention(Check *check)
{
	List *reports = retention_state_collect();
	ListCell *cell;

	if (!reports)
		check_ok(check, "no table has retention");
	foreach(cell, reports)
	{
		const RetentionReport *report = lfirst(cell);
		const char *table = lookup_name(report->retention->source);

		if (report->state == RETENTION_RUNNING)
			check_ok(check, "retention of table %s is running", table);
		else
			check_warning(check,
						  report->hint ? report->hint : "Remove the cause. It goes on by itself.",
						  "retention of table %s is %s: %s", table,
						  retention_state_name(report->state), report->reason);
	}
}
