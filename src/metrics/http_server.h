/*
 * The HTTP server inside that worker: libmicrohttpd with no threads, run from the process latch.
 * There is one in a process.
 */
#ifndef PGLSN_METRICS_HTTP_SERVER_H
#define PGLSN_METRICS_HTTP_SERVER_H

/* Takes over a socket that listens. False, with the socket closed, if that fails. */
extern bool http_server_start(pgsocket listener);
extern void http_server_stop(void);
extern bool http_server_is_running(void);

/* Waits for the latch or a client, for at most timeout_ms, and serves whoever is ready. */
extern void http_server_step(long timeout_ms);

#endif
