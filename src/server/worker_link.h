/*
 * A background worker that serves the process which started it. The two share a segment of dynamic
 * shared memory with a struct of the caller's, a queue of requests and a queue of answers. The
 * relay's decoder and its snapshot worker are linked to it in this way.
 *
 * The worker ends when its starter lets go of the segment, and the starter finds the queues
 * detached when the worker has ended. Both run the same library, so nothing here has a version.
 */
#ifndef PGLSN_SERVER_WORKER_LINK_H
#define PGLSN_SERVER_WORKER_LINK_H

#include "lib/ilist.h"
#include "storage/shm_mq.h"

#include "common/bytes.h"

/* One process's end of the link. */
typedef struct WorkerLink
{
	void *shared; /* the caller's struct */
	Oid database; /* the starter's */
	dsm_segment *segment;
	shm_mq_handle *incoming;
	shm_mq_handle *outgoing;

	/* Only at the starter's end */
	MemoryContext context; /* lasts until worker_link_close() */
	BackgroundWorkerHandle *worker;
	bool is_asking; /* the caller sets this while the worker is busy with a request */
	dlist_node node;
} WorkerLink;

/* Fill in `shared`, and then start the worker. The link is let go at exit, unless it is closed. */
extern WorkerLink *worker_link_create(Size shared_size, Size requests_size, Size answers_size);

/* Runs pglsn_kafka_<role>_main. False if no background worker is spare; it may be tried again. */
extern bool worker_link_start(WorkerLink *link, const char *role);

/* Makes the worker end, without waiting for that. Only `context` and `worker` remain valid. */
extern void worker_link_let_go(WorkerLink *link);

/* Lets go, unless that was done, and frees the link. */
extern void worker_link_close(WorkerLink *link);

/* For the worker, with its main function's argument. These two exit if the starter has let go. */
extern WorkerLink worker_link_attach(Datum argument);
extern Bytes worker_link_await(WorkerLink *link);

/*
 * For either end; neither waits. After SHM_MQ_WOULD_BLOCK, send the same message again. A received
 * message lasts until the next is asked for.
 */
extern shm_mq_result worker_link_send(WorkerLink *link, Bytes message);
extern shm_mq_result worker_link_receive(WorkerLink *link, Bytes *message);

#endif
