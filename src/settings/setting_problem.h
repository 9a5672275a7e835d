/*
 * What is wrong with the text of a setting. The parsers return a Problem, or NULL, and raise no
 * error, so they run in the postmaster's reload, in code that must not fail, and without a server.
 *
 * Such a problem gives a place, never the text at that place: any of it may be part of a secret.
 */
#ifndef PGLSN_SETTINGS_SETTING_PROBLEM_H
#define PGLSN_SETTINGS_SETTING_PROBLEM_H

#include "server/problem.h"

/* A parser does not know which setting it reads, so setting_problem_raise() words the message. */
extern Problem *setting_problem(const char *detail, const char *hint);

/* Lays the fault on pglsn_kafka.kafka_options_file, if `in_file`. Returns the same problem. */
extern Problem *setting_problem_place(Problem *problem, bool in_file);

/* Makes one problem of two, either of which may be NULL, so that a user learns all at once. */
extern Problem *setting_problem_join(Problem *first, Problem *next);

/* Raises the problem, if there is one, as an error in pglsn_kafka.<name> or in the options file. */
extern void setting_problem_raise(const char *name, const Problem *problem);

#endif
