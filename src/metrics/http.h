/*
 * The background worker that serves /metrics and /healthz. It reads shared memory and connects to
 * no database, so it answers while every relay is down.
 */
#ifndef PGLSN_METRICS_HTTP_H
#define PGLSN_METRICS_HTTP_H

/* Follows reloads. Exits with code 0 on SIGTERM, and when pglsn_kafka.http_port becomes 0. */
extern PGDLLEXPORT void pglsn_kafka_http_main(Datum argument);

#endif
