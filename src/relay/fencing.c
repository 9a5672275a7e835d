#include "postgres.h"

#include "access/xlog.h"
#include "utils/timestamp.h"

#include "server/sql.h"
#include "sender/positions.h"
#include "relay/fencing.h"
#include "sender/dispatcher.h"
#include "server/history.h"
#include "relay/catalog_writer.h"
#include "relay/worker.h"
#include "settings/settings.h"
#include "common/json_scan.h"
#include "server/value.h"

#define POSITION_VERSION 1
#define SLICE_MS 100
#define PATIENCE_MS 15000

typedef struct Position
{
	uint64 version;
	uint64 system_identifier;
	TimeLineID timeline;
	XLogRecPtr timeline_start;
	uint64 claim;
	XLogRecPtr commit_lsn;
	uint32 fingerprint;
	XLogRecPtr stored_lsn;
} Position;

static const char *transactional_id;
static ProducerTopic *topic;
static uint64 own_claim;
static XLogRecPtr stored_lsn;
static Parcel parcel;
static char value_text[512];

static Position
parse(char *json)
{
	JsonScan scan = json_scan(json, strlen(json));
	Position position = {0};
	Bytes name;

	json_open(&scan, '{');
	while (json_next_member(&scan, &name))
	{
		Bytes value = json_value(&scan);

		if (JSON_IS(name, "version"))
			position.version = json_digits(value, 10);
		else if (JSON_IS(name, "system_identifier"))
			position.system_identifier = json_digits(value, 10);
		else if (JSON_IS(name, "timeline"))
			position.timeline = (TimeLineID) json_digits(value, 10);
		else if (JSON_IS(name, "timeline_start"))
			position.timeline_start = value_to_lsn(value);
		else if (JSON_IS(name, "claim"))
			position.claim = json_digits(value, 10);
		else if (JSON_IS(name, "commit_lsn"))
			position.commit_lsn = value_to_lsn(value);
		else if (JSON_IS(name, "fingerprint"))
			position.fingerprint = (uint32) json_digits(value, 10);
		else if (JSON_IS(name, "stored_lsn"))
			position.stored_lsn = value_to_lsn(value);
	}
	return json_finished(&scan) ? position : (Position){0};
}

static bool
send_record(const char *key, const char *value)
{
	parcel = (Parcel){.record = {.key = bytes_of(key), .value = bytes_of(value), .partition = 0}};
	return dispatcher_send_own(topic, &parcel);
}

bool
fencing_send_position(XLogRecPtr commit_lsn)
{
	stored_lsn = Max(stored_lsn, catalog_writer_last_safe_write());
	snprintf(value_text, sizeof(value_text),
			 "{\"version\":%d,\"system_identifier\":\"" UINT64_FORMAT "\",\"timeline\":%u,"
			 "\"timeline_start\":\"%X/%X\",\"claim\":\"" UINT64_FORMAT
			 "\",\"commit_lsn\":\"%X/%X\","
			 "\"fingerprint\":%u,\"stored_lsn\":\"%X/%X\"}",
			 POSITION_VERSION, GetSystemIdentifier(), compat_timeline(),
			 LSN_FORMAT_ARGS(history_timeline(compat_timeline())->begin), own_claim,
			 LSN_FORMAT_ARGS(commit_lsn), commit_lsn ? history_fingerprint(commit_lsn) : 0,
			 LSN_FORMAT_ARGS(stored_lsn));
	return send_record(transactional_id, value_text);
}

/*
 * Returns why the position is not this server's, or NULL. Either way *reached is the last commit
 * of this history that Kafka provably has, or invalid.
 */
static const char *
judge(const Position *position, const PositionFile *file, XLogRecPtr *reached)
{
	const TimeLineHistoryEntry *timeline = history_timeline(position->timeline);

	*reached = InvalidXLogRecPtr;
	if (position->version != POSITION_VERSION)
		return "it is in a format that this version does not know";
	if (position->system_identifier != GetSystemIdentifier())
		return psprintf("it was written by another cluster, with system identifier " UINT64_FORMAT,
						position->system_identifier);
	if (!timeline || timeline->begin != position->timeline_start)
		return psprintf("this relay is fenced by a server on timeline %u, which was promoted or "
						"restored from this one",
						position->timeline);
	if (timeline->end && position->commit_lsn >= timeline->end)
	{
		if (position->stored_lsn <= timeline->end)
			*reached = timeline->end - 1;
		return psprintf("Kafka has events up to %X/%X of timeline %u, which this server left at "
						"%X/%X, so a failover or a restore lost commits",
						LSN_FORMAT_ARGS(position->commit_lsn), position->timeline,
						LSN_FORMAT_ARGS(timeline->end));
	}
	if (position->commit_lsn >= file->delivered &&
		(!position->fingerprint ||
		 history_fingerprint(position->commit_lsn) != position->fingerprint))
		return psprintf(
			"Kafka has a commit at %X/%X that this server never made, so it was restored "
			"or cloned",
			LSN_FORMAT_ARGS(position->commit_lsn));
	if (!timeline->end || position->stored_lsn <= timeline->end)
		*reached = position->commit_lsn;
	else
		return "dead letters that it counts on may have been lost in the failover";
	if (!timeline->end && position->claim != file->claims[0] && position->claim != file->claims[1])
		return "this relay is fenced by another with the same transactional_id, such as a clone's";
	return NULL;
}

static Position
read_position(Positions *positions, const Start *start, int64 through, XLogRecPtr *reached)
{
	char *json = positions_read(positions, transactional_id, through);
	Position position = json ? parse(json) : (Position){0};
	const char *problem = json ? judge(&position, &start->file, reached) : NULL;

	if (problem && !start->installation.take_over)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("the position in Kafka for transactional id \"%s\" is from another history: %s",
				   transactional_id, problem),
			errhint("If this server is the one to publish, stop the other and call "
					"pglsn_kafka.reset_slot(). If both are, give this one its own "
					"pglsn_kafka.transactional_id."));
	return position;
}

static void
complete(Step (*step)(Producer *, int), const char *action)
{
	Producer *producer = dispatcher_producer();
	TimestampTz since = GetCurrentTimestamp();
	Step result;

	while ((result = step(producer, SLICE_MS)) == STEP_AGAIN &&
		   !TimestampDifferenceExceeds(since, GetCurrentTimestamp(), PATIENCE_MS))
	{
		worker_idle();
		producer_poll(producer);
	}
	if (result != STEP_DONE)
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("could not %s in Kafka: %s", action, producer_step_error(producer)),
				result == STEP_AGAIN || result == STEP_TIMED_OUT
					? 0
					: errhint("%s",
							  positions_acl_hint(settings_relay.position_topic, transactional_id)));
}

static Step
begin(Producer *producer, int slice_ms)
{
	return producer_begin(producer);
}

static void
commit_record(bool sent)
{
	if (!sent)
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("could not write to position topic \"%s\": %s",
					   settings_relay.position_topic, parcel.reason),
				errhint("%s", positions_acl_hint(settings_relay.position_topic, transactional_id)));
	complete(producer_commit, "commit to the position topic");
}

void
fencing_take(Start *start, const ProducerConfig *config)
{
	Positions *positions = positions_open(config, settings_relay.position_topic, worker_idle);
	PositionFile *file = &start->file;
	XLogRecPtr reached = InvalidXLogRecPtr;
	Position position;

	/* Look before taking the id, or a deposed server would fence its successor at each start. */
	transactional_id = config->transactional_id;
	read_position(positions, start, -1, &reached);
	topic = producer_topic(dispatcher_producer(), settings_relay.position_topic);
	complete(producer_init_transactions, "take the transactional id");

	/* That settled the last relay's transaction. A record after it shows how far to read. */
	complete(begin, "begin a transaction");
	commit_record(send_record(psprintf("%s.barrier", transactional_id), NULL));
	position = read_position(positions, start, parcel.offset, &reached);
	positions_close(positions);

	if (!pg_strong_random(&own_claim, sizeof(own_claim)))
		elog(ERROR, "could not generate random values");
	stored_lsn = reached ? position.stored_lsn : InvalidXLogRecPtr;
	file->claims[0] = own_claim;
	file->claims[1] = position.claim;
	file->delivered = Max(file->delivered, reached + 1);
	position_file_write(file);
	complete(begin, "begin a transaction");
	commit_record(fencing_send_position(reached));
	if (start->installation.take_over)
	{
		start->installation.take_over = false;
		sql_begin();
		installation_write(&start->installation);
		sql_commit();
	}
}
