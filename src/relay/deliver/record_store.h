/*
 * The memory in which the relay keeps its events' records. It is a file in memory, which the sender
 * maps for reading only, and from which librdkafka takes each value. So a record is stored once,
 * however long it waits. It is no part of the server's shared memory.
 *
 * The store is a ring that steps over what is still in use. Most records leave in about the order
 * in which they came, so the next lap finds their room free. One that waits for days keeps only its
 * own bytes, and never has to move. For example, A waits for its topic:
 *
 *   first lap    [ A  B  C  D ]   B, C and D are delivered
 *   second lap   [ A  E  F  G ]
 *
 * Invariants:
 *
 * - The bytes of a record do not change from record_store_take() until record_store_free().
 * - The sender cannot make the relay fault. The file is sealed against shrinking, and each page is
 *   allocated before it is handed out, so a lack of memory is a refusal and not a SIGBUS.
 * - The store grows to no more than twice what is in use, and 4 MB. It refuses a record instead.
 */
#ifndef PGLSN_RELAY_DELIVER_RECORD_STORE_H
#define PGLSN_RELAY_DELIVER_RECORD_STORE_H

#include "common/bytes.h"

/* A larger record is refused, so that its memory can go back to the system as soon as it leaves. */
#define RECORD_STORE_MOST_BYTES ((size_t) 2 * 1024 * 1024)

/* Places and amounts are in units of 32 bytes. */
typedef struct RecordStore
{
	int file;
	char *base;
	size_t capacity; /* of the file and of the mapping */
	size_t top;		 /* where the ring ends */
	bool *backed;	 /* for each step of 256 kB, whether its pages are allocated */
	uint64_t *taken; /* a bit for each unit below `top` */
	size_t in_use;
	size_t next; /* from here to free_until is free and backed */
	size_t free_until;
	size_t asked; /* in this lap, with what was refused */
} RecordStore;

/* Reserves addresses, and no memory yet. False with errno set. */
extern bool record_store_open(RecordStore *store, size_t most_bytes);
extern void record_store_close(RecordStore *store);

/* Room for `size` bytes, or NULL if the caller must keep this record elsewhere. */
extern void *record_store_take(RecordStore *store, size_t size);
extern void record_store_free(RecordStore *store, void *room, size_t size);

/* Gives the pages that hold no record back to the system. */
extern void record_store_shed(RecordStore *store);

#endif
