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

void
upstream_visit(Visitor visitor, void *argument)
{
	(settings_name_remote() ? remote_visit_run : local_visit_run)(visitor, argument);
}
