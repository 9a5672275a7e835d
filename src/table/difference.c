/*
 * The one comparison of a remembered description with a present one. ddl/drift.c uses it after
 * local DDL that no trigger saw, and upstream/remote/review.c for all of a remote server's.
 * Each of them keeps only the differences that its plugin is blind to, and has those explained.
 */
#include "postgres.h"

#include "table/capture_rules.h"
#include "table/difference.h"

/* Columns keep their numbers, so a name at another number is another column's. */
static bool
has_lost_column(const Description *old, const Description *current, Route *route)
{
	ListCell *cell;

	foreach(cell, route ? route_references(route) : NIL)
	{
		const char *name = *(char **) lfirst(cell);

		if (columns_find(old->columns, old->column_count, name) !=
			columns_find(current->columns, current->column_count, name))
			return true;
	}
	return false;
}

static bool
is_other_view(const ViewQuery *old, const ViewQuery *current)
{
	return !old || current->problem ||
		   (description_is_from_same_major(old, current) &&
			(strcmp(old->definition, current->definition) != 0 ||
			 strcmp(old->text, current->text) != 0));
}

int
difference_find(const Description *remembered, const Description *current, Route *route)
{
	int found = DIFFERENCE_ANY;

	if (remembered && strcmp(description_print(remembered), description_print(current)) == 0)
		return 0;
	if (capture_rules_differ(remembered, current))
		found |= DIFFERENCE_CAPTURE;
	if (current->parent && (!remembered || remembered->parent != current->parent))
		found |= DIFFERENCE_PARENT;
	if (!remembered)
		return found;
	if (current->query && is_other_view(remembered->query, current->query))
		found |= DIFFERENCE_VIEW;
	if (!table_names_equal(&remembered->table, &current->table))
		found |= DIFFERENCE_NAME;
	if (has_lost_column(remembered, current, route))
		found |= DIFFERENCE_COLUMN;
	if (remembered->unlogged && !current->unlogged)
		found |= DIFFERENCE_LOGGED;
	return found;
}

Problem *
difference_explain(int differences, const Description *current)
{
	const char *name = description_name(current);

	if (differences & DIFFERENCE_CAPTURE)
		return PROBLEM(DDL_UNNOTICED, "captured table", name, "was changed",
					   "its changes may have been missed");
	if (differences & DIFFERENCE_VIEW)
		return PROBLEM(DDL_UNNOTICED, "view", name, "or its table was changed",
					   "rows may have been sent under its old definition");
	if (differences & DIFFERENCE_PARENT)
		return PROBLEM(DDL_UNNOTICED, "table", name, "became a partition",
					   "its rows may have been missed");
	if (differences & (DIFFERENCE_NAME | DIFFERENCE_COLUMN))
		return PROBLEM(DDL_UNNOTICED, description_noun(current), name,
					   "or one of its columns was renamed or dropped",
					   "its rows may have been missed");
	if (differences & DIFFERENCE_LOGGED)
		return PROBLEM(REMOTE_ROWS_MISSED,
					   psprintf("table %s may have had rows inserted while it was unlogged", name));
	return NULL;
}
