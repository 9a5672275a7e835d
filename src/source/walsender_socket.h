/*
 * Runs in the walsender that serves a relay of this server, and gives its Unix socket more room.
 *
 * A walsender sends each row by itself, and the kernel counts about 1 kB for each. So by default
 * the socket is full after a millisecond, and the walsender stands still whenever the relay waits
 * that long for a core. Only the sending end can enlarge a Unix socket. TCP finds its own size.
 */
#ifndef PGLSN_SOURCE_WALSENDER_SOCKET_H
#define PGLSN_SOURCE_WALSENDER_SOCKET_H

extern void walsender_socket_install_hooks(void);

#endif
