/*
 * The command's own lines on the standard error, and strings that last until it exits.
 */
#ifndef PGLSN_COMMAND_SAY_H
#define PGLSN_COMMAND_SAY_H

#define COMMAND "pglsn-kafka"

/* One line, whatever the text holds. */
extern void say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The same, and then exits with 1. */
extern void die(const char *format, ...) __attribute__((format(printf, 1, 2), noreturn));

extern char *text(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
