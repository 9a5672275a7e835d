/*
 * From the options file and the setting to the properties that the sender gets:
 *
 *   properties.c        reads each text into a list of Property, the file's first
 *   java_client.c       turns the Java client's names and values into librdkafka's; jaas.c helps
 *   allow_list.c        refuses what is unsafe, and keeps the last value of each name
 *   option_mistakes.c   finds what a user cannot have meant, such as a misspelt name
 *   this file           checks that the properties of a login are complete
 *
 * So the line sasl.jaas.config=...PlainLoginModule required username="a" password="b"; becomes the
 * options sasl.username and sasl.password. Both are secret, so kafka_options_redact() masks their
 * values in whatever librdkafka later says.
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/hashfn.h"
#include "lib/stringinfo.h"

#include "settings/kafka/allow_list.h"
#include "settings/kafka/jaas.h"
#include "settings/kafka/kafka_options.h"

#define MAX_FILE_SIZE (1024 * 1024)

/* Shorter secrets are masked only as whole words, or the gaps in other words would spell them. */
#define DISTINCTIVE_LENGTH 8

/* Returns NULL, or why the file cannot be read. A server's working directory is its data's. */
static const char *
read_file(const char *path, StringInfo contents)
{
	/* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
	int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	const char *fault = NULL;
	struct stat status;
	char block[8192];
	ssize_t length;

	initStringInfo(contents);
	if (descriptor < 0)
		return pstrdup(strerror(errno));
	if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode))
		fault = "Not a regular file";
	while (!fault && (length = read(descriptor, block, sizeof(block))) != 0)
	{
		if (length < 0)
			fault = pstrdup(strerror(errno));
		else if (contents->len + length > MAX_FILE_SIZE)
			fault = "File is larger than 1 MB";
		else
			appendBinaryStringInfo(contents, block, (int) length);
	}
	close(descriptor);
	return fault;
}

static Problem *
parse_file(const char *path, List **properties)
{
	StringInfoData contents;
	const char *fault = read_file(path, &contents);
	Problem *problem;

	if (!fault)
		return properties_parse_file(contents.data, contents.len, properties);
	problem =
		setting_problem(psprintf("Could not read file \"%s\": %s.", path, fault),
						"The server's operating system user must be able to read it. A relative "
						"path starts at the data directory.");
	return setting_problem_place(problem, true);
}

static Problem *
parse(const RelaySettings *settings, List **options, List **ignored)
{
	const char *path = settings->kafka_options_file;
	List *properties = NIL, *unused;
	Problem *problem = *path ? parse_file(path, &properties) : NULL;

	problem = setting_problem_join(problem,
								   properties_parse_setting(settings->kafka_options, &properties));
	return setting_problem_join(problem, allow_list_apply(properties, settings->schema_registry[0],
														  options, ignored ? ignored : &unused));
}

static Problem *
parse_setting(const char *text, bool has_registry, List **options)
{
	return parse(&(RelaySettings){.kafka_options = pstrdup(text),
								  .kafka_options_file = "",
								  .schema_registry = has_registry ? "some" : ""},
				 options, NULL);
}

/* The value of a property, or NULL. */
static const char *
value_of(const List *options, const char *name)
{
	foreach_ptr(const KafkaOption, option, options)
		if (strcmp(option->name, name) == 0)
			return option->value;
	return NULL;
}

/* librdkafka skips leading space, ignores case, and itself refuses a value that goes on wrongly. */
static bool
value_begins(const List *options, const char *name, const char *prefix)
{
	const char *value = value_of(options, name);

	return value &&
		   pg_strncasecmp(value + strspn(value, " \t\n\v\f\r"), prefix, strlen(prefix)) == 0;
}

bool
kafka_options_use_aws(const List *options)
{
	return value_begins(options, "sasl.oauthbearer.method", JAAS_METHOD_AWS);
}

static Problem *
check_registry_login(const List *options)
{
	static const char *const needs[][3] = {
		{"basic.auth.credentials.source", "USER_INFO", "basic.auth.user.info"},
		{"basic.auth.credentials.source", "SASL_INHERIT", "sasl.password"},
		{"bearer.auth.credentials.source", "STATIC_TOKEN", "bearer.auth.token"},
		{"bearer.auth.credentials.source", "SASL_OAUTHBEARER_INHERIT", "sasl.oauthbearer.method"}};
	const char *login = value_of(options, "basic.auth.user.info");
	bool is_oauth = value_begins(options, "bearer.auth.credentials.source", "OAUTHBEARER");

	if (login && login[0] &&
		(!strchr(login, ':') || strchr("\"'<{", login[0]) || properties_is_curly_quote(login)))
		return setting_problem(
			"Property \"basic.auth.user.info\" must be user:password, with no quotes or placeholders.",
			"Write the registry's key and secret with a colon between.");
	if (!is_oauth && value_of(options, "bearer.auth.issuer.endpoint.url"))
		return setting_problem(
			"Property \"bearer.auth.issuer.endpoint.url\" is set, but bearer.auth.credentials.source is not OAUTHBEARER.",
			"Set that, or remove the property.");
	for (size_t i = 0; i < lengthof(needs); i++)
		if (value_begins(options, needs[i][0], needs[i][1]) && !value_of(options, needs[i][2]))
			return setting_problem(psprintf("Property \"%s\" is %s, but %s is not set.",
											needs[i][0], needs[i][1], needs[i][2]),
								   "Set that, or remove the property.");
	return NULL;
}

/*
 * Whether the brokers' login is complete. Part of it may be in the file, and part in the setting.
 */
static Problem *
check_login(const List *options)
{
	const char *mechanism = value_of(options, "sasl.mechanisms");

	if (!value_begins(options, "security.protocol", "sasl"))
		return NULL;

	/* The default is GSSAPI. */
	if (mechanism ? strcmp(mechanism, "GSSAPI") == 0
				  : value_of(options, "sasl.kerberos.keytab") != NULL)
		return value_of(options, "sasl.kerberos.keytab")
				   ? NULL
				   : setting_problem("SASL GSSAPI needs a keytab; a ticket cache is not used.",
									 "Set sasl.kerberos.keytab, or keyTab in sasl.jaas.config.");
	if (!mechanism)
		return setting_problem(
			"Property \"security.protocol\" asks for SASL, but no mechanism is set.",
			"Set sasl.mechanism to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, "
			"OAUTHBEARER, AWS_MSK_IAM or GSSAPI.");
	if (strcmp(mechanism, "OAUTHBEARER") != 0)
	{
		if (value_of(options, "sasl.username") && value_of(options, "sasl.password"))
			return NULL;
		return setting_problem(psprintf("SASL %s needs a user name and a password.", mechanism),
							   "Set sasl.username and sasl.password in the file that "
							   "pglsn_kafka.kafka_options_file names.");
	}
	if (kafka_options_use_aws(options) ||
		(value_begins(options, "sasl.oauthbearer.method", "oidc") &&
		 value_of(options, "sasl.oauthbearer.token.endpoint.url") &&
		 value_of(options, "sasl.oauthbearer.client.id") &&
		 value_of(options, "sasl.oauthbearer.client.secret")) ||
		value_begins(options, "enable.sasl.oauthbearer.unsecure.jwt", "t") ||
		value_begins(options, "enable.sasl.oauthbearer.unsecure.jwt", "1"))
		return NULL;
	return setting_problem(
		"SASL OAUTHBEARER has no source of tokens.",
		"Set sasl.oauthbearer.method=oidc, sasl.oauthbearer.token.endpoint.url, "
		"sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret. For Amazon MSK, set sasl.mechanism=AWS_MSK_IAM.");
}

List *
kafka_options_load(const RelaySettings *settings)
{
	List *options;
	Problem *problem = parse(settings, &options, NULL);

	if (!problem &&
		(problem = setting_problem_join(check_login(options), check_registry_login(options))))
		setting_problem_place(problem, settings->kafka_options_file[0] != '\0');
	setting_problem_raise("kafka_options", problem);
	return options;
}

Problem *
kafka_options_check(const char *text)
{
	List *options;

	return parse_setting(text, false, &options);
}

const char *
kafka_options_find_secret(const char *text)
{
	List *options;

	parse_setting(text, true, &options);
	foreach_ptr(const KafkaOption, option, options)
		if (option->secret)
			return option->name;
	return NULL;
}

const char *
kafka_options_find_unprotected(const RelaySettings *settings)
{
	static const char *const names[] = {
		"sasl.mechanisms",			"sasl.username",		 "ssl.ca.location",		   "ssl.ca.pem",
		"ssl.certificate.location", "ssl.keystore.location", "ssl.truststore.location"};
	const List *options = kafka_options_load(settings);

	for (size_t i = 0; i < lengthof(names); i++)
		if (value_of(options, names[i]) && !value_of(options, "security.protocol"))
			return names[i];
	return NULL;
}

const char *
kafka_options_list_ignored(const RelaySettings *settings)
{
	List *options, *ignored;
	StringInfoData names;

	parse(settings, &options, &ignored);
	initStringInfo(&names);
	foreach_ptr(const Property, property, ignored)
		appendStringInfo(&names, "%s%s", names.len ? ", " : "", properties_label(property));
	return ignored ? names.data : NULL;
}

/* The length of the longest secret that starts at text[offset], or 0. */
static size_t
secret_at(const List *options, const char *text, size_t offset)
{
	size_t longest = 0;

	foreach_ptr(const KafkaOption, option, options)
	{
		size_t length = option->secret ? strlen(option->value) : 0;

		if (length <= longest || strncmp(text + offset, option->value, length) != 0)
			continue;
		if (length >= DISTINCTIVE_LENGTH ||
			((offset == 0 || !isalnum((unsigned char) text[offset - 1])) &&
			 !isalnum((unsigned char) text[offset + length])))
			longest = length;
	}
	return longest;
}

char *
kafka_options_redact(const List *options, const char *text)
{
	StringInfoData redacted;

	initStringInfo(&redacted);
	for (size_t offset = 0; text[offset];)
	{
		size_t length = secret_at(options, text, offset);

		if (length > 0)
			appendStringInfoString(&redacted, "[redacted]");
		else
			appendStringInfoChar(&redacted, text[offset]);
		offset += Max(length, 1);
	}
	return redacted.data;
}

static uint64
digest_file(const char *path, uint64 digest)
{
	StringInfoData contents;

	if (read_file(path, &contents))
		return hash_combine64(digest, 0);
	return hash_bytes_extended((const unsigned char *) contents.data, contents.len, digest);
}

uint64
kafka_options_digest_files(const RelaySettings *settings, uint64 digest)
{
	List *options;

	if (settings->kafka_options_file[0] != '\0')
		digest = digest_file(settings->kafka_options_file, digest);
	if (parse(settings, &options, NULL))
		return digest;
	foreach_ptr(const KafkaOption, option, options)
		if (allow_list_is_path(option->name))
			digest = digest_file(option->value, digest);
	return digest;
}
