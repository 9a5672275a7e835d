#include "postgres.h"

#include "store/installation.h"
#include "settings/settings.h"
#include "upstream/remote/visit.h"
#include "server/problem.h"

void
remote_visit_begin(RemoteVisit *visit, ConnectionIdle idle)
{
	const RelaySettings *settings = settings_for_database();
	Installation installation;

	if (!settings->remote[0])
		PROBLEM_RAISE(REMOTE_NOT_SET);
	settings_validate_slot(settings);
	if (!installation_read(&installation))
		elog(ERROR, "extension pglsn_kafka is not installed");
	visit->slot = pstrdup(settings->slot[0] ? settings->slot : installation.default_slot);
	visit->rules = remote_rules_load(settings, visit->slot);
	remote_state_read(&visit->state);
	visit->server = remote_open(settings->remote, idle);
	remote_read_status(visit->server, visit->slot, &visit->status);
	visit->plugin = visit->status.has_slot ? visit->status.slot.plugin
										   : settings_plugin_name(settings_decoder(settings));
}

/* Each wait heeds a cancel by itself. */
static void
do_nothing(void)
{
}

void
remote_visit_run(void (*visitor)(const RemoteVisit *, void *), void *argument)
{
	RemoteVisit visit;

	PG_TRY();
	{
		remote_visit_begin(&visit, do_nothing);
		visitor(&visit, argument);
	}
	PG_CATCH();
	{
		connection_close_all();
		PG_RE_THROW();
	}
	PG_END_TRY();
	connection_close_all();
}

bool
remote_visit_is_to_known_server(const RemoteVisit *visit)
{
	if (!visit->server->timelines)
		remote_identify(visit->server, &visit->state);
	return visit->server->system_identifier == visit->state.system_identifier &&
		   visit->server->database == visit->state.database;
}
