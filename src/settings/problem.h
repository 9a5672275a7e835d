/*
 * What is wrong with the text of a setting. The parsers return one, or NULL, and raise no error,
 * so they run in the postmaster's reload, in code that must not fail, and without a server.
 *
 * A problem gives a place, never the text at that place: any of it may be part of a secret.
 */
#ifndef PGLSN_SETTINGS_PROBLEM_H
#define PGLSN_SETTINGS_PROBLEM_H

#define PROBLEM_MOST_TEXT 2000

typedef struct Problem
{
	const char *detail;
	const char *hint;
	bool in_file; /* the fault is in the options file */
} Problem;

static inline Problem *
problem_new(const char *detail, const char *hint)
{
	Problem *problem = palloc0(sizeof(Problem));

	problem->detail = detail;
	problem->hint = hint;
	return problem;
}

/* Makes one problem of two, either of which may be NULL, so that a user learns all at once. */
static inline Problem *
problem_join(Problem *first, Problem *next)
{
	if (!first || !next)
		return first ? first : next;
	if (strlen(first->detail) < PROBLEM_MOST_TEXT)
	{
		first->detail = psprintf("%s %s", first->detail, next->detail);
		if (!strstr(first->hint, next->hint))
			first->hint = psprintf("%s %s", first->hint, next->hint);
	}
	return first;
}

/* Raises the problem, if there is one, as an error in pglsn_kafka.<name>. */
extern void problem_raise(const char *name, const Problem *problem);

#endif
