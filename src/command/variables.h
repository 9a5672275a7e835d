/*
 * The PGLSN_ variables, as settings of the extension. A mistake in them ends the command.
 */
#ifndef PGLSN_COMMAND_VARIABLES_H
#define PGLSN_COMMAND_VARIABLES_H

#include <stdbool.h>

#define VARIABLE_PREFIX "PGLSN_"

typedef struct Assignment
{
	const char *name; /* without pglsn_kafka. */
	const char *value;
	const char *variable; /* to name in a complaint */
	struct Assignment *next;
} Assignment;

typedef struct Variables
{
	Assignment *settings;
	const char *state_dir; /* or NULL */
} Variables;

/*
 * Takes them all out of the environment. The password goes into PGPASSWORD, where the private
 * server's libpq finds it, so that it is in no file and on no command line.
 */
extern void variables_take(Variables *variables);

/* NULL if it is not set. */
extern const Assignment *variables_find(const Variables *variables, const char *name);
extern void variables_set_default(Variables *variables, const char *name, const char *value);

/* Ends the command for lack of PGLSN_TABLE_NAMES. The reason may be empty. */
extern void variables_demand_list(const char *reason) __attribute__((noreturn));

/* The variable that gives a setting, or would. */
extern const char *variables_name_of(const Variables *variables, const char *name);

#endif
