/*
 * The library's entry. It defines the settings and, if the library is preloaded, installs the hooks
 * and registers the launcher, from which the other workers descend. docs/architecture.md is the
 * map.
 */
#include "postgres.h"

#include "commands/extension.h"
#include "fmgr.h"
#include "miscadmin.h"

#include "ddl/hooks.h"
#include "api/lifecycle.h"
#include "catalog/schema_owner_check.h"
#include "launcher/launcher.h"
#include "server/shared.h"
#include "server/sql.h"
#include "server/wakeup.h"
#include "settings/definitions.h"
#include "source/walsender_socket.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	/*
	 * Without preloading no hook sees CREATE EXTENSION, so look before its script calls anything.
	 */
	if (creating_extension && !OidIsValid(sql_own_table("installation")))
		schema_owner_check_refuse();
	definitions_install();
	if (!process_shared_preload_libraries_in_progress)
		return;
	shared_install_hooks();
	lifecycle_install_hooks();

	/* pg_upgrade must find the cluster as it left it. */
	if (IsBinaryUpgrade)
		return;
	ddl_hooks_install();
	wakeup_install_hooks();
	walsender_socket_install_hooks();
	launcher_register();
}
