/*
 * The segment holds a Header, the caller's struct, the queue of requests and the queue of answers,
 * in that order. The starter's mapping is pinned, since the link outlasts its transactions.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "utils/memutils.h"

#include "server/compat.h"
#include "server/worker_link.h"
#include "server/workers.h"

typedef struct Header
{
	Oid database;
	Size requests_at; /* from the start of the segment */
	Size answers_at;
} Header;

/* The links that this process has created and not yet let go. */
static dlist_head links = DLIST_STATIC_INIT(links);

static void
let_all_go(int code, Datum argument)
{
	while (!dlist_is_empty(&links))
		worker_link_let_go(dlist_head_element(WorkerLink, node, &links));
}

static WorkerLink
take_end(dsm_segment *segment, Size incoming_at, Size outgoing_at)
{
	char *start = dsm_segment_address(segment);
	shm_mq *incoming = (shm_mq *) (start + incoming_at);
	shm_mq *outgoing = (shm_mq *) (start + outgoing_at);

	shm_mq_set_receiver(incoming, MyProc);
	shm_mq_set_sender(outgoing, MyProc);
	return (WorkerLink){.shared = start + MAXALIGN(sizeof(Header)),
						.database = ((Header *) start)->database,
						.segment = segment,
						.incoming = shm_mq_attach(incoming, segment, NULL),
						.outgoing = shm_mq_attach(outgoing, segment, NULL)};
}

WorkerLink *
worker_link_create(Size shared_size, Size requests_size, Size answers_size)
{
	static bool lets_go_at_exit;
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "worker link", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Size requests_at = MAXALIGN(sizeof(Header)) + MAXALIGN(shared_size);
	Header header = {MyDatabaseId, requests_at, requests_at + MAXALIGN(requests_size)};
	dsm_segment *segment = dsm_create(header.answers_at + answers_size, 0);
	char *start = dsm_segment_address(segment);
	WorkerLink *link = palloc(sizeof(WorkerLink));

	if (!lets_go_at_exit)
		before_shmem_exit(let_all_go, 0);
	lets_go_at_exit = true;
	dsm_pin_mapping(segment);
	*(Header *) start = header;
	shm_mq_create(start + header.requests_at, requests_size);
	shm_mq_create(start + header.answers_at, answers_size);
	*link = take_end(segment, header.answers_at, header.requests_at);
	link->context = context;
	dlist_push_head(&links, &link->node);
	MemoryContextSwitchTo(caller);
	return link;
}

bool
worker_link_start(WorkerLink *link, const char *role)
{
	BackgroundWorker worker = workers_describe(role);

	Assert(!link->worker);
	worker.bgw_main_arg = UInt32GetDatum(dsm_segment_handle(link->segment));
	if (!(link->worker = workers_start(&worker)))
		return false;

	/* With the handle, a queue also notices a worker that dies before it has attached. */
	shm_mq_set_handle(link->incoming, link->worker);
	shm_mq_set_handle(link->outgoing, link->worker);
	return true;
}

/*
 * An idle worker ends when it finds the queues detached. A busy one may not look at them for long,
 * while it runs a slow query or waits to make a slot, so it is sent SIGTERM.
 */
void
worker_link_let_go(WorkerLink *link)
{
	dlist_delete(&link->node);
	if (link->is_asking)
		TerminateBackgroundWorker(link->worker);
	dsm_detach(link->segment);
	link->segment = NULL;
}

void
worker_link_close(WorkerLink *link)
{
	if (link->segment)
		worker_link_let_go(link);
	if (link->worker)
		pfree(link->worker);
	MemoryContextDelete(link->context);
}

WorkerLink
worker_link_attach(Datum argument)
{
	dsm_segment *segment = dsm_attach(DatumGetUInt32(argument));
	const Header *header;

	if (!segment)
		proc_exit(0);
	header = dsm_segment_address(segment);
	return take_end(segment, header->requests_at, header->answers_at);
}

Bytes
worker_link_await(WorkerLink *link)
{
	Size length;
	void *data;

	if (shm_mq_receive(link->incoming, &length, &data, false) != SHM_MQ_SUCCESS)
		proc_exit(0);
	return (Bytes){data, length};
}

shm_mq_result
worker_link_send(WorkerLink *link, Bytes message)
{
	return compat_queue_send(link->outgoing, message);
}

shm_mq_result
worker_link_receive(WorkerLink *link, Bytes *message)
{
	Size length = 0;
	void *data = NULL;
	shm_mq_result result = shm_mq_receive(link->incoming, &length, &data, true);

	*message = (Bytes){data, length};
	return result;
}
