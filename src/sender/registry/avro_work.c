/*
 * A payload's budget of steps grows with its size, up to a limit. A misfit's message names a field
 * by its path, as in "items[2].price".
 */
#include <stdarg.h>
#include <stdio.h>

#include "sender/memory.h"
#include "sender/registry/avro_work.h"

#define PATH_SIZE 200
#define LEAST_STEPS 2000000
#define STEPS_PER_BYTE 200
#define MOST_STEPS 50000000

static void
print_path(char *text, const AvroPath *path)
{
	size_t length;

	if (path->parent)
		print_path(text, path->parent);
	length = strlen(text);
	if (path->name.data)
		snprintf(text + length, PATH_SIZE - length, "%s%.*s", length ? "." : "",
				 (int) MIN(path->name.length, PATH_SIZE), path->name.data);
	else
		snprintf(text + length, PATH_SIZE - length, "[%zu]", path->item);
}

bool
avro_work_misfit(AvroWork *work, const AvroPath *path, const char *format, ...)
{
	char place[PATH_SIZE] = "";
	va_list arguments;
	int length;

	work->misfit_depth = path ? path->depth : 0;
	if (work->quiet > 0)
		return false;
	if (path)
		print_path(place, path);
	length = snprintf(work->misfit, sizeof(work->misfit), "%s%s%s ", path ? "field \"" : "it",
					  place, path ? "\"" : "");
	va_start(arguments, format);
	vsnprintf(work->misfit + length, sizeof(work->misfit) - (size_t) length, format, arguments);
	va_end(arguments);
	return false;
}

void
avro_work_begin(AvroWork *work, size_t bytes)
{
	byte_queue_consume(&work->out, byte_queue_length(&work->out));
	byte_queue_trim(&work->out);
	work->steps_left = work->steps_given =
		(int64_t) MIN(LEAST_STEPS + STEPS_PER_BYTE * bytes, MOST_STEPS);
}

void
avro_work_free(AvroWork *work)
{
	json_tree_free(&work->tree);
	byte_queue_free(&work->out);
}
