/*
 * Starts the sender program as a child, and sees it to its end.
 *
 * It gets a socket as its input, a pipe for its output, a process group of its own, and of the
 * server's environment only what the dynamic loader needs. Only sender_process_end() ever waits.
 */
#ifndef PGLSN_RELAY_DELIVER_SENDER_PROCESS_H
#define PGLSN_RELAY_DELIVER_SENDER_PROCESS_H

typedef struct SenderProcess
{
	pid_t pid;		 /* 0 once it has been reaped */
	pgsocket socket; /* invalid once it is closed */
	int output;
	int status; /* as waitpid() gave it */
} SenderProcess;

/* Where the program should be: beside this library. */
extern char *sender_process_path(void);

/* Raises an error if it cannot be started. */
extern void sender_process_start(SenderProcess *process);

/* What it has printed since the last call, or NULL. */
extern char *sender_process_output(SenderProcess *process);
extern void sender_process_kill(SenderProcess *process);

/* Whether it has exited. */
extern bool sender_process_reap(SenderProcess *process);

/* Hangs up, gives it `grace_ms` to exit, kills it and reaps it. Raises no error. */
extern void sender_process_end(SenderProcess *process, int grace_ms);

#endif
