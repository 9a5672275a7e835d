/*
 * The launcher keeps one relay running for each listed database, the retention workers and the
 * HTTP worker.
 */
#ifndef PGLSN_LAUNCHER_LAUNCHER_H
#define PGLSN_LAUNCHER_LAUNCHER_H

extern void launcher_register(void);
extern PGDLLEXPORT void pglsn_kafka_launcher_main(Datum argument);

#endif
