/*
 * Kerberos with a keytab and no kinit. The library itself gets and renews tickets from a client
 * keytab. They stay in this process's memory, so no ticket cache of the server's user is touched.
 */
#ifndef PGLSN_SENDER_LOGIN_KERBEROS_H
#define PGLSN_SENDER_LOGIN_KERBEROS_H

#include "sender/config.h"

/* It asks no KDC. Call it before any thread is started. */
extern bool kerberos_prepare(const Config *config, Failure *failure);

#endif
