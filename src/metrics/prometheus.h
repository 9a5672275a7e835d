/*
 * The figures of all relays in Prometheus's text format, version 0.0.4.
 */
#ifndef PGLSN_METRICS_PROMETHEUS_H
#define PGLSN_METRICS_PROMETHEUS_H

/* In UTF-8. A figure that is unknown has no sample. Needs neither a database nor a transaction. */
extern char *prometheus_text(void);

#endif
