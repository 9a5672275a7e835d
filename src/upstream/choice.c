/*
 * pglsn_kafka.remote decides. A relay stops when that setting changes, so its choice holds for
 * life.
 */
#include "postgres.h"

#include "settings/settings.h"
#include "upstream/choice.h"
#include "upstream/local/methods.h"
#include "upstream/local/visit.h"
#include "upstream/remote/methods.h"
#include "upstream/remote/visit.h"

Upstream *
upstream_create(void)
{
	return settings_relay.remote[0] ? remote_upstream_create(settings_relay.remote)
									: local_upstream_create();
}

/* The setting is read once: another session may commit a change to it at any moment. */
void
upstream_visit(Visitor visitor, void *argument, void (*authorize_remote)(void))
{
	bool is_remote = settings_name_remote();

	if (is_remote)
		authorize_remote();
	(is_remote ? remote_visit_run : local_visit_run)(visitor, argument);
}
