/*
 * What the readers share. Each keeps the shapes that it has seen, and drops one by deleting the
 * shape's memory context, which also frees what the router has noted there.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "source/reader.h"

RowShape *
shape_create(MemoryContext parent, int depth, int column_count)
{
	MemoryContext context = AllocSetContextCreate(parent, "row shape", ALLOCSET_SMALL_SIZES);
	RowShape *shape = MemoryContextAllocZero(context, sizeof(RowShape));

	shape->context = context;
	shape->depth = depth;
	shape->lineage = MemoryContextAllocZero(context, sizeof(TableName) * depth);
	shape->column_count = column_count;
	shape->columns = MemoryContextAllocZero(context, sizeof(RowColumn) * column_count);
	return shape;
}

char *
shape_copy_name(RowShape *shape, Bytes name)
{
	char *copy = MemoryContextAllocZero(shape->context, name.length + 1);

	if (name.data)
		memcpy(copy, name.data, name.length);
	return copy;
}
