/*
 * A relay that fails tells its successor where to stop, in RestartState.deliver_first. For example,
 * commits end at 0/20 and 0/30, and wal2json cannot print a row of the next one:
 *
 *   relay 1   reads up to 0/30, fails, and notes 0/30             retrying
 *   relay 2   stops reading at 0/30 until that is delivered,
 *             reads on, and fails with nothing undelivered        blocked, with the hint
 */
#include "postgres.h"

#include "relay/read/failed_read.h"
#include "worker/report.h"
#include "worker/worker.h"
#include "server/problem.h"

static NORETURN void
deliver_first(XLogRecPtr end, const ErrorData *error)
{
	worker_lock_control()->restart_state.deliver_first = end;
	shared_unlock();
	problem_raise(problem_detail(PROBLEM(READ_DEFERRED, LSN_FORMAT_ARGS(end)), "The reason: %s.",
								 error->message));
}

int
failed_read_try(StreamReader *reader, XLogRecPtr delivered, bool *more)
{
	MemoryContext context = CurrentMemoryContext;
	volatile int count = 0;

	PG_TRY();
	{
		count = stream_reader_read(reader, more);
	}
	PG_CATCH();
	{
		ErrorData *error;

		if (problem_is_transient(geterrcode()))
			PG_RE_THROW();
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		if (reader->last_commit_end > delivered)
			deliver_first(reader->last_commit_end, error);

		/*
		 * This is how pgoutput says that its publication is missing. If the upstream knows that it
		 * was dropped, asking raises that clearer error instead.
		 */
		if (error->sqlerrcode == ERRCODE_UNDEFINED_OBJECT)
			UPSTREAM_ASK(reader->start->upstream, ends_ahead, PG_UINT64_MAX);
		ReThrowError(error);
	}
	PG_END_TRY();
	return count;
}

XLogRecPtr
failed_read_take_stop(void)
{
	RestartState *last = &worker_lock_control()->restart_state;
	XLogRecPtr stop = last->deliver_first;

	last->deliver_first = InvalidXLogRecPtr;
	shared_unlock();
	return stop;
}
