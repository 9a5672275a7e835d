/*
 * A list of Kafka properties often has several faults. They are joined into one error, whose detail
 * has every fault, and whose hint has each piece of advice once.
 */
#include "postgres.h"

#include "server/lists.h"
#include "settings/setting_problem.h"

#define MOST_DETAIL 2000

typedef struct SettingProblem
{
	Problem problem;
	List *hints; /* those that problem.hint was joined from */
} SettingProblem;

Problem *
setting_problem(const char *detail, const char *hint)
{
	SettingProblem *own = palloc(sizeof(SettingProblem));

	own->problem = (Problem){.code = PROBLEM_INVALID_SETTING, .detail = detail, .hint = hint};
	own->hints = lappend(NIL, unconstify(char *, hint));
	return &own->problem;
}

Problem *
setting_problem_place(Problem *problem, bool in_file)
{
	problem->code = in_file ? PROBLEM_INVALID_OPTIONS_FILE : PROBLEM_INVALID_SETTING;
	return problem;
}

static void
add_hint(SettingProblem *own, char *hint)
{
	if (names_find(own->hints, hint) >= 0)
		return;
	own->hints = lappend(own->hints, hint);
	own->problem.hint = psprintf("%s %s", own->problem.hint, hint);
}

Problem *
setting_problem_join(Problem *first, Problem *next)
{
	if (!first || !next || strlen(first->detail) >= MOST_DETAIL)
		return first ? first : next;
	first->detail = psprintf("%s %s", first->detail, next->detail);
	foreach_ptr(char, hint, ((SettingProblem *) next)->hints)
		add_hint((SettingProblem *) first, hint);
	return first;
}

void
setting_problem_raise(const char *name, const Problem *problem)
{
	Problem *named;

	if (!problem)
		return;
	named = problem->code == PROBLEM_INVALID_OPTIONS_FILE ? PROBLEM(INVALID_OPTIONS_FILE)
														  : PROBLEM(INVALID_SETTING, name);
	named->detail = problem->detail;
	named->hint = problem->hint;
	problem_raise(named);
}
