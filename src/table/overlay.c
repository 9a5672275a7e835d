/*
 * A description says what a table was like, and where its rows go. reset_slot() may replace only
 * the second: wal2json names a row's table as it was called then, and every plugin names the
 * columns so.
 *
 * INVARIANT. An earlier description keeps its name, parent, columns and replica identity, so each
 * row still finds its table. It loses its route or capture only if a person took that away.
 *
 *   version 1      table a (body, k) is routed, with the payload body
 *   version 2      a is renamed to b, and body to text
 *   version 3      add_route() gives it the key k
 *   reset_slot()   version 1 is still a (body, k), now with the payload body and the key k
 */
#include "postgres.h"

#include "table/overlay.h"
#include "table/rules.h"

/* The name in `to` of the column that `from` calls `name`, or NULL. A column keeps its number. */
static char *
name_in(const Description *to, const Description *from, const char *name)
{
	int at = columns_find(from->columns, from->column_count, name);

	return at >= 0 && at < to->column_count ? to->columns[at].name : NULL;
}

/* The column that gave the table's payload then, or NULL. */
static const char *
payload_of(const Description *earlier, const List *patterns)
{
	if (earlier->route)
		return earlier->route->columns[ROLE_PAYLOAD];
	if (rules_is_listed(earlier, patterns) && description_column(earlier, STANDARD_PAYLOAD))
		return STANDARD_PAYLOAD;
	return NULL;
}

/*
 * Gives the present route the names that its columns had earlier. False if one was not there.
 *
 * If the present name was then another column's, the former name counts only where the earlier
 * route has it in the same place. Say that body2 is added, body is dropped and body2 is renamed to
 * body: the earlier rows have their payload in the column that was called body then.
 *
 * If body is then renamed to text, the former name of text is body2, which those rows left NULL.
 * They would become tombstones, so a renamed payload column counts only if it was the payload then.
 */
static bool
rename_columns(const Description *earlier, Description *present, const List *patterns)
{
	const char *payload = payload_of(earlier, patterns);
	Route *route = present->route;
	const List *own = earlier->route ? route_references(earlier->route) : NIL;
	const List *references = route_references(route);

	for (int place = 0; place < list_length(references); place++)
	{
		char **reference = list_nth(references, place);
		char *former = name_in(earlier, present, *reference);
		const char *used = place < list_length(own) ? *(char **) list_nth(own, place) : "";

		if (!former || (description_column(earlier, *reference) && strcmp(used, former) != 0))
			continue;
		if (reference == &route->columns[ROLE_PAYLOAD] && strcmp(former, *reference) != 0 &&
			payload && strcmp(payload, former) != 0)
			return false;
		*reference = former;
	}
	return !route_missing_column(route, earlier->columns, earlier->column_count);
}

/* Whether a table with no route is relayed by a name or a parent that it did not have earlier. */
static bool
is_relayed_anew(const Description *earlier, const Description *present, const List *patterns)
{
	return (OidIsValid(present->parent) && present->parent != earlier->parent) ||
		   (rules_is_listed(present, patterns) && !rules_is_listed(earlier, patterns));
}

static void
apply_route(Description *earlier, Description *present, const List *patterns)
{
	Route *route = present->route;

	if (!route)
	{
		if (!is_relayed_anew(earlier, present, patterns))
			earlier->route = NULL;
		return;
	}

	/* An automatic route only goes on where the list left off, so it brings in no earlier rows. */
	if (route->automatic && !earlier->route)
		return;

	/* Rows that fit no route at all get the present one, and block the relay. */
	if (!rename_columns(earlier, present, patterns) &&
		(earlier->route || rules_is_listed(earlier, patterns)))
		return;
	if (earlier->route)
		route->automatic &= earlier->route->automatic;
	earlier->route = route;
}

/*
 * The key and the filter stay, since the WAL has only the replica identity that was chosen for
 * them. A column is sent only if both captures send it. A new capture does not reach back: the rows
 * from before it are its snapshot's to send.
 *
 * A capture that has been dropped stays an outlet. The relay may have stopped among the rows of one
 * COPY, and without the capture's ids the later rows would get those of events that are delivered.
 */
static void
apply_capture(Description *earlier, const Description *present)
{
	Capture *capture = earlier->capture;
	const Capture *wanted = present->capture;

	if (!capture)
		return;
	if (!wanted)
	{
		/* A table that is now a partition of a captured one is still meant to be captured. */
		capture->is_withdrawn = !present->is_captured;
		return;
	}
	if (wanted->topic || table_names_equal(&earlier->table, &present->table))
		capture->topic = wanted->topic;
	capture->format = wanted->format;
	capture->envelope = wanted->envelope;
	capture->options_json = wanted->options_json;
	capture->options = wanted->options;
	foreach_ptr(CaptureField, field, wanted->columns ? capture->fields : NIL)
	{
		const char *name = name_in(present, earlier, field->name);

		field->is_sent &= name && names_find(wanted->columns, name) >= 0;
	}
}

/*
 * Renaming a column of its table changes a view's query but not its definition, and only the
 * earlier query fits the earlier rows. A new definition may be what mends the view.
 */
static void
apply_query(Description *earlier, const Description *present)
{
	if (!earlier->query || !present->query || earlier->query->table != present->query->table ||
		strcmp(earlier->query->definition, present->query->definition) == 0)
		return;
	earlier->query = present->query;
	earlier->columns = present->columns;
	earlier->column_count = present->column_count;
	if (earlier->route && present->route)
		earlier->route = present->route;
}

void
overlay_apply(Description *earlier, Description *present, const List *patterns)
{
	Assert(earlier->table.oid == present->table.oid);
	apply_query(earlier, present);
	apply_route(earlier, present, patterns);
	apply_capture(earlier, present);
}
