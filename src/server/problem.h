/*
 * A warning, a refusal, or the reason why the relay has stopped. Code tells problems apart by their
 * `code`, never by their words. common/problem_codes.h has the codes, and the words of each.
 *
 *   PROBLEM_RAISE(SLOT_MISSING, slot);
 *   problem_raise_hint(PROBLEM(SLOT_MISSING, slot), "Make slot %s again.", slot);
 *
 * A problem is allocated in the current memory context. It holds no payload and no secret.
 */
#ifndef PGLSN_SERVER_PROBLEM_H
#define PGLSN_SERVER_PROBLEM_H

#include "common/problem_codes.h"

typedef struct Problem
{
	ProblemCode code;
	int sqlstate;
	const char *message;
	const char *detail; /* or NULL */
	const char *hint;	/* or NULL */
	const char *table;	/* the one that it is about, qualified and quoted, or NULL */
} Problem;

/* The arguments after the code's name are those of its message. */
#define PROBLEM(name, ...)                                                                         \
	problem_new(PROBLEM_##name, psprintf(problem_format_##name, ##__VA_ARGS__))
#define PROBLEM_RAISE(name, ...)                                                                   \
	problem_raise(problem_new(PROBLEM_##name, psprintf(problem_format_##name, ##__VA_ARGS__)))
#define PROBLEM_WARN(name, ...)                                                                    \
	problem_warn(problem_new(PROBLEM_##name, psprintf(problem_format_##name, ##__VA_ARGS__)))

/*
 * For a message without arguments, where palloc() must not be called: in a signal handler, or in a
 * memory context's alloc method. Like ereport(), it uses only ErrorContext.
 */
#define PROBLEM_RAISE_FIXED(name) problem_raise_fixed(PROBLEM_##name, problem_format_##name)

/* For a message that was worded elsewhere: by the sender, or when it was stored. */
extern Problem *problem_new(ProblemCode code, const char *message);

/* Each of these sets one field, and returns the same problem. */
extern Problem *problem_detail(Problem *problem, const char *format, ...)
	__attribute__((format(__printf__, 2, 3)));
extern Problem *problem_hint(Problem *problem, const char *format, ...)
	__attribute__((format(__printf__, 2, 3)));
extern Problem *problem_about(Problem *problem, const char *table);

/* For passing on another's error: takes its SQLSTATE, and its detail and hint unless NULL or "". */
extern Problem *problem_passing_on(Problem *problem, int sqlstate, const char *detail,
								   const char *hint);

/* Whether it is more than a warning. */
extern bool problem_is_fatal(const Problem *problem);

/* The message, the detail and the hint, as sentences on one line. */
extern char *problem_text(const Problem *problem);

/* Like ereport() at that level. The code goes with the error, so problem_of_error() finds it. */
extern void problem_report(const Problem *problem, int level);
extern __attribute__((noreturn)) void problem_raise(const Problem *problem);
extern __attribute__((noreturn)) void problem_raise_fixed(ProblemCode code, const char *message);
#define problem_warn(problem) problem_report(problem, WARNING)

/* The arguments are those of problem_hint(). */
#define problem_raise_hint(...) problem_raise(problem_hint(__VA_ARGS__))
#define problem_warn_hint(...) problem_warn(problem_hint(__VA_ARGS__))

/* Whether an error with this SQLSTATE may pass by itself. */
extern bool problem_is_transient(int sqlstate);

/*
 * The problem that was raised. Any other error is a SERVER_ERROR. The result shares the error's
 * strings.
 */
extern Problem *problem_of_error(const ErrorData *error);

/* The code of that problem. This allocates nothing. */
extern ProblemCode problem_code_of(const ErrorData *error);

#endif
