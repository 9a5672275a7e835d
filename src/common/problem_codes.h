/*
 * Every problem that the extension has a name for. server/problem.h makes, raises and catches them.
 * A row is
 *
 *   X(NAME, EFFECT, SQLSTATE, message, detail, hint)
 *
 * NAME in lower case is the code that users see in pglsn_kafka.stats. EFFECT is a ProblemEffect,
 * and SQLSTATE one of PostgreSQL's ERRCODE_ names, both without the prefix. The message is a format
 * for printf. The detail and the hint are plain text, or NULL; one that varies is set where the
 * problem is made.
 *
 * A problem that can stop the relay needs a heading in docs/troubleshooting.md, with its message as
 * it is printed. test/test_problems.py checks that.
 */
#ifndef PGLSN_COMMON_PROBLEM_CODES_H
#define PGLSN_COMMON_PROBLEM_CODES_H

typedef enum ProblemEffect
{
	EFFECT_WARNING,	  /* rows are sent, but perhaps not as their author meant */
	EFFECT_REFUSAL,	  /* a statement fails, or a table's rows cannot be sent; the relay goes on */
	EFFECT_RETRYING,  /* the relay stops for something that may pass by itself */
	EFFECT_BLOCKED,	  /* the relay stops until a person changes a setting or a server */
	EFFECT_NEEDS_CALL /* it is blocked, and a function such as reset_slot() is a way out */
} ProblemEffect;

#define GAP_DETAIL "There may be a gap: events in it cannot be read from the WAL."
#define GAP_HINT                                                                                   \
	"Accept the gap with SELECT pglsn_kafka.reset_slot(), then send the missing rows with "        \
	"pglsn_kafka.backfill(). On a copy made for staging, do neither: it would publish to the "     \
	"original's topics."
#define NEWER_FORMAT_HINT "Install the version of pglsn_kafka that wrote it, or a later one."

/* clang-format off */
#define PROBLEM_CODES(X) \
	/* Errors that PostgreSQL words. They keep their own SQLSTATE. */ \
	X(SERVER_ERROR, BLOCKED, INTERNAL_ERROR, "%s", NULL, NULL) \
	X(TRANSIENT_SERVER_ERROR, RETRYING, INTERNAL_ERROR, "%s", NULL, NULL) \
	\
	/* Settings */ \
	X(INVALID_SETTING, BLOCKED, INVALID_PARAMETER_VALUE, \
	  "invalid value for parameter \"pglsn_kafka.%s\"", NULL, NULL) \
	X(INVALID_OPTIONS_FILE, BLOCKED, CONFIG_FILE_ERROR, \
	  "invalid value for parameter \"pglsn_kafka.kafka_options_file\"", NULL, NULL) \
	\
	/* The slot */ \
	X(SLOT_MISSING, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "slot \"%s\" does not exist: it was dropped, or did not survive a failover", \
	  GAP_DETAIL, GAP_HINT) \
	X(SLOT_INVALIDATED, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "slot \"%s\" was invalidated: %s", GAP_DETAIL, GAP_HINT) \
	X(SLOT_AHEAD, NEEDS_CALL, OBJECT_NOT_IN_PREREQUISITE_STATE, \
	  "slot \"%s\" was recreated or advanced: it is at %X/%X, but the relay had reached only %X/%X", \
	  GAP_DETAIL, GAP_HINT) \
	X(SLOT_IN_USE, RETRYING, OBJECT_IN_USE, "slot \"%s\" is in use by process %d%s", NULL, \
	  "Stop the other reader; the relay will then go on by itself.") \
	\
	/* The end of the table */
/* clang-format on */

#define PROBLEM_ENUMERATOR(name, ...) PROBLEM_##name,
typedef enum ProblemCode
{
	PROBLEM_NONE,
	PROBLEM_CODES(PROBLEM_ENUMERATOR) PROBLEM_COUNT
} ProblemCode;

/* Each format is a constant of its own, so that the compiler checks the arguments of every use. */
#define PROBLEM_FORMAT(name, effect, sqlstate, format, ...)                                        \
	static const char problem_format_##name[] __attribute__((unused)) = format;
PROBLEM_CODES(PROBLEM_FORMAT)

#endif
