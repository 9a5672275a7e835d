/*
 * Builds the positions that the relay writes, and acts on the judgement of those that it reads. The
 * functions that read or take wait for the sender's answers, so nothing else may be under way on
 * the link.
 */
#include "postgres.h"

#include "relay/deliver/fencing.h"
#include "relay/deliver/kafka_position.h"
#include "server/timelines.h"
#include "server/sql.h"
#include "worker/worker.h"
#include "server/problem.h"

/*
 * For how long after a takeover the old primary may still take the id. It is several times as long
 * as a sender goes on asking for that.
 */
#define HANDOVER_US SECONDS(60)

static void
send_position(const Fencing *fencing, SenderLink *link, MessageType type, XLogRecPtr commit_lsn)
{
	const TimeLineHistoryEntry *timeline = upstream_timeline(fencing->upstream);
	bool is_queued = (commit_lsn & EVENT_ID_QUEUED) != 0;
	XLogRecPtr reached = is_queued ? fencing->commit_lsn : commit_lsn;
	KafkaPosition position = {.system_identifier = fencing->upstream->system_identifier,
							  .timeline = timeline->tli,
							  .timeline_start = timeline->begin,
							  .claim = fencing->claim,
							  .commit_lsn = reached,
							  .queued =
								  is_queued ? commit_lsn & ~EVENT_ID_QUEUED : fencing->queued};
	char text[KAFKA_POSITION_SIZE];
	CommitFingerprint taken = {0};

	Assert(fencing->claim == fencing->file->claims[0]);
	UPSTREAM_DO(fencing->upstream, take_fingerprint, reached, &taken);
	position.fingerprint = taken.fingerprint;
	position.fingerprint_lsn = taken.lsn;
	*(fencing->file->remote ? &position.host_stored_lsn : &position.stored_lsn) =
		fencing->stored_lsn;
	strlcpy(fencing->file->remote ? position.slot : position.local_slot, fencing->file->slot,
			NAMEDATALEN);
	kafka_position_format(&position, text);
	sender_link_send(link, &(Message){type, .position = bytes_of(text)});
}

void
fencing_offer(Fencing *fencing, SenderLink *link, XLogRecPtr commit_lsn, XLogRecPtr stored_lsn)
{
	fencing->stored_lsn = Max(fencing->stored_lsn, stored_lsn);
	fencing->offered_lsn = commit_lsn;

	/*
	 * Note the dead letters in the position file first. If the host is restored to a time before
	 * them, its file is behind Kafka's position, which shows that they are lost.
	 */
	if (fencing->file->remote && fencing->file->stored_lsn < fencing->stored_lsn)
	{
		fencing->file->stored_lsn = fencing->stored_lsn;
		position_file_write(fencing->file);
	}
	send_position(fencing, link, MESSAGE_WRITE_POSITION, commit_lsn);
}

void
fencing_note_commit(Fencing *fencing)
{
	Assert(fencing->offered_lsn > fencing->commit_lsn);
	if (fencing->offered_lsn & EVENT_ID_QUEUED)
		fencing->queued = fencing->offered_lsn & ~EVENT_ID_QUEUED;
	else
		fencing->commit_lsn = fencing->offered_lsn;
	fencing->offered_lsn = InvalidXLogRecPtr;
	fencing->committed_at = clock_now();
}

bool
fencing_may_be_by_predecessor(const Fencing *fencing)
{
	return fencing->committed_at - worker_control()->restart_state.took_over_at < HANDOVER_US;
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
						 (CommitFingerprint){position.fingerprint_lsn, position.fingerprint});
	standing = kafka_position_judge(&position, &own, reached);
	if (standing != STANDING_OURS && !start->installation.take_over)
		PROBLEM_RAISE(POSITION_OF_OTHER_HISTORY, link->configuration.transactional_id.data,
					  describe(standing, &position, &own));
	return position;
}

void
fencing_take(Fencing *fencing, SenderLink *link, Start *start)
{
	PositionFile *file = &start->file;
	XLogRecPtr reached = InvalidXLogRecPtr;
	KafkaPosition position;
	Message reply;

	/* Look before taking the id, or a deposed server would fence its successor at each start. */
	read_position(link, MESSAGE_READ_POSITION, start, &reached);
	position = read_position(link, MESSAGE_TAKE_ID, start, &reached);

	*fencing = (Fencing){.upstream = start->upstream,
						 .file = file,
						 .queued = position.queued,
						 .commit_lsn = reached,
						 .stored_lsn = file->remote ? file->stored_lsn
									   : reached	? position.stored_lsn
													: InvalidXLogRecPtr};
	if (!pg_strong_random(&fencing->claim, sizeof(fencing->claim)))
		PROBLEM_RAISE(NO_RANDOM_VALUES);

	/*
	 * The file keeps the claim that Kafka has now beside the new one, in case the new one is never
	 * committed. But the claim of another slot's position must not pass for ours with the next
	 * relay.
	 */
	file->claims[1] =
		kafka_position_is_of_other_slot(&position, file) ? CLAIM_OF_FORMER_SLOT : position.claim;
	file->claims[0] = fencing->claim;
	if (reached >= file->delivered)
	{
		file->delivered = reached + 1;
		UPSTREAM_DO(start->upstream, note_jump, file->delivered,
					reached == position.commit_lsn
						? (CommitFingerprint){position.fingerprint_lsn, position.fingerprint}
						: (CommitFingerprint){0});
		file->last_commit = start->upstream->last_commit;
	}
	position_file_write(file);
	if (position.version && position.timeline < upstream_timeline(start->upstream)->tli)
	{
		worker_lock_control()->restart_state.took_over_at = clock_now();
		shared_unlock();
	}
	fencing->committed_at = clock_now();
	send_position(fencing, link, MESSAGE_CLAIM, reached);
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
fencing_can_wait(Fencing *fencing, SenderLink *link, Start *start)
{
	XLogRecPtr reached = InvalidXLogRecPtr;
	KafkaPosition position;

	if (start->installation.take_over || !start->file.claims[0])
		return false;
	position = read_position(link, MESSAGE_READ_POSITION, start, &reached);
	*fencing = (Fencing){.upstream = start->upstream,
						 .file = &start->file,
						 .queued = position.queued,
						 .commit_lsn = reached};
	return position.claim == start->file.claims[0] && reached < start->file.delivered;
}

/*
 * The last Kafka transaction of a relay that crashed may have completed since fencing_can_wait()
 * looked. This relay has then read events that Kafka has, so it must start again.
 */
void
fencing_take_late(Fencing *fencing, SenderLink *link, Start *start)
{
	XLogRecPtr delivered = start->file.delivered;
	uint64 queued = fencing->queued;

	fencing_take(fencing, link, start);
	if (start->file.delivered != delivered || fencing->queued != queued)
		PROBLEM_RAISE(POSITION_AHEAD);
}
