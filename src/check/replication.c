/*
 * The parts of check() for a relay that reads this server: whether it can log in to a walsender and
 * use its plugin, where it needs to, and whether its slot would survive a failover.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "replication/walsender.h"
#include "utils/builtins.h"
#include "utils/varlena.h"

#include "check/check.h"
#include "common/clock.h"
#include "source/connection_setup.h"
#include "server/problem.h"

#define LOGIN_TIMEOUT_MS 3000

static Instant login_deadline;

static int
count_senders(void)
{
	return atoi(check_value("SELECT count(*) FROM pg_stat_replication"));
}

/* The role of the relay's own walsender, or NULL if it has none. */
static const char *
streaming_role(const Check *check)
{
	if (!check->relay || check->relay->state != RELAY_STREAMING || !check->slot)
		return NULL;
	return check_value("SELECT usename FROM pg_stat_replication WHERE pid = $1::int",
					   psprintf("%d", check->slot->active_pid));
}

/* If the relay needs none, this adds the part's row, and the caller has nothing left to do. */
static bool
needs_walsender(Check *check)
{
	if (!check->needs_walsender)
		check_ok(check, "the decoder needs no replication connection");
	return check->needs_walsender;
}

void
check_wal_senders(Check *check)
{
	int used = count_senders();
	const char *detail = psprintf("%d of %d WAL senders are in use", used, max_wal_senders);
	const char *hint =
		psprintf("ALTER SYSTEM SET max_wal_senders = %d;" THEN_RESTART, max_wal_senders + 4);

	if (!needs_walsender(check))
		return;
	if (used < max_wal_senders)
		check_ok(check, "%s", detail);
	else if (streaming_role(check))
		check_warning(check, hint, "%s, so a relay that reconnects may find none free", detail);
	else
		check_error(check, hint, "%s, and the relay needs one", detail);
}

static void
watch_login(void)
{
	CHECK_FOR_INTERRUPTS();
	if (clock_now() > login_deadline)
		PROBLEM_RAISE(LOGIN_CHECK_SLOW, LOGIN_TIMEOUT_MS / 1000);
}

void
check_login(Check *check)
{
	if (!needs_walsender(check))
		return;

	/* With no sender to spare, the relay's own connection is the only test there can be. */
	if (count_senders() < max_wal_senders || !(check->role = streaming_role(check)))
	{
		Connection *connection;

		login_deadline = clock_after(clock_now(), LOGIN_TIMEOUT_MS);
		connection = connection_open(check->settings->conninfo, check->plugin, watch_login);
		check->role = pstrdup(PQuser(connection->libpq));
		connection_close(connection);
	}
	check_ok(check, "role \"%s\" can log in for replication", check->role);
}

void
check_plugin(Check *check)
{
	if (strcmp(check->plugin, EXTENSION_NAME) == 0)
		check_ok(check, "the native decoder is built in");
	else if (strcmp(check->plugin, "wal2json") != 0)
		check_error(check, "Set pglsn_kafka.slot to another name.",
					"slot \"%s\" uses the output plugin \"%s\", which the relay cannot read",
					check->slot_name, check->plugin);
	else
	{
		slot_require_wal2json(check->slot ? "" : " # or set pglsn_kafka.decoder = native");
		if (settings_decoder(check->settings) == DECODER_NATIVE)
			check_warning(check, "SELECT pglsn_kafka.switch_decoder('native');",
						  "pglsn_kafka.decoder is native, but slot \"%s\" still uses wal2json",
						  check->slot_name);
		else
			check_ok(check, "the output plugin wal2json is installed");
	}
}

/*
 * The output_plugin_libraries that this role would get at login. It cannot be asked for on the
 * role's own connection, since only a superuser may SHOW it.
 */
static List *
plugins_allowed_for(const char *role)
{
	const char *text = check_value(
		"SELECT substr(entry, strpos(entry, '=') + 1) "
		"FROM pg_db_role_setting, unnest(setconfig) AS entry "
		"WHERE starts_with(entry, 'output_plugin_libraries=') "
		"AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = $1)) "
		"AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database())) "
		"ORDER BY setrole DESC, setdatabase DESC",
		role);
	List *plugins = NIL;

	SplitGUCList(pstrdup(text ? text : check_setting("output_plugin_libraries")), ',', &plugins);
	return plugins;
}

void
check_plugin_allowed(Check *check)
{
	const char *list = "";
	List *plugins;

	if (!needs_walsender(check))
		return;
	if (!check_setting("output_plugin_libraries"))
	{
		check_ok(check, "this server allows every output plugin");
		return;
	}
	if (!check->role)
	{
		check_warning(check, "Follow the hint for login.", "not tested, because the login failed");
		return;
	}
	if (check_value("SELECT 1 FROM pg_roles WHERE rolname = $1 AND rolsuper", check->role))
	{
		check_ok(check, "as a superuser, the relay allows \"%s\" for its own connection",
				 check->plugin);
		return;
	}
	plugins = plugins_allowed_for(check->role);
	foreach_ptr(const char, plugin, plugins)
	{
		if (strcmp(plugin, check->plugin) == 0)
		{
			check_ok(check, "role \"%s\" may use \"%s\"", check->role, check->plugin);
			return;
		}
		list = psprintf("%s%s, ", list, quote_literal_cstr(plugin));
	}
	check_error(check,
				psprintf("ALTER ROLE %s SET output_plugin_libraries = %s%s;",
						 quote_identifier(check->role), list, quote_literal_cstr(check->plugin)),
				"\"%s\" is not in output_plugin_libraries for role \"%s\"", check->plugin,
				check->role);
}

void
check_synchronous_standby(Check *check)
{
	if (check->needs_walsender && connection_would_be_synchronous(check->settings->conninfo))
		check_error(
			check,
			"List the real standbys by name: ALTER SYSTEM SET synchronous_standby_names = "
			"'FIRST 1 (standby1, standby2)';" THEN_RELOAD,
			"synchronous_standby_names would take the relay for a standby, so commits would "
			"wait for Kafka; the relay does not run like this");
	else
		check_ok(check, "no commit waits for the relay");
}

static void
check_failover_on_standby(Check *check)
{
	const SlotInfo *slot = check->slot;

	if (slot && !slot->synced)
		check_warning(check, "Drop it as the row orphaned_slots says; it is then copied anew.",
					  "slot \"%s\" is not synchronized from the primary, because this server has "
					  "one of its own by that name",
					  check->slot_name);
	else if (slot && !slot->temporary && !slot->invalidated)
		check_ok(check, "slot \"%s\" is synchronized from the primary", check->slot_name);
	else
		check_warning(check,
					  "On this standby, set sync_replication_slots = on, hot_standby_feedback = on "
					  "and primary_slot_name, and put a dbname in primary_conninfo.",
					  "slot \"%s\" is not synchronized from the primary, so the relay would be "
					  "blocked after a promotion",
					  check->slot_name);
}

/* The first of these slots that has no standby on it, or NULL. */
static const char *
find_idle_slot(const char *names)
{
	List *list = NIL;
	SlotInfo slot;

	SplitIdentifierString(pstrdup(names), ',', &list);
	foreach_ptr(const char, name, list)
		if (!slot_inspect(name, &slot) || slot.active_pid == 0 || slot.invalidated)
			return name;
	return NULL;
}

void
check_idle_standby(Check *check, const char *slot)
{
	check_error(check, "Start that standby, or take its slot out of synchronized_standby_slots.",
				"events wait for slot \"%s\" of synchronized_standby_slots, which no standby "
				"is using",
				slot);
}

static void
check_failover_on_primary(Check *check)
{
	const char *awaited = check_setting("synchronized_standby_slots");
	const char *idle = find_idle_slot(awaited);
	const char *physical =
		check_value("SELECT string_agg(slot_name, ', ' ORDER BY slot_name) "
					"FROM pg_replication_slots WHERE slot_type = 'physical' AND NOT temporary");

	if (idle)
		check_idle_standby(check, idle);
	else if (check->slot && !check->slot->failover)
		check_warning(check, "SELECT pglsn_kafka.restart();",
					  "slot \"%s\" is not marked for failover, so no standby copies it",
					  check->slot_name);
	else if (awaited[0] == '\0')
		check_warning(
			check,
			physical ? psprintf("ALTER SYSTEM SET synchronized_standby_slots = "
								"'%s';" THEN_RELOAD,
								physical)
					 : "Give each standby a primary_slot_name, and list those in "
					   "synchronized_standby_slots.",
			"synchronized_standby_slots is empty, so Kafka may get events that a failover "
			"then erases");
	else
		check_ok(check, "events wait for the standbys on %s; run check() there too", awaited);
}

void
check_failover(Check *check)
{
	const char *awaited = check_setting("synchronized_standby_slots");

	/* A walsender with no database is a physical one. */
	bool has_standby = check_value(
		"SELECT 1 FROM pg_replication_slots WHERE slot_type = 'physical' AND NOT temporary "
		"UNION ALL SELECT 1 FROM pg_stat_replication AS r JOIN pg_stat_activity AS a USING (pid) "
		"WHERE a.datid IS NULL AND r.state IN ('catchup', 'streaming')");

	if (!has_standby && !RecoveryInProgress() && (!awaited || awaited[0] == '\0'))
		check_ok(check, "this server has no standby");
	else if (!HAVE_FAILOVER_SLOTS)
		check_warning(
			check,
			"Upgrade to PostgreSQL 17, or call pglsn_kafka.flush() before a switchover "
			"and pglsn_kafka.reset_slot() after it.",
			"before PostgreSQL 17 no standby copies a slot, so the relay would be blocked "
			"after a failover");
	else if (RecoveryInProgress())
		check_failover_on_standby(check);
	else
		check_failover_on_primary(check);
}
