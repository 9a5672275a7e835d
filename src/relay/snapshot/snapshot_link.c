#include "postgres.h"

#include "miscadmin.h"
#include "storage/dsm.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "utils/memutils.h"

#include "relay/snapshot/snapshot_link.h"
#include "server/compat.h"
#include "server/workers.h"

struct SnapshotLink
{
	MemoryContext context;
	dsm_segment *segment;
	BackgroundWorkerHandle *worker;
	shm_mq_handle *requests;
	shm_mq_handle *answers;
	bool is_asking;
};

static SnapshotLink *open_link;

static void
close_at_exit(int code, Datum argument)
{
	if (open_link)
		snapshot_link_close(open_link);
}

static shm_mq_handle *
attach_queue(SnapshotLink *link, void *place, Size size, void (*take_role)(shm_mq *, PGPROC *))
{
	shm_mq *queue = shm_mq_create(place, size);

	take_role(queue, MyProc);
	return shm_mq_attach(queue, link->segment, NULL);
}

SnapshotLink *
snapshot_link_open(int64 job)
{
	static bool closes_at_exit;
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "snapshot link", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	SnapshotLink *link = palloc(sizeof(SnapshotLink));
	BackgroundWorker worker = workers_describe("snapshot");
	SnapshotExchange *exchange;

	if (!closes_at_exit)
		before_shmem_exit(close_at_exit, 0);
	closes_at_exit = true;
	*link = (SnapshotLink){.context = context, .segment = dsm_create(SNAPSHOT_EXCHANGE_SIZE, 0)};
	dsm_pin_mapping(link->segment);
	exchange = dsm_segment_address(link->segment);
	*exchange = (SnapshotExchange){MyDatabaseId, job};
	link->requests =
		attach_queue(link, snapshot_requests(exchange), SNAPSHOT_REQUESTS_SIZE, shm_mq_set_sender);
	link->answers =
		attach_queue(link, snapshot_answers(exchange), SNAPSHOT_ANSWERS_SIZE, shm_mq_set_receiver);
	MemoryContextSwitchTo(caller);

	worker.bgw_main_arg = UInt32GetDatum(dsm_segment_handle(link->segment));
	if (!(link->worker = workers_start(&worker)))
	{
		snapshot_link_close(link);
		return NULL;
	}
	shm_mq_set_handle(link->requests, link->worker);
	shm_mq_set_handle(link->answers, link->worker);
	return open_link = link;
}

/* A worker ends when it finds the queues left, but not in the middle of a slow statement. */
void
snapshot_link_close(SnapshotLink *link)
{
	open_link = NULL;
	if (link->is_asking)
		TerminateBackgroundWorker(link->worker);
	dsm_detach(link->segment);
	if (link->worker)
		pfree(link->worker);
	MemoryContextDelete(link->context);
}

/* The queue is empty, so the request fits. That the worker is gone shows in its answer. */
void
snapshot_link_ask(SnapshotLink *link, const SnapshotRequest *request)
{
	Assert(!link->is_asking);
	link->is_asking = true;
	(void) compat_queue_send(link->requests, (Bytes){(const char *) request, sizeof(*request)});
}

bool
snapshot_link_is_asking(const SnapshotLink *link)
{
	return link->is_asking;
}

SnapshotAnswer
snapshot_link_receive(SnapshotLink *link, Bytes *message)
{
	Size length;
	void *data;
	shm_mq_result result = shm_mq_receive(link->answers, &length, &data, true);

	if (result == SHM_MQ_WOULD_BLOCK)
		return ANSWER_PENDING;
	link->is_asking = false;
	if (result == SHM_MQ_DETACHED)
		return ANSWER_NEVER;
	*message = (Bytes){data, length};
	return ANSWER_GIVEN;
}
