/*
 * The position's JSON, and its judgement. The judgement has no I/O, so that the unit tests can run
 * it through random failovers, restores and clones.
 */
#include "postgres.h"

#include "common/json_scan.h"
#include "relay/deliver/kafka_position.h"
#include "server/value.h"

KafkaPosition
kafka_position_parse(char *json)
{
	JsonScan scan = json_scan(json, strlen(json));
	KafkaPosition position = {0};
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
		else if (JSON_IS(name, "witness_lsn"))
			position.fingerprint_lsn = value_to_lsn(value);
		else if (JSON_IS(name, "host_stored_lsn"))
			position.host_stored_lsn = value_to_lsn(value);
		else if (JSON_IS(name, "queued"))
			position.queued = json_digits(value, 10);
		else if (JSON_IS(name, "slot") && value.data)
			snprintf(position.slot, NAMEDATALEN, "%.*s", (int) Min(value.length, NAMEDATALEN - 1),
					 value.data);
		else if (JSON_IS(name, "local_slot") && value.data)
			snprintf(position.local_slot, NAMEDATALEN, "%.*s",
					 (int) Min(value.length, NAMEDATALEN - 1), value.data);
	}
	return json_finished(&scan) ? position : (KafkaPosition){0};
}

void
kafka_position_format(const KafkaPosition *position, char *text)
{
	int used = 0;

	used += snprintf(text + used, KAFKA_POSITION_SIZE - used,
					 "{\"version\":%d,\"system_identifier\":\"%llu\",\"timeline\":%u,"
					 "\"timeline_start\":\"%X/%X\",\"claim\":\"%llu\",\"commit_lsn\":\"%X/%X\","
					 "\"fingerprint\":%u,\"stored_lsn\":\"%X/%X\"",
					 KAFKA_POSITION_VERSION, (unsigned long long) position->system_identifier,
					 position->timeline, LSN_FORMAT_ARGS(position->timeline_start),
					 (unsigned long long) position->claim, LSN_FORMAT_ARGS(position->commit_lsn),
					 position->fingerprint, LSN_FORMAT_ARGS(position->stored_lsn));
	if (position->fingerprint_lsn)
		used += snprintf(text + used, KAFKA_POSITION_SIZE - used, ",\"witness_lsn\":\"%X/%X\"",
						 LSN_FORMAT_ARGS(position->fingerprint_lsn));
	if (position->host_stored_lsn)
		used += snprintf(text + used, KAFKA_POSITION_SIZE - used, ",\"host_stored_lsn\":\"%X/%X\"",
						 LSN_FORMAT_ARGS(position->host_stored_lsn));
	if (position->queued)
		used += snprintf(text + used, KAFKA_POSITION_SIZE - used, ",\"queued\":\"%llu\"",
						 (unsigned long long) position->queued);
	if (position->slot[0])
		used +=
			snprintf(text + used, KAFKA_POSITION_SIZE - used, ",\"slot\":\"%s\"", position->slot);
	else if (position->local_slot[0])
		used += snprintf(text + used, KAFKA_POSITION_SIZE - used, ",\"local_slot\":\"%s\"",
						 position->local_slot);
	snprintf(text + used, KAFKA_POSITION_SIZE - used, "}");
}

static bool
has_own_claim(const KafkaPosition *position, const PositionFile *file)
{
	return position->claim == file->claims[0] || position->claim == file->claims[1];
}

bool
kafka_position_is_of_other_slot(const KafkaPosition *position, const PositionFile *file)
{
	if (!position->version || has_own_claim(position, file))
		return false;
	if (file->remote)
		return strcmp(position->slot, file->slot) != 0;
	if (position->slot[0] || file->claims[1] == CLAIM_OF_FORMER_SLOT)
		return true;

	/*
	 * After a promotion, or the loss of the position file, CLAIM_OF_FORMER_SLOT is gone, and only
	 * the slot's name in Kafka can tell.
	 *
	 * A relay that has turned to a copy of its slot leaves the former name in Kafka until its next
	 * event. That position lies behind the relay's own, so it skips nothing and need not block.
	 */
	return (position->timeline < file->timeline || !file->claims[0]) &&
		   position->commit_lsn >= file->delivered && position->local_slot[0] &&
		   strcmp(position->local_slot, file->slot) != 0;
}

Standing
kafka_position_judge(const KafkaPosition *position, const OwnHistory *own, XLogRecPtr *reached)
{
	const TimeLineHistoryEntry *timeline = own->timeline;
	const PositionFile *file = own->file;
	bool is_own_claim;

	*reached = InvalidXLogRecPtr;
	if (position->version != KAFKA_POSITION_VERSION)
		return STANDING_UNKNOWN_FORMAT;
	if (position->system_identifier != own->system_identifier)
		return STANDING_OTHER_CLUSTER;
	is_own_claim = has_own_claim(position, file);
	if (kafka_position_is_of_other_slot(position, file))
		return STANDING_OTHER_SLOT;
	if (!timeline || timeline->begin != position->timeline_start)
		return STANDING_OTHER_TIMELINE;
	if (timeline->end && position->commit_lsn >= timeline->end)
	{
		if (position->stored_lsn <= timeline->end)
			*reached = timeline->end - 1;
		return STANDING_LOST_COMMITS;
	}
	if (position->commit_lsn >= file->delivered &&
		(!position->fingerprint || own->fingerprint != position->fingerprint))
		return STANDING_OTHER_WAL;
	if ((timeline->end && position->stored_lsn > timeline->end) ||
		(is_own_claim && position->host_stored_lsn > file->stored_lsn))
		return STANDING_LOST_LETTERS;
	*reached = position->commit_lsn;

	/*
	 * On the present timeline, a claim that is not ours is a clone's. The exception is a host that
	 * has just taken up a remote slot and has made no claim yet: it follows whichever host had the
	 * slot before.
	 */
	if (!timeline->end && !is_own_claim && !(file->remote && !file->claims[0]))
		return STANDING_OTHER_CLAIM;
	return STANDING_OURS;
}
