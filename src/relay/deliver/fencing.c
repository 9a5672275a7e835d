#include "postgres.h"

#include "relay/deliver/fencing.h"
#include "relay/deliver/kafka_position.h"
#include "server/timelines.h"
#include "server/sql.h"
#include "worker/worker.h"
#include "server/problem.h"

/* Several times as long as a sender goes on asking for the id. */
#define HANDOVER_US SECONDS(60)

static void
send_position(const Claim *claim, SenderLink *link, MessageType type, XLogRecPtr commit_lsn)
{
	const TimeLineHistoryEntry *timeline = upstream_timeline(claim->upstream);
	bool is_queued = (commit_lsn & EVENT_ID_QUEUED) != 0;
	XLogRecPtr reached = is_queued ? claim->commit_lsn : commit_lsn;
	KafkaPosition position = {.system_identifier = claim->upstream->system_identifier,
							  .timeline = timeline->tli,
							  .timeline_start = timeline->begin,
							  .claim = claim->number,
							  .commit_lsn = reached,

							  .queued = is_queued ? commit_lsn & ~EVENT_ID_QUEUED : claim->queued};
	char text[KAFKA_POSITION_SIZE];
	CommitFingerprint taken = {0};

	UPSTREAM_DO(claim->upstream, take_fingerprint, reached, &taken);
	position.fingerprint = taken.fingerprint;
	position.witness_lsn = taken.lsn;
	*(claim->file->remote ? &position.host_stored_lsn : &position.stored_lsn) = claim->stored_lsn;
	strlcpy(claim->file->remote ? position.slot : position.local_slot, claim->file->slot,
			NAMEDATALEN);
	kafka_position_format(&position, text);
	sender_link_send(link, &(Message){type, .position = bytes_of(text)});
}

void
fencing_offer(Claim *claim, SenderLink *link, XLogRecPtr commit_lsn, XLogRecPtr stored_lsn)
{
	claim->stored_lsn = Max(claim->stored_lsn, stored_lsn);
	claim->offered_lsn = commit_lsn;

	/* So a host that is restored to before those dead letters knows that it lacks them. */
	if (claim->file->remote && claim->file->stored_lsn < claim->stored_lsn)
	{
		claim->file->stored_lsn = claim->stored_lsn;
		position_file_write(claim->file);
	}
	send_position(claim, link, MESSAGE_WRITE_POSITION, commit_lsn);
}

void
fencing_note_commit(Claim *claim)
{
	Assert(claim->offered_lsn > claim->commit_lsn);
	if (claim->offered_lsn & EVENT_ID_QUEUED)
		claim->queued = claim->offered_lsn & ~EVENT_ID_QUEUED;
	else
		claim->commit_lsn = claim->offered_lsn;
	claim->offered_lsn = InvalidXLogRecPtr;
	claim->committed_at = clock_now();
}

bool
fencing_may_be_by_predecessor(const Claim *claim)
{
	return claim->committed_at - worker_control()->restart_state.took_over_at < HANDOVER_US;
}

static const char *
describe(Standing standing, const KafkaPosition *position, const OwnHistory *own)
{
	switch (standing)
	{
		case STANDING_UNKNOWN_FORMAT:
			return "it is in a format that this version does not know";
		case STANDING_OTHER_CLUSTER:
			return psprintf("it was written by another cluster, with system identifier %llu",
							(unsigned long long) position->system_identifier);
		case STANDING_OTHER_SLOT:
			if (!position->slot[0] && !own->file->remote)
				return "it was written before pglsn_kafka.slot was changed";
			return position->slot[0]
					   ? psprintf("it was written by the relay of slot \"%s\"", position->slot)
					   : "it was written by a relay inside the remote server";
		case STANDING_OTHER_TIMELINE:
			return psprintf(
				"this relay is fenced by a server on timeline %u, which was promoted or "
				"restored from this one",
				position->timeline);
		case STANDING_LOST_COMMITS:
			return psprintf(
				"Kafka has events up to %X/%X of timeline %u, which this server left at "
				"%X/%X, so a failover or a restore lost commits",
				LSN_FORMAT_ARGS(position->commit_lsn), position->timeline,
				LSN_FORMAT_ARGS(own->timeline->end));
		case STANDING_OTHER_WAL:
			return psprintf(
				"Kafka has a commit at %X/%X that this server never made, so it was restored "
				"or cloned",
				LSN_FORMAT_ARGS(position->commit_lsn));
		case STANDING_LOST_LETTERS:
			return "dead letters that it counts on may have been lost in the failover or restore";
		case STANDING_OTHER_CLAIM:
		case STANDING_OURS:
			break;
	}
	return "this relay is fenced by another with the same transactional_id, such as a clone's";
}

static KafkaPosition
read_position(SenderLink *link, MessageType request, const Start *start, XLogRecPtr *reached)
{
	Upstream *upstream = start->upstream;
	OwnHistory own = {.system_identifier = upstream->system_identifier, .file = &start->file};
	KafkaPosition position;
	Standing standing;
	Message reply;

	sender_link_send(link, &(Message){.type = request});
	sender_link_await(link, MESSAGE_POSITION, &reply, worker_idle);
	if (!reply.position.data)
		return (KafkaPosition){0};
	position = kafka_position_parse(pnstrdup(reply.position.data, reply.position.length));
	if (upstream->is_one_wal && timelines_find(upstream->timelines, position.timeline) &&
		(position.claim == start->file.claims[0] || position.claim == start->file.claims[1]))
	{
		/* A standby that is promoted under the stream is named by its old timeline for a moment. */
		position.timeline = upstream_timeline(upstream)->tli;
		position.timeline_start = upstream_timeline(upstream)->begin;
	}
	own.timeline = timelines_find(upstream->timelines, position.timeline);
	if (position.system_identifier == own.system_identifier && own.timeline &&
		position.commit_lsn >= start->file.delivered)
		own.fingerprint =
			UPSTREAM_ASK(upstream, find_fingerprint, position.commit_lsn,
						 (CommitFingerprint){position.witness_lsn, position.fingerprint});
	standing = kafka_position_judge(&position, &own, reached);
	if (standing != STANDING_OURS && !start->installation.take_over)
		PROBLEM_RAISE(POSITION_OF_OTHER_HISTORY, link->configuration.transactional_id.data,
					  describe(standing, &position, &own));
	return position;
}

void
fencing_take(Claim *claim, SenderLink *link, Start *start)
{
	PositionFile *file = &start->file;
	XLogRecPtr reached = InvalidXLogRecPtr;
	KafkaPosition position;
	Message reply;

	/* Look before taking the id, or a deposed server would fence its successor at each start. */
	read_position(link, MESSAGE_READ_POSITION, start, &reached);
	position = read_position(link, MESSAGE_TAKE_ID, start, &reached);

	*claim = (Claim){.upstream = start->upstream,
					 .file = file,
					 .queued = position.queued,
					 .commit_lsn = reached,
					 .stored_lsn = file->remote ? file->stored_lsn
								   : reached	? position.stored_lsn
												: InvalidXLogRecPtr};
	if (!pg_strong_random(&claim->number, sizeof(claim->number)))
		elog(ERROR, "could not generate random values");

	/* If the new claim fails, the next relay must not take another slot's position for its own. */
	file->claims[1] =
		kafka_position_is_of_other_slot(&position, file) ? CLAIM_OF_FORMER_SLOT : position.claim;
	file->claims[0] = claim->number;
	if (reached >= file->delivered)
	{
		file->delivered = reached + 1;
		UPSTREAM_DO(start->upstream, note_jump, file->delivered,
					reached == position.commit_lsn
						? (CommitFingerprint){position.witness_lsn, position.fingerprint}
						: (CommitFingerprint){0});
		file->witness = start->upstream->last_commit;
	}
	position_file_write(file);
	if (position.version && position.timeline < upstream_timeline(start->upstream)->tli)
	{
		worker_lock_control()->restart_state.took_over_at = clock_now();
		shared_unlock();
	}
	claim->committed_at = clock_now();
	send_position(claim, link, MESSAGE_CLAIM, reached);
	sender_link_await(link, MESSAGE_COMMITTED, &reply, worker_idle);
	if (file->claims[1] == CLAIM_OF_FORMER_SLOT)
	{
		file->claims[1] = position.claim;
		position_file_write(file);
	}
	if (start->installation.take_over)
	{
		start->installation.take_over = false;
		sql_begin();
		installation_write(&start->installation);
		sql_commit();
	}
}

bool
fencing_can_wait(Claim *claim, SenderLink *link, Start *start)
{
	XLogRecPtr reached = InvalidXLogRecPtr;
	KafkaPosition position;

	if (start->installation.take_over || !start->file.claims[0])
		return false;
	position = read_position(link, MESSAGE_READ_POSITION, start, &reached);
	*claim = (Claim){.upstream = start->upstream,
					 .file = &start->file,
					 .queued = position.queued,
					 .commit_lsn = reached};
	return position.claim == start->file.claims[0] && reached < start->file.delivered;
}

/* A crashed relay's last commit may have completed since the look. Its events must not repeat. */
void
fencing_take_late(Claim *claim, SenderLink *link, Start *start)
{
	XLogRecPtr delivered = start->file.delivered;
	uint64 queued = claim->queued;

	fencing_take(claim, link, start);
	if (start->file.delivered != delivered || claim->queued != queued)
		PROBLEM_RAISE(POSITION_AHEAD);
}
