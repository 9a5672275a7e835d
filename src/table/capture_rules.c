/*
 * A delete's WAL has only the columns of the table's replica identity. So every column that decides
 * a delete's event, in the key or in the filter, must be in that identity.
 */
#include "postgres.h"

#include "table/capture_rules.h"

static Problem *
outside_identity(const Description *member, const char *column, const char *use,
				 const char *other_way)
{
	const char *name = description_name(member);

	return problem_hint(PROBLEM(CAPTURE_OUTSIDE_IDENTITY, column, name, use),
						"Run ALTER TABLE %s REPLICA IDENTITY FULL, or %s.", name, other_way);
}

Problem *
capture_rules_problem(const Description *captured, const Description *member)
{
	const char *name = description_name(member);

	if (member->unlogged)
		return problem_hint(PROBLEM(CAPTURE_UNLOGGED, name),
							"A captured table must be logged: ALTER TABLE %s SET LOGGED.", name);
	if (member->has_full_identity)
		return NULL;
	if (!member->identity)
		return problem_hint(
			PROBLEM(CAPTURE_LACKS_IDENTITY, name),
			"Run ALTER TABLE %s REPLICA IDENTITY FULL. Or use DEFAULT with a primary "
			"key, or USING INDEX with a unique index; neither may be deferrable.",
			name);
	foreach_ptr(const char, part, captured->capture->key)
		if (names_find(member->identity, part) < 0)
			return outside_identity(member, part, "key",
									"pass the identity's columns as key_columns");
	foreach_ptr(const ViewInput, input, captured->filter ? captured->filter->inputs : NIL)
	{
		const char *column = input->name;

		if (names_find(member->identity, column) < 0)
			return outside_identity(member, column, "filter", "filter by the key alone");
	}
	return NULL;
}

bool
capture_rules_differ(const Description *old, const Description *current)
{
	if (!old || !old->is_captured || !current->is_captured)
		return current->is_captured || (old && old->is_captured);
	if (strcmp(description_name(old), description_name(current)) != 0 ||
		old->parent != current->parent || old->unlogged != current->unlogged ||
		old->has_full_identity != current->has_full_identity ||
		!names_equal(old->identity, current->identity) || !old->capture != !current->capture)
		return true;
	if (!old->capture)
		return false;
	if (!names_equal(old->capture->key, current->capture->key) ||
		list_length(old->capture->fields) != list_length(current->capture->fields))
		return true;
	for (int i = 0; i < list_length(old->capture->fields); i++)
	{
		const CaptureField *before = list_nth(old->capture->fields, i),
						   *after = list_nth(current->capture->fields, i);

		if (strcmp(before->name, after->name) != 0 || !capture_is_same_type(before, after))
			return true;
	}
	return false;
}

bool
capture_rules_needs(const Description *captured, const CaptureField *field)
{
	foreach_ptr(const ViewInput, input, captured->filter ? captured->filter->inputs : NIL)
		if (strcmp(input->name, field->name) == 0)
			return true;
	return field->is_sent || names_find(captured->capture->key, field->name) >= 0;
}

bool
capture_rules_still_send(const Description *old, const Description *current,
						 const CaptureField *field)
{
	const char *filter = current->capture->filter;
	int number = columns_find(old->columns, old->column_count, field->name);
	int at;

	if (filter && !bytes_equal(bytes_of(filter), bytes_of(old->capture->filter)))
		return false;

	/* A column keeps its number through renames. */
	if (number < 0 || number >= current->column_count || !current->columns[number].name)
		return false;
	at = capture_find_field(current->capture, current->columns[number].name);
	return at >= 0 && ((const CaptureField *) list_nth(current->capture->fields, at))->is_sent;
}
