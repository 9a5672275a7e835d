/*
 * The launcher's care of the retention workers. They get only the background workers that no relay
 * or decoder needs, and give them back when one does.
 */
#ifndef PGLSN_RETENTION_LAUNCH_H
#define PGLSN_RETENTION_LAUNCH_H

extern void retention_launch_tend(void);

#endif
