/*
 * The relay's walsender is known by its application_name. Another client can give that name too,
 * but it must have logged in, and max_wal_senders bounds how many can.
 */
#include "postgres.h"

#include <sys/socket.h>

#include "libpq/auth.h"
#include "replication/walsender.h"

#include "source/connection.h"
#include "source/walsender_socket.h"

/* Linux caps this at net.core.wmem_max, and then doubles it. */
#define SEND_BUFFER_BYTES (1024 * 1024)

static ClientAuthentication_hook_type previous_hook;

static void
on_login(Port *port, int status)
{
	const int size = SEND_BUFFER_BYTES;

	if (previous_hook)
		previous_hook(port, status);

	/* If the kernel refuses, the socket works as it did. */
	if (status == STATUS_OK && am_db_walsender && port->laddr.addr.ss_family == AF_UNIX &&
		port->application_name && strcmp(port->application_name, CONNECTION_APPLICATION_NAME) == 0)
		(void) setsockopt(port->sock, SOL_SOCKET, SO_SNDBUF, &size, sizeof(size));
}

void
walsender_socket_install_hooks(void)
{
	previous_hook = ClientAuthentication_hook;
	ClientAuthentication_hook = on_login;
}
