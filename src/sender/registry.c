#include "sender/http.h"
#include "sender/registry.h"
#include "sender/registry_call.h"

#define MOST_REFERENCES 200

#define FAIL(hint, ...) failure_set(&request->failure, FAILURE_KAFKA, hint, __VA_ARGS__)

static const char *
text_in(const json_t *object, const char *name)
{
	return json_string_value(json_object_get(object, name));
}

/* A refused login's message may quote the login, so it is left out. */
static void
explain(SchemaRequest *request, const char *subject, RegistryAnswer answer)
{
	const char *words =
		text_in(answer.json, "message") ? text_in(answer.json, "message") : "no reason given";
	json_int_t code = json_integer_value(json_object_get(answer.json, "error_code"));

	request->result = registry_call_may_pass(answer.status)			 ? SCHEMA_UNANSWERED
					  : answer.status == 401 || answer.status == 403 ? SCHEMA_FORBIDDEN
																	 : SCHEMA_REFUSED;
	if (answer.status == 401)
		FAIL("Check basic.auth.user.info or bearer.auth.* in the options file.",
			 "the schema registry refuses the login (401)");
	else if (answer.status == 403)
		FAIL("Check the login in the options file, and its rights on the subject.",
			 "the schema registry forbids the use of subject \"%.200s\" (403)", subject);
	else if (answer.status == 404 && code / 100 == 404)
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

/* Returns an object that has a schema's id, or NULL. */
static json_t *
call(SchemaRequest *request, const char *subject, const char *rest, const char *body)
{
	char *escaped = http_escape(subject), *path = memory_format("/subjects/%s%s", escaped, rest);
	RegistryAnswer answer = registry_call(request->config, path, body, &request->failure);
	const json_t *id = json_object_get(answer.json, "id");

	free(path);
	free(escaped);
	if (answer.status / 100 == 2 && json_is_integer(id) && json_integer_value(id) >= 0 &&
		json_integer_value(id) <= INT32_MAX && (body || text_in(answer.json, "schema")))
		return answer.json;
	explain(request, subject, answer);
	json_decref(answer.json);
	return NULL;
}

static json_t *
register_own(SchemaRequest *request)
{
	static const char *const paths[2][2] = {
		{"/versions?normalize=false", "/versions?normalize=true"},
		{"?normalize=false", "?normalize=true"}};
	json_t *json = json_pack("{ss}", "schema", request->own_schema);
	char *body = json_dumps(json, JSON_COMPACT);

	json_decref(json);
	json = call(request, request->subject,
				paths[config_option_is(request->config, "auto.register.schemas", "false")]
					 [config_option_is(request->config, "normalize.schemas", "true")],
				body ? body : "{}");
	free(body);
	return json;
}

/* Those that it refers to come first. `seen` has each that was asked for, so a circle ends. */
static bool
add_with_references(SchemaRequest *request, const json_t *version, json_t *seen)
{
	const json_t *references = json_object_get(version, "references");
	char problem[256];
	bool good = true;

	for (size_t i = 0; good && i < json_array_size(references); i++)
	{
		const json_t *reference = json_array_get(references, i);
		const char *subject = text_in(reference, "subject") ? text_in(reference, "subject") : "";
		char *rest = memory_format("/versions/%" JSON_INTEGER_FORMAT,
								   json_integer_value(json_object_get(reference, "version")));
		char *key = memory_format("%s%s", subject, rest);
		json_t *other = NULL;

		if (!json_object_get(seen, key) && json_object_size(seen) < MOST_REFERENCES)
		{
			json_object_set_new(seen, key, json_true());
			good = (other = call(request, subject, rest, NULL)) &&
				   add_with_references(request, other, seen);
		}
		json_decref(other);
		free(key);
		free(rest);
	}
	return good &&
		   (avro_schema_add(request->avro, text_in(version, "schema"), problem, sizeof(problem)) ||
			FAIL("Register a version that is valid Avro.",
				 "the schema of subject \"%.200s\" cannot be used: %s", request->subject, problem));
}

static bool
take_latest(SchemaRequest *request, const json_t *version)
{
	const char *type = text_in(version, "schemaType") ? text_in(version, "schemaType") : "AVRO";
	const char *wanted = request->is_json_schema ? "JSON" : "AVRO";
	json_t *seen;
	bool good;

	request->result = SCHEMA_REFUSED;
	if (strcmp(type, wanted) != 0)
		return FAIL(
			"Register one of that type. If the format is wrong, see docs/registry.md.",
			"the latest schema of subject \"%.200s\" is of type %.20s, and the format needs %s",
			request->subject, type, wanted);
	if (request->is_json_schema)
		return true;
	request->avro = avro_schema_create();
	good = add_with_references(request, version, seen = memory_checked(json_object()));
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
	json_t *answer = request->own_schema
						 ? register_own(request)
						 : call(request, request->subject, "/versions/latest", NULL);

	if (answer && (request->own_schema || take_latest(request, answer)))
	{
		request->result = SCHEMA_FOUND;
		request->id = (uint32_t) json_integer_value(json_object_get(answer, "id"));
	}
	json_decref(answer);
}

void
registry_start(SchemaRequest *request)
{
	errand_start(&request->errand, ask, request);
}

bool
registry_ends(SchemaRequest *request)
{
	return errand_ends(&request->errand);
}

void
registry_probe(const Config *config, Failure *failure)
{
	Instant deadline = clock_now() + MILLISECONDS(PROTOCOL_TRIAL_MS);
	SchemaRequest request = {config, .subject = PROTOCOL_TRIAL_TOPIC};
	RegistryAnswer answer = registry_call(config, "/subjects?subjectPrefix=" PROTOCOL_TRIAL_TOPIC,
										  NULL, &request.failure);

	if (answer.status == 403)
		failure_set(&request.failure, FAILURE_KAFKA,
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
