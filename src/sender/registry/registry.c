/*
 * From the top: one call of the API, with its login and its list of URLs; the wording of its
 * failures; the search for rules; and the two kinds of request, which register one of the relay's
 * schemas, or fetch a subject's latest with those that it refers to. All of it runs on a call's
 * thread.
 */
#include <stdatomic.h>
#include <jansson.h>

#include "sender/http.h"
#include "sender/login/oauth.h"
#include "sender/login/sasl.h"
#include "sender/registry/registry.h"

#define MOST_REFERENCES 200
#define CONTENT_TYPE "application/vnd.schemaregistry.v1+json"
#define MOST_URLS 16
#define RULE_SETS 3

static TokenCache tokens = {.lock = PTHREAD_MUTEX_INITIALIZER};

typedef struct RegistryAnswer
{
	long status;  /* 0 if there is none, and then there is a failure */
	json_t *json; /* the caller's; NULL if the body is something else */
} RegistryAnswer;

#define FAIL(hint, ...) failure_set(&request->failure, PROBLEM_REGISTRY_FAILED, hint, __VA_ARGS__)

/* A member that is a string, or `otherwise`. */
static const char *
text_or(const json_t *object, const char *name, const char *otherwise)
{
	const char *text = json_string_value(json_object_get(object, name));

	return text ? text : otherwise;
}

/* Whether Confluent's client would try again after this status. 0 is no answer at all. */
static bool
is_transient(long status)
{
	return status == 0 || status == 408 || status == 429 || status == 500 ||
		   (status >= 502 && status <= 504);
}

static bool
set_bearer(const Config *config, Scratch *scratch, HttpRequest *request, Failure *failure)
{
	const char *source = "bearer.auth.credentials.source";
	const char *token = config_option(config, "bearer.auth.token");
	Failure renewal = {0};

	if (config_option_is(config, source, "SASL_OAUTHBEARER_INHERIT"))
		token = scratch_keep(scratch, sasl_token(config, &renewal).text);
	else if (config_option_is(config, source, "OAUTHBEARER"))
		token = scratch_keep(scratch,
							 oauth_token(&tokens, oauth_fetch_for_registry, config, &renewal).text);
	if (token)
		request->headers[0][1] = SCRATCH_FORMAT(scratch, "Bearer %s", token);
	return token || !failure_is_set(&renewal) ||
		   failure_set(failure, PROBLEM_REGISTRY_FAILED, renewal.hint,
					   "the schema registry's login fails: %s", renewal.message);
}

static void
set_basic(const Config *config, Scratch *scratch, HttpRequest *request)
{
	const char *login = config_option(config, "basic.auth.user.info");
	int length = login ? (int) strcspn(login, ":") : 0;

	if (config_option_is(config, "basic.auth.credentials.source", "SASL_INHERIT"))
	{
		request->user = config_option(config, "sasl.username");
		request->password = config_option(config, "sasl.password");
	}
	else if (login && login[0])
	{
		request->user = SCRATCH_FORMAT(scratch, "%.*s", length, login);
		request->password = login + length + (login[length] == ':');
	}
}

/*
 * Tries each URL in turn while the failure is transient, beginning with the one that was last used.
 */
static RegistryAnswer
try_urls(const Config *config, Scratch *scratch, HttpRequest *request, const char *path,
		 Failure *failure)
{
	static atomic_size_t preferred;
	static HttpPause pauses[MOST_URLS];
	char *list = SCRATCH_FORMAT(scratch, "%s", config->registry), *rest, *urls[MOST_URLS];
	size_t count = 0, first = atomic_load(&preferred);
	HttpResponse response = {.problem = "there is no URL"};

	while (count < MOST_URLS && (urls[count] = strtok_r(count ? NULL : list, ", \t\r\n", &rest)))
		count++;
	if (config_is_probe(config) && count > 1)
		request->timeout_ms /= (long) count;
	for (size_t i = 0; i < count && is_transient(response.status); i++)
	{
		const char *url = urls[(first + i) % count];

		request->url = SCRATCH_FORMAT(scratch, "%.*s%s",
									  (int) strlen(url) - (url[strlen(url) - 1] == '/'), url, path);
		request->pause = &pauses[(first + i) % count];
		response = http_fetch(request);
		scratch_keep(scratch, response.body);
		atomic_store(&preferred, (first + i) % count);
	}
	if (response.status == 401)
		oauth_distrust(&tokens);
	if (!response.status)
		failure_set(
			failure, PROBLEM_REGISTRY_FAILED,
			"Check that it is up, pglsn_kafka.schema_registry, and schema.registry.ssl.* in "
			"the options file.",
			"the schema registry cannot be reached: %s", response.problem);
	return (RegistryAnswer){response.status,
							response.status ? json_loads(response.body, 0, NULL) : NULL};
}

/* A body makes it a POST. The caller frees the answer's JSON. */
static RegistryAnswer
call_api(const Config *config, const char *path, const char *body, Failure *failure)
{
	HttpRequest request = {
		.body = body,
		.headers = {{"Authorization", NULL},
					{"Accept", CONTENT_TYPE ", application/json"},
					{"Content-Type", body ? CONTENT_TYPE : NULL},
					{"Confluent-Accept-Unknown-Properties", "true"},
					{"target-sr-cluster", config_option(config, "bearer.auth.logical.cluster")},
					{"Confluent-Identity-Pool-Id",
					 config_option(config, "bearer.auth.identity.pool.id")}},
		.takes_any_name = config_option_is(
			config, "schema.registry.ssl.endpoint.identification.algorithm", "none"),
		.timeout_ms = http_timeout_ms(config)};
	RegistryAnswer answer = {0};
	Scratch scratch = {0};

	if (!config->registry[strspn(config->registry, ", \t\r\n")])
		failure_set(failure, PROBLEM_REGISTRY_FAILED, "Set it to the registry's URL, and reload.",
					"pglsn_kafka.schema_registry is not set");
	else if (tls_files_open(config, TLS_FOR_REGISTRY, &request.tls, failure) &&
			 set_bearer(config, &scratch, &request, failure))
	{
		if (!request.headers[0][1])
			set_basic(config, &scratch, &request);
		answer = try_urls(config, &scratch, &request, path, failure);
	}
	scratch_free(&scratch);
	return answer;
}

/* The registry's own word that it has no such thing. A proxy's 404 has no such code. */
static bool
is_absent(RegistryAnswer answer)
{
	return answer.status == 404 &&
		   json_integer_value(json_object_get(answer.json, "error_code")) / 100 == 404;
}

/*
 * Sets the request's result and failure by an answer that is not the one wanted. The registry's
 * words are left out for a refused login, since they may quote it.
 */
static void
explain(SchemaRequest *request, const char *subject, RegistryAnswer answer)
{
	const char *words = text_or(answer.json, "message", "no reason given");

	request->result = is_transient(answer.status)					 ? SCHEMA_UNANSWERED
					  : answer.status == 401 || answer.status == 403 ? SCHEMA_FORBIDDEN
																	 : SCHEMA_REFUSED;
	request->is_absent = is_absent(answer);
	if (answer.status == 401)
		FAIL("Check basic.auth.user.info or bearer.auth.* in the options file.",
			 "the schema registry refuses the login (401)");
	else if (answer.status == 403)
		FAIL("Check the login in the options file, and its rights on the subject.",
			 "the schema registry forbids the use of subject \"%.200s\" (403)", subject);
	else if (is_absent(answer))
		FAIL(request->own_schema ? "Register it, or remove auto.register.schemas=false."
								 : "Register one. If the subject is wrong, see docs/registry.md.",
			 "the schema registry has no %sschema in subject \"%.200s\"",
			 request->own_schema ? "such " : "", subject);
	else if (answer.status == 409)
		FAIL(
			"Lower the subject's compatibility level until it is registered, as to NONE.",
			"the schema registry finds the table's schema incompatible with subject \"%.200s\" (409: %.300s)",
			subject, words);
	else if (answer.status == 422 || request->result == SCHEMA_UNANSWERED)
		FAIL(answer.status == 422 ? "Check the subject's name and mode." : "See its log.",
			 "the schema registry answers with status %ld for subject \"%.200s\" (%.300s)",
			 answer.status, subject, words);
	else
	{
		request->result = SCHEMA_UNANSWERED;
		FAIL("Check pglsn_kafka.schema_registry. Apicurio's URL ends in /apis/ccompat/v7.",
			 "the answer, with status %ld, is not a schema registry's", answer.status);
	}
}

static RegistryAnswer
call_about(SchemaRequest *request, const char *resource, const char *subject, const char *rest,
		   const char *body)
{
	char *escaped = http_escape(subject),
		 *path = memory_format("/%s/%s%s", resource, escaped, rest);
	RegistryAnswer answer = call_api(request->config, path, body, &request->failure);

	free(path);
	free(escaped);
	return answer;
}

/* Returns an object that has a schema's id, or NULL. */
static json_t *
call_for_schema(SchemaRequest *request, const char *subject, const char *rest, const char *body)
{
	RegistryAnswer answer = call_about(request, "subjects", subject, rest, body);
	const json_t *id = json_object_get(answer.json, "id");

	if (answer.status / 100 == 2 && json_is_integer(id) && json_integer_value(id) >= 0 &&
		json_integer_value(id) <= INT32_MAX && (body || text_or(answer.json, "schema", NULL)))
		return answer.json;
	explain(request, subject, answer);
	json_decref(answer.json);
	return NULL;
}

/*
 * Asks for something that only tells of rules. Confluent's serializers make no such call, so a
 * registry may lack it or forbid it to a producer, and `found` is then NULL. False is no answer.
 *
 * Once a rule was seen, only the registry's word lifts it. Otherwise the 404 or the login page of a
 * proxy in front of a registry that is restarting would let the held records out in the clear.
 */
static bool
call_for_rules(SchemaRequest *request, RulePlace place, json_t **found)
{
	RegistryAnswer answer =
		place == RULE_IN_CONFIG
			? call_about(request, "config", request->subject, "?defaultToGlobal=true", NULL)
			: call_about(request, "subjects", request->subject, "/versions/latest", NULL);
	bool is_answered =
		request->rule == place
			? (answer.status == 200 && json_is_object(answer.json)) || is_absent(answer)
			: !is_transient(answer.status) && answer.status != 401;

	if (!is_answered)
		explain(request, request->subject, answer);
	*found = answer.status == 200 ? answer.json : NULL;
	if (!*found)
		json_decref(answer.json);
	return is_answered;
}

static bool
member_is(const json_t *object, const char *name, const char *value)
{
	return strcmp(text_or(object, name, ""), value) == 0;
}

/* A rule without a mode is for both writing and reading. */
static bool
is_for_writing(const json_t *rule)
{
	return !json_is_true(json_object_get(rule, "disabled")) && !member_is(rule, "mode", "READ");
}

static bool
has_namesake(const json_t *rules, const json_t *rule)
{
	for (size_t i = 0; i < json_array_size(rules); i++)
		if (json_equal(json_object_get(json_array_get(rules, i), "name"),
					   json_object_get(rule, "name")))
			return true;
	return false;
}

/*
 * The registry merges three rule sets: the subject's default, the schema's own, and the subject's
 * override. Of rules with the same name the last counts. So a schema can disable a default rule,
 * but not an overriding one.
 */
static const json_t *
find_in_phase(const json_t *const sets[RULE_SETS], const char *phase)
{
	for (int set = 0; set < RULE_SETS; set++)
	{
		const json_t *rules = json_object_get(sets[set], phase);

		for (size_t i = 0; i < json_array_size(rules); i++)
		{
			const json_t *rule = json_array_get(rules, i);
			bool applies = is_for_writing(rule);

			for (int later = set + 1; applies && later < RULE_SETS; later++)
				applies = !has_namesake(json_object_get(sets[later], phase), rule);
			if (applies)
				return rule;
		}
	}
	return NULL;
}

/* A rule set can leave its rules to a gateway or to the brokers, or turn them all off. */
static bool
is_for_clients(const json_t *const sets[RULE_SETS])
{
	for (int set = RULE_SETS - 1; set >= 0; set--)
		if (json_is_string(json_object_get(sets[set], "enableAt")))
			return !member_is(sets[set], "enableAt", "GATEWAY") &&
				   !member_is(sets[set], "enableAt", "SERVER") &&
				   !member_is(sets[set], "enableAt", "NONE");
	return true;
}

/*
 * The first rule that applies on writing, or NULL. `version` is the registry's answer for a schema,
 * and `config` its answer for the subject's configuration; either may be NULL. A third phase,
 * migrationRules, is only for consumers.
 */
static const json_t *
find_rule(const json_t *version, const json_t *config)
{
	const json_t *const sets[RULE_SETS] = {json_object_get(config, "defaultRuleSet"),
										   json_object_get(version, "ruleSet"),
										   json_object_get(config, "overrideRuleSet")};
	const json_t *rule = find_in_phase(sets, "domainRules");

	if (!rule)
		rule = find_in_phase(sets, "encodingRules");
	return is_for_clients(sets) ? rule : NULL;
}

static bool
has_no_rule(SchemaRequest *request, const char *subject, const json_t *version,
			const json_t *config)
{
	const json_t *rule = find_rule(version, config);

	if (!rule)
		return true;
	request->result = SCHEMA_REFUSED;
	request->rule = find_rule(version, NULL) == rule ? RULE_IN_VERSION : RULE_IN_CONFIG;
	return FAIL("Disable the rule in the registry if the events may be sent without it.",
				"subject \"%.200s\" has the rule \"%.100s\" (%.40s), which the relay cannot apply",
				subject, text_or(rule, "name", ""), text_or(rule, "type", "no type"));
}

static bool
subject_has_no_rule(SchemaRequest *request, const json_t *latest)
{
	json_t *config;
	bool good = call_for_rules(request, RULE_IN_CONFIG, &config) &&
				has_no_rule(request, request->subject, latest, config);

	json_decref(config);
	return good;
}

/* Registers the own schema, or with `only_looks` asks whether the subject has it. */
static json_t *
post_own(SchemaRequest *request, bool only_looks)
{
	static const char *const paths[2][2] = {
		{"/versions?normalize=false", "/versions?normalize=true"},
		{"?normalize=false", "?normalize=true"}};
	json_t *json = json_pack("{ss}", "schema", request->own_schema);
	char *body = json_dumps(json, JSON_COMPACT);

	json_decref(json);
	json = call_for_schema(
		request, request->subject,
		paths[only_looks][config_option_is(request->config, "normalize.schemas", "true")],
		body ? body : "{}");
	free(body);
	return json;
}

/*
 * A schema that is registered with no rules inherits those of the subject's latest version, and not
 * every registry says so in its answer. A schema that is in use is not registered again, because it
 * could get another id, and a key's bytes would change with that.
 */
static bool
ask_about_own(SchemaRequest *request)
{
	json_t *json = NULL;
	bool good = true;

	if (!request->is_registered)
	{
		good = (json = post_own(request, config_option_is(request->config, "auto.register.schemas",
														  "false"))) &&
			   has_no_rule(request, request->subject, json, NULL);
		request->id = (uint32_t) json_integer_value(json_object_get(json, "id"));
		json_decref(json);
		json = NULL;
	}
	good = good && call_for_rules(request, RULE_IN_VERSION, &json) &&
		   subject_has_no_rule(request, json);
	json_decref(json);
	return good;
}

/* The length of a subject's context: of ":.eu:" in ":.eu:orders". 0 for the default context. */
static int
context_length(const char *subject)
{
	const char *end = subject && strncmp(subject, ":.", 2) == 0 ? strchr(subject + 2, ':') : NULL;

	return end ? (int) (end + 1 - subject) : 0;
}

/* A reference that names no context means the context of the schema that has the reference. */
static char *
subject_of_reference(const json_t *reference, const char *parent)
{
	const char *subject = text_or(reference, "subject", "");

	return memory_format("%.*s%s", context_length(subject) ? 0 : context_length(parent), parent,
						 subject);
}

static bool take_version(SchemaRequest *request, const char *subject, const json_t *version,
						 json_t *seen);

/*
 * `seen` has the name of each reference that was followed, so a circle ends. Where two references
 * have one name, Confluent's Java client takes the first, and so its consumers read by that one. It
 * also reads a version that has been deleted since.
 */
static bool
follow_reference(SchemaRequest *request, const json_t *reference, const char *parent, json_t *seen)
{
	char *subject = subject_of_reference(reference, parent);
	char *rest = memory_format("/versions/%" JSON_INTEGER_FORMAT "?deleted=true",
							   json_integer_value(json_object_get(reference, "version")));
	const char *name =
		text_or(reference, "name", NULL) ? text_or(reference, "name", NULL) : subject;
	json_t *version = NULL;
	bool good = json_object_get(seen, name) != NULL;

	if (!good && json_object_size(seen) == MOST_REFERENCES)
		FAIL("Register a version with fewer.",
			 "the schema of subject \"%.200s\" has more than %d references", request->subject,
			 MOST_REFERENCES);
	else if (!good)
	{
		json_object_set_new_nocheck(seen, name, json_true());
		good = (version = call_for_schema(request, subject, rest, NULL)) &&
			   has_no_rule(request, subject, version, NULL) &&
			   take_version(request, subject, version, seen);
	}
	json_decref(version);
	free(rest);
	free(subject);
	return good;
}

/*
 * Adds a version to the request's schema, after the versions that it refers to, whose types it
 * uses. A JSON schema is not parsed, but its references are still read, for their rules.
 */
static bool
take_version(SchemaRequest *request, const char *subject, const json_t *version, json_t *seen)
{
	const json_t *references = json_object_get(version, "references");
	char problem[256];

	/* The registry's URL can name a context, and only the answer's subject then shows it. */
	if (context_length(text_or(version, "subject", NULL)) > 0)
		subject = text_or(version, "subject", NULL);
	for (size_t i = 0; i < json_array_size(references); i++)
		if (!follow_reference(request, json_array_get(references, i), subject, seen))
			return false;
	return request->is_json_schema ||
		   avro_schema_add(request->avro, text_or(version, "schema", NULL), problem,
						   sizeof(problem)) ||
		   FAIL("Register a version that is valid Avro.",
				"the schema of subject \"%.200s\" cannot be used: %s", request->subject, problem);
}

static bool
take_latest(SchemaRequest *request, const json_t *version)
{
	const char *type = text_or(version, "schemaType", "AVRO");
	const char *wanted = request->is_json_schema ? "JSON" : "AVRO";
	json_t *seen;
	bool good;

	request->result = SCHEMA_REFUSED;
	if (strcmp(type, wanted) != 0)
		return FAIL(
			"Register one of that type. If the format is wrong, see docs/registry.md.",
			"the latest schema of subject \"%.200s\" is of type %.20s, and the format needs %s",
			request->subject, type, wanted);
	request->id = (uint32_t) json_integer_value(json_object_get(version, "id"));
	request->avro = request->is_json_schema ? NULL : avro_schema_create();
	seen = memory_checked(json_object());
	good = subject_has_no_rule(request, version) &&
		   take_version(request, request->subject, version, seen);
	json_decref(seen);
	if (!good)
	{
		avro_schema_free(request->avro);
		request->avro = NULL;
	}
	return good;
}

static void
ask(void *argument)
{
	SchemaRequest *request = argument;
	json_t *latest = NULL;

	if (request->own_schema
			? ask_about_own(request)
			: (latest = call_for_schema(request, request->subject, "/versions/latest", NULL)) &&
				  take_latest(request, latest))
		request->result = SCHEMA_FOUND;
	json_decref(latest);
}

void
registry_start(SchemaRequest *request)
{
	async_call_start(&request->call, ask, request);
}

void
registry_probe(const Config *config, Failure *failure)
{
	Instant deadline = clock_now() + MILLISECONDS(PROTOCOL_TRIAL_MS);
	SchemaRequest request = {config, .subject = PROTOCOL_TRIAL_TOPIC};
	RegistryAnswer answer =
		call_api(config, "/subjects?subjectPrefix=" PROTOCOL_TRIAL_TOPIC, NULL, &request.failure);

	if (answer.status == 403)
		failure_set(&request.failure, PROBLEM_REGISTRY_FAILED,
					"Check the login in the options file, and its rights.",
					"the schema registry forbids this login to list subjects (403)");
	else if (answer.status != 200 || !json_is_array(answer.json))
		explain(&request, request.subject, answer);
	json_decref(answer.json);
	for (const Property *each = config->probed_topics;
		 each->name && !failure_is_set(&request.failure) && clock_now() < deadline; each++)
	{
		request = (SchemaRequest){config, .subject = each->name,
								  .is_json_schema = strcmp(each->value, "json_schema") == 0};
		ask(&request);
		avro_schema_free(request.avro);
	}
	*failure = request.failure;
}

/* The subject tells the registry the context in which the id counts. */
char *
registry_fetch_schema(const Config *config, const char *subject, uint32_t id, Failure *failure)
{
	SchemaRequest request = {.config = config};
	char *escaped = http_escape(subject), *text = NULL;
	char *path = memory_format("/schemas/ids/%u?subject=%s", id, escaped);

	/* No registry gives out a larger id, and some take one for a malformed request. */
	RegistryAnswer answer =
		id <= INT32_MAX ? call_api(config, path, NULL, &request.failure) : (RegistryAnswer){0};

	if (answer.status == 200 && text_or(answer.json, "schema", NULL))
		text = memory_string(bytes_of(text_or(answer.json, "schema", NULL)));
	else if (id <= INT32_MAX && !is_absent(answer))
		explain(&request, subject, answer);
	failure_take(failure, &request.failure);
	json_decref(answer.json);
	free(path);
	free(escaped);
	return text;
}

bool
registry_find_id(const Config *config, const char *subject, const char *schema, uint32_t *id,
				 Failure *failure)
{
	SchemaRequest request = {config, (char *) subject, .own_schema = schema};
	json_t *json = post_own(&request, true);

	*id = (uint32_t) json_integer_value(json_object_get(json, "id"));
	if (!request.is_absent)
		failure_take(failure, &request.failure);
	json_decref(json);
	return json != NULL;
}
