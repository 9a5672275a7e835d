/*
 * The first half is for the directory, which is judged once at the start. The second half keeps the
 * serial in Kafka, through the sender, for as long as the relay runs.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "replication/walreceiver.h"

#include "common/json_scan.h"
#include "relay/start/copy_guard.h"
#include "worker/report.h"
#include "worker/worker.h"
#include "server/encoding.h"
#include "server/problem.h"

#define SERIAL_VERSION 1

/* Between two rounds */
#define URGENT_REST_US MILLISECONDS(100)
#define BUSY_REST_US SECONDS(1)
#define IDLE_REST_US SECONDS(5)
#define REFUSED_REST_US SECONDS(60) /* a broker logs each refusal */

static bool
find_own_slot(const PositionFile *file, SlotInfo *slot)
{
	return !file->remote && slot_inspect(file->slot, slot) && slot->database == MyDatabaseId;
}

CopyVerdict
copy_guard_judge(const PositionFile *file, uint64 installation)
{
	SlotInfo slot;

	return copy_decision_make(&(CopyFacts){.file = file,
										   .slot = find_own_slot(file, &slot) ? &slot : NULL,
										   .installation = installation,
										   .timeline = compat_timeline(),
										   .directory = position_file_directory()});
}

/* The reset_slot() that accepts a copy accepts any gap too, so the error must warn of both. */
static const char *
gap_remark(const PositionFile *file)
{
	SlotInfo slot;

	if (file->remote)
		return " There may be a gap too, if the remote slot was moved or dropped since the copy was "
			   "made: this host lacks the dead letters that the other has stored since.";
	if (find_own_slot(file, &slot) && !slot.invalidated && slot.confirmed_lsn <= file->delivered)
		return "";
	return " There may be a gap too, since its slot is missing or has lost its place: the rows in "
		   "that need pglsn_kafka.backfill().";
}

void
copy_guard_raise(CopyVerdict verdict, const PositionFile *file)
{
	Assert(copy_decision_holds(verdict));
	problem_raise(
		problem_detail(verdict == COPY_OF_FILES ? PROBLEM(COPIED_DIRECTORY) : PROBLEM(COPIED_DISK),
					   "It would write to the same topics as the other.%s", gap_remark(file)));
}

void
copy_guard_stamp(PositionFile *file, bool is_original)
{
	Identity *identity = &file->identity;

	if (!is_original)
	{
		*identity = (Identity){0};
		if (!pg_strong_random(&identity->lineage, sizeof(identity->lineage)))
			PROBLEM_RAISE(NO_RANDOM_VALUES);
		identity->lineage |= 1;
		worker_lock_control()->restart_state.has_published = false;
		shared_unlock();
	}
	identity->directory = position_file_directory();
}

/* Whether this server has streamed WAL since it started. That stays true after a promotion. */
static bool
has_heard_from_primary(void)
{
	XLogRecPtr primary_end;

	SpinLockAcquire(&WalRcv->mutex);
	primary_end = WalRcv->latestWalEnd;
	SpinLockRelease(&WalRcv->mutex);
	return !XLogRecPtrIsInvalid(primary_end);
}

bool
copy_guard_claim_for_standby(Oid database)
{
	PositionFile file;

	if (!has_heard_from_primary())
		return false;
	if (position_file_read(database, &file) &&
		(RecoveryInProgress() || file.timeline != compat_timeline()))
	{
		copy_guard_stamp(&file, false);
		position_file_write(&file);
	}
	return true;
}

bool
copy_guard_file_is_foreign(void)
{
	PositionFile file;

	return position_file_read(MyDatabaseId, &file) &&
		   (file.identity.is_overtaken ||
			directory_id_differs(file.identity.directory, position_file_directory()));
}

/* For check(). The empty string is no problem. */
static void
show_problem(const char *problem)
{
	char text[SHARED_PROBLEM_SIZE];

	encoding_publish(text, sizeof(text), problem);
	shared_lock(LW_EXCLUSIVE);
	strcpy(report_entry->status.serial_problem, text);
	shared_unlock();
}

void
copy_guard_init(CopyGuard *guard, SenderLink *link, PositionFile *file)
{
	*guard =
		(CopyGuard){.link = link,
					.file = file,
					.key = psprintf("%s.serial.%016llx", link->configuration.transactional_id.data,
									(unsigned long long) file->identity.lineage),
					.publishes = report_entry->control.restart_state.has_published};
	show_problem("");
}

/* 0 for anything but a serial, since anyone may have written to the topic. */
static uint64
parse_serial(Bytes value)
{
	char *json = pnstrdup(value.data ? value.data : "", value.length);
	JsonScan scan = json_scan(json, strlen(json));
	uint64 version = 0, serial = 0;
	Bytes name;

	json_open(&scan, '{');
	while (json_next_member(&scan, &name))
	{
		uint64 number = json_digits(json_value(&scan), 10);

		if (JSON_IS(name, "version"))
			version = number;
		else if (JSON_IS(name, "serial"))
			serial = number;
	}
	return json_finished(&scan) && version == SERIAL_VERSION ? serial : 0;
}

static void
start_read(CopyGuard *guard)
{
	sender_link_send(guard->link, &(Message){MESSAGE_SERIAL, .serial = {bytes_of(guard->key)}});
	guard->state = GUARD_READING;
	guard->has_sent = false;
}

/* The file comes first, so that this server never finds a serial in Kafka above its own. */
static void
start_write(CopyGuard *guard)
{
	const char *value = psprintf("{\"version\":%d,\"serial\":\"%llu\"}", SERIAL_VERSION,
								 (unsigned long long) ++guard->file->identity.serial);

	Assert(guard->state == GUARD_READING && !guard->file->identity.is_overtaken);
	position_file_write(guard->file);
	sender_link_send(guard->link,
					 &(Message){MESSAGE_SERIAL, .serial = {bytes_of(guard->key), bytes_of(value)}});
	guard->state = GUARD_WRITING;
}

/*
 * The file records that this server was overtaken. So it stays blocked even if the position topic
 * is deleted later, or the relay loses the right to read it.
 */
static void
hold_if_overtaken(CopyGuard *guard, Bytes value)
{
	copy_decision_note_serial(&guard->file->identity, parse_serial(value));
	if (!guard->file->identity.is_overtaken)
		return;
	position_file_write(guard->file);
	copy_guard_raise(COPY_OVERTAKEN, guard->file);
}

void
copy_guard_look(CopyGuard *guard)
{
	Message reply;

	start_read(guard);
	sender_link_await(guard->link, MESSAGE_SERIAL_ANSWER, &reply, worker_idle);
	if (reply.serial_answer.outcome == SERIAL_NO_BROKER)
		sender_link_raise(guard->link, &(Failed){.code = PROBLEM_NO_BROKER,
												 .message = reply.serial_answer.problem,
												 .hint = reply.serial_answer.hint});
	if (reply.serial_answer.outcome == SERIAL_DONE)
		hold_if_overtaken(guard, reply.serial_answer.value);
	guard->state = GUARD_RESTING;
}

static bool
round_is_due(const CopyGuard *guard, Instant now)
{
	int64 rested_us = now - guard->rested_at;

	if (guard->cannot_tell)
		return rested_us >= REFUSED_REST_US;
	if (guard->has_written)
		return rested_us >= (guard->has_sent ? BUSY_REST_US : IDLE_REST_US);
	return guard->has_read ? guard->publishes : rested_us >= URGENT_REST_US;
}

void
copy_guard_note_publishing(CopyGuard *guard)
{
	guard->publishes = worker_lock_control()->restart_state.has_published = true;
	shared_unlock();
}

void
copy_guard_tend(CopyGuard *guard, bool event_waits, Instant now)
{
	if (event_waits && !guard->publishes)
		copy_guard_note_publishing(guard);
	if (guard->state == GUARD_RESTING && round_is_due(guard, now))
		start_read(guard);
}

bool
copy_guard_take(CopyGuard *guard, const SerialAnswer *answer)
{
	if (guard->state == GUARD_RESTING)
		return false;
	if (guard->state == GUARD_READING && answer->outcome == SERIAL_DONE)
	{
		hold_if_overtaken(guard, answer->value);
		if (guard->publishes)
		{
			start_write(guard);
			return true;
		}
	}
	guard->has_read = answer->outcome == SERIAL_DONE;
	guard->has_written |= guard->state == GUARD_WRITING && answer->outcome == SERIAL_DONE;
	if (answer->outcome != SERIAL_NO_BROKER)
	{
		guard->cannot_tell = answer->outcome == SERIAL_NO_TOPIC;
		show_problem(sender_link_text(guard->link, answer->problem));
	}
	guard->state = GUARD_RESTING;
	guard->rested_at = clock_now();
	return true;
}

void
copy_guard_finish_round(CopyGuard *guard)
{
	Message reply;

	while (guard->state != GUARD_RESTING)
	{
		sender_link_await(guard->link, MESSAGE_SERIAL_ANSWER, &reply, worker_idle);
		copy_guard_take(guard, &reply.serial_answer);
	}
}

void
copy_guard_note_loss(CopyGuard *guard)
{
	guard->state = GUARD_RESTING;
}
