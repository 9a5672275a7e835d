/*
 * Logs in without blocking, so that a server that does not answer holds up no shutdown. Used that
 * way, libpq keeps no time limit and would look up host names itself, which blocks. So this file
 * goes through the hosts and their addresses, each with a limit, and turns a refusal into an error
 * with the fix.
 */
#include "postgres.h"

#include <sys/stat.h>
#include <unistd.h>

#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "commands/dbcommands.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/postmaster.h"
#include "utils/varlena.h"

#include "common/clock.h"
#include "source/login.h"
#include "source/resolver.h"
#include "server/problem.h"

#define OWN_TIMEOUT_MS 30000
#define REMOTE_TIMEOUT_MS 10000

/* One address of one host. NULL leaves a part as the connection string has it. */
typedef struct Target
{
	const char *host;
	const char *address;
	const char *port;
} Target;

bool
login_await(PGconn *libpq, int event, void (*idle)(void))
{
	int events = WaitLatchOrSocket(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH | event,
								   PQsocket(libpq), 100, PG_WAIT_EXTENSION);

	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
	idle();
	return (events & event) != 0;
}

char *
login_error(const PGconn *libpq)
{
	const char *text = PQerrorMessage(libpq);

	return pnstrdup(text, strcspn(text, "\n"));
}

static char *
option_of(PQconninfoOption *options, const char *keyword)
{
	char *value = NULL;

	for (const PQconninfoOption *option = options; option && option->keyword; option++)
		if (strcmp(option->keyword, keyword) == 0 && option->val)
			value = pstrdup(option->val);
	PQconninfoFree(options);
	return value;
}

char *
login_option(const char *conninfo, const char *keyword)
{
	return option_of(PQconninfoParse(conninfo, NULL), keyword);
}

static const char *
own_host(void)
{
	List *names;

	if (SplitDirectoriesString(pstrdup(Unix_socket_directories), ',', &names) && names)
		return linitial(names);
	if (SplitGUCList(pstrdup(ListenAddresses), ',', &names) && names &&
		strcmp(linitial(names), "*") != 0)
		return linitial(names);
	return "localhost";
}

/* In both of these, libpq expands the first dbname, and later keywords override earlier ones. */
static PGconn *
start_to_own(const Login *login)
{
	MemoryContext caller = CurrentMemoryContext;
	bool own_transaction = !IsTransactionState();
	const char *user, *database;

	if (own_transaction)
		StartTransactionCommand();
	MemoryContextSwitchTo(caller);
	user = GetUserNameFromId(BOOTSTRAP_SUPERUSERID, false);
	database = get_database_name(MyDatabaseId);
	if (own_transaction)
		CommitTransactionCommand();
	MemoryContextSwitchTo(caller);
	return PQconnectStartParams(
		(const char *const[]){"host", "port", "user", "application_name", "dbname", "dbname",
							  "replication", "client_encoding", NULL},
		(const char *const[]){own_host(), psprintf("%d", PostPortNumber), user,
							  login->application_name,
							  login->conninfo[0] ? login->conninfo : "dbname=''", database,
							  "database", GetDatabaseEncodingName(), NULL},
		true);
}

/* The keepalives are for waits that have no limit of their own. */
static PGconn *
start_to_remote(const Login *login, const Target *target)
{
	return PQconnectStartParams(
		(const char *const[]){"keepalives_idle", "keepalives_interval", "keepalives_count",
							  "dbname", "host", "hostaddr", "port", "replication",
							  "client_encoding", NULL},
		(const char *const[]){"10", "5", "3", login->conninfo, target->host, target->address,
							  target->port, login->for_replication ? "database" : "false",
							  pg_encoding_to_char(login->client_encoding), NULL},
		true);
}

static const char *
setting_of(const Login *login)
{
	return login->is_remote ? "pglsn_kafka.remote" : "pglsn_kafka.conninfo";
}

/* Why libpq took no password from the file, which it tells only the standard error; or NULL. */
static const char *
passfile_hint(const Login *login, PGconn *libpq)
{
	const char *path = option_of(PQconninfo(libpq), "passfile");
	struct stat status;

	if (!path || !PQconnectionNeedsPassword(libpq))
		return NULL;
	if (stat(path, &status) != 0 || access(path, R_OK) != 0)
	{
		const char *reason = strerror(errno);

		return login_option(login->conninfo, "passfile")
				   ? psprintf("The passfile \"%s\" of %s cannot be read: %s.", path,
							  setting_of(login), reason)
				   : NULL;
	}
	if (status.st_mode & (S_IRWXG | S_IRWXO))
		return psprintf(
			"The passfile \"%s\" has mode %04o, and is ignored unless only its owner may "
			"read it. Run chmod 0600 on it.",
			path, (unsigned) status.st_mode & 07777);
	return psprintf("The passfile \"%s\" has no line for this login. Add *:*:*:%s:<password>, or "
					"name another user in %s.",
					path, PQuser(libpq), setting_of(login));
}

static const char *
noun_of(const Login *login)
{
	return login->is_remote ? "connection to the remote server" : "replication connection";
}

/* PostgreSQL knows the parameter `replication`, so only a pooler calls it unsupported. */
static bool
is_refusal_of_replication(const char *message)
{
	const char *reason = strstr(message, " 08P01: ");

	return (reason || (reason = strstr(message, " 0A000: "))) && strstr(reason, "replication");
}

/* libpq shows the SQLSTATE of a refused login only inside its verbose message. */
static void
raise_if_refused(const Login *login, PGconn *libpq)
{
	const char *hint = passfile_hint(login, libpq);
	const char *message = login_error(libpq);

	if (is_refusal_of_replication(message))
		PROBLEM_RAISE(POOLER, setting_of(login), message);
	if (PQconnectionNeedsPassword(libpq) || strstr(message, " 28000: ") ||
		strstr(message, " 28P01: ") || strstr(message, " 42501: "))
		problem_raise_hint(
			PROBLEM(LOGIN_REFUSED, noun_of(login), message), "%s",
			hint ? hint
				 : psprintf("Name a role with REPLICATION, and a passfile, in %s. In "
							"pg_hba.conf its line must name the database, not \"replication\".",
							setting_of(login)));
	if (strstr(message, " 3D000: "))
		problem_raise_hint(PROBLEM(DATABASE_REFUSED, noun_of(login), message),
						   "Correct the dbname in %s.", setting_of(login));
}

/* Returns NULL, or what went wrong if another address may do better. */
static const char *
attempt(const Login *login, const Target *target, int timeout_ms, PGconn **place)
{
	Instant deadline = clock_after(clock_now(), timeout_ms);
	PostgresPollingStatusType status = PGRES_POLLING_WRITING;
	PGconn *libpq;

	PQfinish(*place);
	*place = NULL;
	if (!(*place = libpq = target ? start_to_remote(login, target) : start_to_own(login)))
		PROBLEM_RAISE(OUT_OF_MEMORY);
	PQsetErrorVerbosity(libpq, PQERRORS_VERBOSE);
	while (status != PGRES_POLLING_OK)
	{
		if (status == PGRES_POLLING_FAILED || PQstatus(libpq) == CONNECTION_BAD)
		{
			raise_if_refused(login, libpq);
			return login_error(libpq);
		}
		if (login_await(libpq,
						status == PGRES_POLLING_READING ? WL_SOCKET_READABLE : WL_SOCKET_WRITEABLE,
						login->idle))
			status = PQconnectPoll(libpq);
		else if (clock_now() > deadline)
			return psprintf("\"%s\" did not answer within %d seconds", PQhost(libpq),
							timeout_ms / 1000);
	}
	PQsetErrorVerbosity(libpq, PQERRORS_TERSE);
	PQsetnonblocking(libpq, 1);
	return NULL;
}

static const char *
attempt_host(const Login *login, Target target, int timeout_ms, PGconn **libpq)
{
	const char *problem;
	List *addresses;

	if (strchr("/@", target.host[0]))
		return attempt(login, &target, timeout_ms, libpq);
	if (!(addresses = resolver_find(target.host, timeout_ms, login->idle, &problem)))
		return psprintf("could not look up host name \"%s\": %s", target.host, problem);
	foreach_ptr(const char, address, addresses)
	{
		target.address = address;
		if (!(problem = attempt(login, &target, timeout_ms, libpq)))
			break;
	}
	return problem;
}

/* Without blocking, libpq would wait for the first of several hosts for ever. */
static const char *
attempt_hosts(const Login *login, PGconn **libpq)
{
	char *hosts = login_option(login->conninfo, "host");
	char *ports = login_option(login->conninfo, "port");
	const char *seconds = login_option(login->conninfo, "connect_timeout");
	int timeout_ms =
		seconds && atoi(seconds) > 0 ? Min(atoi(seconds), 3600) * 1000 : REMOTE_TIMEOUT_MS;
	const char *problems = NULL;
	Target target = {0};

	if (!hosts || login_option(login->conninfo, "hostaddr"))
		return attempt(login, &target, timeout_ms, libpq);
	while ((target.host = strsep(&hosts, ",")))
	{
		const char *problem;

		if (ports && !(target.port = strsep(&ports, ","))[0])
			target.port = DEF_PGPORT_STR;
		if (!(problem = attempt_host(login, target, timeout_ms, libpq)))
			return NULL;
		problems = problems ? psprintf("%s; %s", problems, problem) : problem;
	}
	return problems;
}

void
login_run(const Login *login, PGconn **libpq)
{
	const char *problem = login->is_remote ? attempt_hosts(login, libpq)
										   : attempt(login, NULL, OWN_TIMEOUT_MS, libpq);

	if (problem)
		problem_raise(login->is_remote ? PROBLEM(REMOTE_CONNECT_FAILED, problem)
									   : PROBLEM(CONNECT_FAILED, problem));
}
