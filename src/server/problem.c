/*
 * Problems as values, and their passage through PostgreSQL's errors.
 *
 * An ErrorData has no field for a code of ours, and its SQLSTATE is too coarse: a lost slot and a
 * low wal_level are both 55000. So the code travels as the error's constraint name, and the table
 * as its table name. Both survive CopyErrorData() and ReThrowError(), and a client can read them
 * too.
 *
 * Anybody can name a constraint: a trigger on dead_letters may RAISE ... USING CONSTRAINT =
 * 'pglsn_kafka.SLOT_MISSING'. So the name counts only in an error that problem_report() raised. The
 * server notes the C function of each error, and SQL cannot set that.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "common/event_id.h"
#include "common/record.h"
#include "common/version.h"
#include "server/problem.h"

#define CONSTRAINT_PREFIX EXTENSION_NAME "."

static const struct
{
	int sqlstate;
	const char *detail;
	const char *hint;
} kinds[PROBLEM_COUNT] = {
#define KIND(name, effect, sqlstate, format, detail, hint)                                         \
	[PROBLEM_##name] = {ERRCODE_##sqlstate, detail, hint},
	PROBLEM_CODES(KIND)};

static Problem
problem_of_kind(ProblemCode code, const char *message)
{
	Assert(code > PROBLEM_NONE && code < PROBLEM_COUNT);
	return (Problem){code, kinds[code].sqlstate, message, kinds[code].detail, kinds[code].hint,
					 NULL};
}

Problem *
problem_new(ProblemCode code, const char *message)
{
	Problem *problem = palloc(sizeof(Problem));

	*problem = problem_of_kind(code, message);
	return problem;
}

static __attribute__((format(__printf__, 1, 0))) char *
format_text(const char *format, va_list arguments)
{
	va_list again;
	size_t size;
	char *text;

	va_copy(again, arguments);
	size = (size_t) vsnprintf(NULL, 0, format, again) + 1;
	va_end(again);
	text = palloc(size);
	vsnprintf(text, size, format, arguments);
	return text;
}

Problem *
problem_detail(Problem *problem, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	problem->detail = format_text(format, arguments);
	va_end(arguments);
	return problem;
}

Problem *
problem_hint(Problem *problem, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	problem->hint = format_text(format, arguments);
	va_end(arguments);
	return problem;
}

Problem *
problem_about(Problem *problem, const char *table)
{
	problem->table = table;
	return problem;
}

Problem *
problem_passing_on(Problem *problem, int sqlstate, const char *detail, const char *hint)
{
	problem->sqlstate = sqlstate;
	if (detail && detail[0])
		problem->detail = detail;
	if (hint && hint[0])
		problem->hint = hint;
	return problem;
}

bool
problem_is_fatal(const Problem *problem)
{
	return problem_effect(problem->code) != EFFECT_WARNING;
}

char *
problem_text(const Problem *problem)
{
	size_t length = strlen(problem->message);

	return psprintf("%s%s%s%s%s%s", problem->message,
					length > 0 && problem->message[length - 1] == '.' ? "" : ".",
					problem->detail ? " " : "", problem->detail ? problem->detail : "",
					problem->hint ? " " : "", problem->hint ? problem->hint : "");
}

void
problem_report(const Problem *problem, int level)
{
	/* The statement that set a value may hold a secret, so it is not logged. */
	bool hides =
		problem->code == PROBLEM_INVALID_SETTING || problem->code == PROBLEM_INVALID_OPTIONS_FILE;
	char constraint[sizeof(CONSTRAINT_PREFIX) + NAMEDATALEN] = CONSTRAINT_PREFIX;

	strncat(constraint, problem_name(problem->code), NAMEDATALEN - 1);
	ereport(level, errcode(problem->sqlstate), errmsg_internal("%s", problem->message),
			problem->detail ? errdetail_internal("%s", problem->detail) : 0,
			problem->hint ? errhint("%s", problem->hint) : 0,
			err_generic_string(PG_DIAG_CONSTRAINT_NAME, constraint),
			problem->table ? err_generic_string(PG_DIAG_TABLE_NAME, problem->table) : 0,
			errhidestmt(hides), errhidecontext(hides));
}

void
problem_raise(const Problem *problem)
{
	problem_report(problem, ERROR);
	pg_unreachable();
}

void
problem_raise_fixed(ProblemCode code, const char *message)
{
	Problem problem = problem_of_kind(code, message);

	problem_raise(&problem);
}

bool
problem_is_transient(int sqlstate)
{
	switch (ERRCODE_TO_CATEGORY(sqlstate))
	{
		case ERRCODE_CONNECTION_EXCEPTION:
		case ERRCODE_TRANSACTION_ROLLBACK:
		case ERRCODE_OPERATOR_INTERVENTION:
			return true;
		case ERRCODE_INSUFFICIENT_RESOURCES:
			return sqlstate != ERRCODE_CONFIGURATION_LIMIT_EXCEEDED;
		default:
			return sqlstate == ERRCODE_OBJECT_IN_USE || sqlstate == ERRCODE_LOCK_NOT_AVAILABLE ||
				   sqlstate == ERRCODE_IO_ERROR;
	}
}

ProblemCode
problem_code_of(const ErrorData *error)
{
	bool is_ours = error->funcname && strcmp(error->funcname, "problem_report") == 0;
	const char *name = is_ours ? error->constraint_name : NULL;
	size_t skip = strlen(CONSTRAINT_PREFIX);
	ProblemCode code = name && strncmp(name, CONSTRAINT_PREFIX, skip) == 0
						   ? problem_find(name + skip)
						   : PROBLEM_NONE;

	return code ? code : PROBLEM_SERVER_ERROR;
}

Problem *
problem_of_error(const ErrorData *error)
{
	Problem *problem = problem_new(problem_code_of(error), error->message);

	problem->sqlstate = error->sqlerrcode;
	problem->detail = error->detail;
	problem->hint = error->hint;
	problem->table = problem->code == PROBLEM_SERVER_ERROR ? NULL : error->table_name;
	return problem;
}
