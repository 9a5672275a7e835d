/*
 * What avro_encode() and avro_check() share: their memory, their limits, and how they word a
 * *misfit*, the place where a payload does not fit its schema.
 */
#ifndef PGLSN_SENDER_REGISTRY_AVRO_WORK_H
#define PGLSN_SENDER_REGISTRY_AVRO_WORK_H

#include "common/byte_queue.h"
#include "sender/registry/json_tree.h"

#define AVRO_MISFIT_SIZE 768
#define AVRO_MOST_DEPTH (2 * JSON_TREE_MOST_DEPTH + 20)

/* A member's name, or without one an item's number. */
typedef struct AvroPath
{
	const struct AvroPath *parent;
	Bytes name;
	size_t item;
	int depth;
} AvroPath;

/* All zeros is a new one. */
typedef struct AvroWork
{
	JsonTree tree;
	ByteQueue out;
	int64_t steps_given;
	int64_t steps_left; /* each is some ten nanoseconds; unions of records can call for very many */
	int quiet;			/* above 0 while a misfit need not be worded, as when a branch is tried */
	int misfit_depth;
	char misfit[AVRO_MISFIT_SIZE / 2];
} AvroWork;

/*
 * Notes what is wrong at the path, where NULL is the whole. It never quotes a value. Returns false.
 */
extern bool avro_work_misfit(AvroWork *work, const AvroPath *path, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

extern void avro_work_begin(AvroWork *work, size_t bytes);
extern void avro_work_free(AvroWork *work);

/* What the last walk took. */
static inline int64_t
avro_work_steps_taken(const AvroWork *work)
{
	return work->steps_given - work->steps_left;
}

/* False once the walk is too long or too deep. */
static inline bool
avro_work_step(AvroWork *work, const AvroPath *path)
{
	return (--work->steps_left >= 0 && (!path || path->depth < AVRO_MOST_DEPTH)) ||
		   avro_work_misfit(work, path, "is too deep, too large or too ambiguous to encode");
}

static inline AvroPath
avro_path(const AvroPath *parent, Bytes name, size_t item)
{
	return (AvroPath){parent, name, item, parent ? parent->depth + 1 : 1};
}

#endif
