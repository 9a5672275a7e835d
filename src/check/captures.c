/*
 * The parts of check() that look at captured tables, their topics and their snapshots.
 */
#include "postgres.h"

#include "ddl/capture_risks.h"
#include "store/captures.h"
#include "store/sources.h"
#include "check/capture_report.h"
#include "check/check.h"
#include "common/protocol.h"
#include "server/packing.h"

static List *
captured_tables(void)
{
	List *tables = NIL;

	foreach_oid(oid, captures_list())
	{
		Description *table = sources_describe(oid);

		if (!table || !table->capture)
			continue;
		description_take_past(table, sources_recorded(table->table.oid));
		tables = lappend(tables, table);
	}
	return tables;
}

static char *
topic_of(const Check *check, const Description *table)
{
	return capture_topic(table->capture, captures_topic_prefix(check->settings->topic_prefix),
						 &table->table);
}

static void
check_table(Check *check, const Description *table)
{
	const Description *recorded = sources_recorded(table->table.oid);
	const char *name = description_name(table);
	List *risks = capture_risks_of(table);

	if (recorded && recorded->capture && recorded->capture->key && !table->capture->key)
	{
		check_error(check,
					psprintf("ALTER TABLE %s ADD PRIMARY KEY (...); -- then snapshot() it", name),
					"captured table %s has lost its key", name);
		return;
	}
	if (!check_risks(check, risks))
		check_ok(check, "%s is captured to topic %s", name, topic_of(check, table));
}

static void
check_states(Check *check)
{
	foreach_ptr(const CaptureReport, report, capture_report_collect())
	{
		const CaptureState *state = report->state;

		if (state->phase == CAPTURE_STALE)
			check_warning(check, report->fix, "captured table %s is stale: %s", state->name,
						  report->difference);
		if (report->obstacle)
			check_warning(check, "Mend that, or give it up with pglsn_kafka.cancel_snapshot().",
						  "a snapshot of %s cannot go on: %s", state->name, report->obstacle);
	}
}

void
check_captures(Check *check)
{
	List *tables = captured_tables();

	foreach_ptr(const Description, table, tables)
		check_table(check, table);
	if (tables)
		check_states(check);
	else
		check_ok(check, "no table is captured");
}

Bytes
check_captured_topics(const Check *check)
{
	StringInfoData topics;

	initStringInfo(&topics);
	foreach_ptr(const Description, table, captured_tables())
	{
		pack_bytes(&topics, bytes_of(topic_of(check, table)));
		pack_bytes(&topics, bytes_of(""));
	}
	return packed_bytes(&topics);
}

static const char *
policy_command(const char *topic, const char *policy)
{
	return psprintf(
		"kafka-configs.sh --bootstrap-server ... --alter --entity-type topics --entity-name %s --add-config cleanup.policy=%s",
		topic, policy);
}

static void
judge_policy(Check *check, const Description *table, CleanupPolicy policy)
{
	const char *topic = topic_of(check, table);
	const char *subject = psprintf("topic %s of captured table %s", topic, description_name(table));

	if (policy == POLICY_UNKNOWN)
		check_warning(check, "Grant DescribeConfigs on it, or see for yourself.",
					  "Kafka does not say whether %s is compacted", subject);
	else if (policy == POLICY_NO_TOPIC && !check->settings->new_topics[0])
		check_warning(check,
					  "Create it with cleanup.policy=compact, or set pglsn_kafka.new_topics.",
					  "%s does not exist, and one that a broker creates is not compacted", subject);
	else if (policy == POLICY_NO_TOPIC)
		check_ok(check, "%s is created with its first record", subject);
	else if (!capture_can_be_compacted(table->capture) && policy != POLICY_DELETE)
		check_error(check, policy_command(topic, "delete"), "%s is compacted, so it refuses %s",
					subject,
					table->capture->key ? "the record of a TRUNCATE, which has no key"
										: "its records, which have no key");
	else if (capture_can_be_compacted(table->capture) && policy != POLICY_COMPACT)
		check_warning(check, policy_command(topic, "compact"),
					  "%s is %s, so in time it loses the rows that do not change", subject,
					  policy == POLICY_BOTH ? "not only compacted" : "not compacted");
	else
		check_ok(check, "%s is %s", subject,
				 policy == POLICY_COMPACT ? "compacted" : "not compacted, and cannot be");
}

void
check_capture_topics(Check *check)
{
	List *tables = captured_tables();

	for (int i = 0; i < list_length(tables) && (size_t) i < check->policies.length; i++)
		judge_policy(check, list_nth(tables, i), (CleanupPolicy) check->policies.data[i]);
	if (list_length(tables) > PROTOCOL_MOST_PROBED_TOPICS && check->policies.length > 0)
		check_ok(check, "only the topics of the first %d captured tables are looked at",
				 PROTOCOL_MOST_PROBED_TOPICS);
	if (!tables || check->policies.length == 0)
		check_ok(check, tables ? "without a broker, the topics of captured tables are not looked at"
							   : "no table is captured");
}
