/*
 * The part of check() that looks at the schema registry.
 */
#include "postgres.h"

#include "store/captures.h"
#include "store/sources.h"
#include "table/template.h"
#include "check/check.h"
#include "server/encoding.h"
#include "server/packing.h"
#include "settings/registry_url.h"

/* NULL if it depends on the row. */
static const char *
subject_of(const Route *route)
{
	const TemplatePart *first = linitial(route->topic);

	if (route->subject || list_length(route->topic) > 1 || first->is_column)
		return route->subject;
	return psprintf("%s-value", first->text);
}

/* Returns the name of some table that needs a registry, or NULL. */
static const char *
list_subjects(StringInfo subjects)
{
	const char *user = NULL;
	ListCell *cell;

	foreach(cell, check_rows("SELECT source::oid FROM pglsn_kafka.routes ORDER BY 1", NULL, NULL))
	{
		const Description *table = sources_recorded(atooid(((char **) lfirst(cell))[0]));
		Bytes subject;

		if (!table || !table->route || !table->route->format)
			continue;
		user = description_name(table);
		if ((subject = bytes_of(subject_of(table->route))).data && encoding_to_utf8(&subject))
		{
			pack_bytes(subjects, subject);
			pack_bytes(subjects, bytes_of(table->route->format));
		}
	}
	foreach(cell, captures_list())
	{
		const Description *table = sources_recorded(lfirst_oid(cell));

		if (table && table->capture && table->capture->options.format == FORMAT_AVRO)
			user = description_name(table);
	}
	return user;
}

static void
judge(Check *check, const SenderLink *link, const Message *reply)
{
	check_ok(check, "the schema registry answers, and accepts the login");
}

void
check_registry(Check *check)
{
	StringInfoData subjects;
	const char *user;

	encoding_init();
	initStringInfo(&subjects);
	user = list_subjects(&subjects);
	setting_problem_raise("schema_registry", registry_url_check(check->settings->schema_registry));
	if (check->settings->schema_registry[0])
		check_ask_sender(check, check->settings, MODE_PROBE_REGISTRY, packed_bytes(&subjects),
						 judge);
	else if (user)
		check_error(
			check,
			"ALTER SYSTEM SET pglsn_kafka.schema_registry = 'http://localhost:8081';" THEN_RELOAD,
			"the format of %s needs a schema registry, and pglsn_kafka.schema_registry is not set",
			user);
	else
		check_ok(check, "no schema registry is used");
}
