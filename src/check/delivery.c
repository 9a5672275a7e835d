/*
 * The parts of check() that look at Kafka and the schema registry, and at what the relay has made
 * of the events: dead letters, retention, and its own state.
 *
 * Only the sender program links librdkafka and libcurl. So the session starts a sender of its own
 * in a probing mode, with the settings that a relay would get, and ends it after one answer.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "storage/ipc.h"

#include "check/check.h"
#include "server/encoding.h"
#include "server/readable.h"
#include "settings/syntax.h"
#include "store/captures.h"
#include "store/sources.h"
#include "table/template.h"
#include "server/packing.h"

#include "catalog/lookup.h"
#include "retention/state.h"
#include "relay/deliver/sender_link.h"

/* Counting stops here, so that check() stays quick. */
#define MANY_DEAD_LETTERS 10000

/*
 * Starts a sender of this session's own. `judge` gets its answer to a probe of `probed`, or its
 * greeting if `probed` is null.
 */
static void
ask_sender(Check *check, const RelaySettings *settings, SenderMode mode, Bytes probed,
		   void (*judge)(Check *, const SenderLink *, const Message *))
{
	MessageType type = probed.data ? MESSAGE_PROBED : MESSAGE_HELLO;
	SenderLink *link = palloc(sizeof(SenderLink));
	Message reply;

	encoding_init();
	sender_link_init(link, settings, mode);
	link->configuration.probed_topics = probed;
	PG_ENSURE_ERROR_CLEANUP(sender_link_close_callback, PointerGetDatum(link));
	sender_link_open(link, -1);
	sender_link_await(link, type, &reply, sender_link_allow_cancel);
	judge(check, link, &reply);
	PG_END_ENSURE_ERROR_CLEANUP(sender_link_close_callback, PointerGetDatum(link));
	sender_link_close(link, 0);
}

static void
judge_hello(Check *check, const SenderLink *link, const Message *hello)
{
	if (strcmp(link->release, EXTENSION_VERSION) == 0)
		check_ok(check, "the sender is version %s, with librdkafka %s", link->release,
				 link->library);
	else
		check_warning(check, SENDER_VERSION_HINT,
					  "the sender is version %s, and the loaded library is " EXTENSION_VERSION,
					  link->release);
}

void
check_sender(Check *check)
{
	RelaySettings settings = *check->settings;

	/* A greeting needs none of these settings, and a fault in one has its own row. */
	settings.kafka_options = settings.kafka_options_file = settings.new_topics =
		settings.schema_registry = "";
	ask_sender(check, &settings, MODE_PROBE, NULL_BYTES, judge_hello);
}

static char *
count_of(int count, const char *noun)
{
	return count == BROKERS_DEFAULT ? psprintf("the brokers' default number of %ss", noun)
									: psprintf("%d %s%s", count, noun, count == 1 ? "" : "s");
}

/*
 * The sender has asked Kafka to validate the creation of a trial topic. An ACL or a policy may
 * refuse that name and still allow the user's topics, so only invalid settings are an error.
 */
static void
judge_new_topics(Check *check, const SenderLink *link, const Probed *probed)
{
	const NewTopics *asked = &link->configuration.new_topics;
	const char *words = sender_link_text(link, probed->trial_words);
	const char *plan = psprintf("new_topics creates topics with %s and %s, up to %u a day",
								count_of(asked->partitions, "partition"),
								count_of(asked->replicas, "replica"), asked->most_per_day);

	if (probed->trial == CREATE_INVALID)
		check_error(check, "Correct pglsn_kafka.new_topics.", "Kafka refuses new_topics: %s",
					words);
	else if (asked->replicas > (int64) probed->brokers)
		check_error(check, "Correct pglsn_kafka.new_topics, or start more brokers.",
					"the replication.factor in new_topics is %d, which is more than there are "
					"brokers",
					asked->replicas);
	else if (probed->trial == CREATE_DONE)
		check_ok(check, "%s, and Kafka accepts that", plan);
	else if (probed->trial == CREATE_DENIED || probed->trial == CREATE_EXISTS)
		check_ok(check,
				 "%s. The relay needs Create on each. Kafka would not try the settings on a topic "
				 "\"" PROTOCOL_TRIAL_TOPIC "\": %s",
				 plan, words);
	else
		check_warning(
			check,
			probed->trial == CREATE_REFUSED
				? "Correct pglsn_kafka.new_topics, unless only the name is refused."
				: "Check the controllers, and try again.",
			"Kafka did not accept new_topics for a topic \"" PROTOCOL_TRIAL_TOPIC "\": %s", words);
}

static void
judge_probe(Check *check, const SenderLink *link, const Message *reply)
{
	const Probed *probed = &reply->probed;

	if (probed->policies.length > 0)
		check->policies = (Bytes){
			memcpy(palloc(probed->policies.length), probed->policies.data, probed->policies.length),
			probed->policies.length};
	if (probed->brokers > 0)
		check_ok(check, "connected to a Kafka cluster of %u broker%s", probed->brokers,
				 probed->brokers == 1 ? "" : "s");
	else
		check_error(check, sender_link_text(link, probed->hint), "%s",
					sender_link_text(link, probed->problem));
	if (probed->brokers > 0 && link->configuration.new_topics.enabled)
		judge_new_topics(check, link, probed);
}

void
check_brokers(Check *check)
{
	const char *brokers = check->settings->brokers;

	setting_problem_raise("brokers", syntax_brokers(brokers));
	if (*syntax_skip_space(brokers) == '\0')
	{
		check_error(check, "ALTER SYSTEM SET pglsn_kafka.brokers = 'localhost:9092';" THEN_RELOAD,
					"pglsn_kafka.brokers is not set");
		return;
	}
	ask_sender(check, check->settings, MODE_PROBE, check_captured_topics(check), judge_probe);
}

void
check_copies(Check *check)
{
	const RelayStatus *relay = check->relay;

	if (relay && relay->serial_problem[0])
		check_warning(
			check,
			psprintf("Allow Read and Write on topic \"%s\". Allow Create too, or create it with "
					 "one partition and cleanup.policy=compact. The relay tries again each minute.",
					 check->settings->position_topic),
			"the relay cannot tell whether this server runs on a copy of another's disk: %s",
			readable_utf8(relay->serial_problem));
	else
		check_ok(check, "the relay has found nothing that keeps it from telling a copy of this "
						"server from the original");
}

void
check_dead_letters(Check *check)
{
	int count = atoi(check_value(
		"SELECT count(*) FROM (SELECT FROM pglsn_kafka.dead_letters LIMIT $1::int) AS waiting",
		CppAsString2(MANY_DEAD_LETTERS)));

	if (count == 0)
		check_ok(check, "no dead letters are waiting");
	else
		check_warning(check,
					  "SELECT event_id, topic, error FROM pglsn_kafka.dead_letters; -- mend the "
					  "cause, then SELECT pglsn_kafka.retry_dead_letters();",
					  "%s%d dead letter%s waiting", count == MANY_DEAD_LETTERS ? "at least " : "",
					  count, count == 1 ? " is" : "s are");
}

void
check_relay(Check *check)
{
	const RelayStatus *relay = check->relay;
	const char *other_rows = "Mend the errors in the other rows, or do as the detail says.";
	const char *detail;
	int holder;

	if (!relay)
	{
		check_error(check, "Mend the errors in the other rows.", "this database has no relay");
		return;
	}
	if ((holder = shared_own_control().stopped_by) != 0)
	{
		check_warning(check, "End that transaction.",
					  "the relay is stopped until the transaction of process %d ends", holder);
		return;
	}
	detail = psprintf("the relay is %s", shared_state_name(relay->state));
	if (relay->state != RELAY_STREAMING && check->settings->enabled && relay->last_error[0])
		detail = psprintf("%s: %s", detail, readable_utf8(relay->last_error));

	if (relay->state == RELAY_STREAMING || (relay->state == RELAY_WAITING && RecoveryInProgress()))
		check_ok(check, "%s", detail);
	else if (relay->state == RELAY_BLOCKED)
		check_error(check, other_rows, "%s", detail);
	else if (relay->state == RELAY_PAUSED && !check->settings->enabled)
		check_warning(check,
					  "ALTER SYSTEM RESET pglsn_kafka.enabled;" THEN_RELOAD
					  " -- or ALTER DATABASE and restart(), if it was set there",
					  "%s", detail);
	else
		check_warning(check, other_rows, "%s", detail);
}

/* The subject of a route's schema, or NULL if that depends on the row. */
static const char *
subject_of(const Route *route)
{
	const TemplatePart *first = linitial(route->topic);

	if (route->subject || list_length(route->topic) > 1 || first->is_column)
		return route->subject;
	return psprintf("%s-value", first->text);
}

/* Packs the subject and format of each route. Returns a table that needs a registry, or NULL. */
static const char *
list_subjects(StringInfo subjects)
{
	const char *user = NULL;

	foreach_row(row, sql("SELECT source::oid FROM pglsn_kafka.routes ORDER BY 1"))
	{
		const Description *table = sources_recorded(atooid(row[0]));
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
	foreach_oid(oid, captures_list())
	{
		const Description *table = sources_recorded(oid);

		if (table && table->capture && table->capture->options.format == FORMAT_AVRO)
			user = description_name(table);
	}
	return user;
}

static void
judge_registry(Check *check, const SenderLink *link, const Message *reply)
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
	setting_problem_raise("schema_registry", syntax_registry(check->settings->schema_registry));
	if (check->settings->schema_registry[0])
		ask_sender(check, check->settings, MODE_PROBE_REGISTRY, packed_bytes(&subjects),
				   judge_registry);
	else if (user)
		check_error(
			check,
			"ALTER SYSTEM SET pglsn_kafka.schema_registry = 'http://localhost:8081';" THEN_RELOAD,
			"the format of %s needs a schema registry, and pglsn_kafka.schema_registry is not set",
			user);
	else
		check_ok(check, "no schema registry is used");
}

void
check_retention(Check *check)
{
	List *reports = retention_state_collect();

	if (!reports)
		check_ok(check, "no table has retention");
	foreach_ptr(const RetentionReport, report, reports)
	{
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
