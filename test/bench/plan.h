/*
 * The events of an outbox run, as workload.py describes them in a file.
 *
 * Event n has the key n modulo KEYS, and the key decides its topic. Its value is the head, n in
 * DIGITS digits, and tail number n modulo tail_count.
 */
#ifndef BENCH_PLAN_H
#define BENCH_PLAN_H

#include "common.h"

#define KEYS 10000
#define KEY_SIZE 4
#define DIGITS 10

typedef struct Plan
{
	char stem[64]; /* of the topics' names, which end in their numbers */
	int topic_of_key[KEYS];
	size_t head_size;
	size_t tail_size;
	size_t tail_count;
	char *head; /* the tails follow it */
} Plan;

static inline void
plan_read(Plan *plan, const char *path)
{
	FILE *file = fopen(path, "r");
	size_t size;

	if (!file)
		err(1, "%s", path);
	if (fscanf(file, "%63s %zu %zu %zu", plan->stem, &plan->head_size, &plan->tail_size,
			   &plan->tail_count) != 4)
		errx(1, "%s does not begin with a stem and three sizes", path);
	for (int key = 0; key < KEYS; key++)
		if (fscanf(file, "%d", &plan->topic_of_key[key]) != 1)
			errx(1, "%s lacks the topic of key %d", path, key);
	size = plan->head_size + plan->tail_count * plan->tail_size;
	plan->head = allocate(size, 1);
	if (fgetc(file) != '\n' || fread(plan->head, 1, size, file) != size)
		errx(1, "%s lacks the head or a tail", path);
	fclose(file);
}

static inline size_t
plan_value_size(const Plan *plan)
{
	return plan->head_size + DIGITS + plan->tail_size;
}

static inline const char *
plan_tail(const Plan *plan, int64_t event)
{
	return plan->head + plan->head_size + event % plan->tail_count * plan->tail_size;
}

#endif
