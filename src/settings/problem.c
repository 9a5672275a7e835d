#include "postgres.h"

#include "common/version.h"
#include "settings/problem.h"

/* The statement that set a value may hold a secret, so the error does not log it. */
void
problem_raise(const char *name, const Problem *problem)
{
	if (problem)
		ereport(
			ERROR,
			errcode(problem->in_file ? ERRCODE_CONFIG_FILE_ERROR : ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid value for parameter \"" EXTENSION_NAME ".%s\"", name),
			errdetail("%s", problem->detail), errhint("%s", problem->hint), errhidestmt(true),
			errhidecontext(true));
}
