/*
 * Finds AWS credentials, and signs the token with them.
 *
 * It looks where AWS's Java client would: in the options, or else in the environment, a web
 * identity, the profile, the container's endpoint and the instance's role, in that order. A source
 * that is set up and fails is a failure, since going on to the next would log in as someone else.
 */
#include <errno.h>
#include <stdio.h>

#include <jansson.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "common/version.h"
#include "sender/http.h"
#include "sender/login/aws_iam.h"
#include "sender/login/aws_profile.h"
#include "sender/memory.h"

#define INSTANCE_ENDPOINT "http://169.254.169.254"
#define CONTAINER_ENDPOINT "http://169.254.170.2"
#define INSTANCE_TIMEOUT_MS 2000
#define MOST_SOURCE_PROFILES 5

#define SERVICE "kafka-cluster"
#define ALGORITHM "AWS4-HMAC-SHA256"
#define LIFE_SECONDS 900

#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define SOURCES_HINT                                                                               \
	"Give the server AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, a profile, a web identity, a "   \
	"container's endpoint or an instance role."

typedef struct AwsCredentials
{
	const char *key;
	const char *secret;
	const char *session; /* or NULL */
	int64_t expires_ms;	 /* or 0 */
} AwsCredentials;

typedef struct Search
{
	const Config *config;
	const char *region;
	Scratch *scratch;
	AwsCredentials *found;
	Failure *failure;
} Search;

/* The session's name must not change, or a broker refuses to log a connection in again. */
typedef struct Role
{
	const char *arn;
	const char *session;
	const char *external_id;
	const char *token_file; /* of a web identity */
} Role;

#define FORMAT(...) SCRATCH_FORMAT(search->scratch, __VA_ARGS__)
#define FAIL(hint, ...) failure_set(search->failure, PROBLEM_TOKEN_FAILED, hint, __VA_ARGS__)

static const char *
variable(const char *name)
{
	const char *value = getenv(name);

	return value && value[0] ? value : NULL;
}

static const char *
either(const char *first, const char *second)
{
	return first ? first : second;
}

static const char *
escaped(const Search *search, const char *text)
{
	return scratch_keep(search->scratch, http_escape(text));
}

static const char *
read_token(const Search *search, const char *path)
{
	char *token = scratch_keep(search->scratch, aws_read_file(path));

	if (!token)
		FAIL("The server's operating system user must be able to read it.",
			 "AWS's token file \"%s\" cannot be read: %s", path, strerror(errno));
	return token;
}

/* STS's answers have no nested namesakes, and nothing to escape in these elements. */
static const char *
xml_text(const Search *search, const char *xml, const char *name)
{
	const char *tag = FORMAT("<%s>", name), *start = strstr(xml, tag);

	return start ? FORMAT("%.*s", (int) strcspn(start + strlen(tag), "<"), start + strlen(tag))
				 : NULL;
}

/*
 * Returns the answer's body, or NULL after a failure. An error's message can quote the request,
 * with its secrets, so only the error's code is told.
 */
static const char *
ask(const Search *search, const char *whom, HttpRequest request, const char *hint)
{
	HttpResponse response;
	const char *code;

	if (!request.timeout_ms)
		request.timeout_ms = http_timeout_ms(search->config);
	response = http_fetch(&request);
	scratch_keep(search->scratch, response.body);
	if (response.status == 200)
		return response.body;
	if (!response.status)
		FAIL(hint, "%s cannot be reached: %s", whom, response.problem);
	else if ((code = xml_text(search, response.body, "Code")))
		FAIL(hint, "%s answers with status %ld (%.40s)", whom, response.status, code);
	else
		FAIL(hint, "%s answers with status %ld", whom, response.status);
	return NULL;
}

static bool
take(const Search *search, const char *whom, AwsCredentials credentials, const char *expiry)
{
	struct tm parts = {0};

	if (expiry && strptime(expiry, "%Y-%m-%dT%H:%M:%S", &parts))
		credentials.expires_ms = (int64_t) timegm(&parts) * 1000;
	*search->found = credentials;
	return (credentials.key && credentials.secret) ||
		   FAIL(SOURCES_HINT, "%s has no access key with its secret", whom);
}

static const char *
json_text(const Search *search, const json_t *object, const char *name)
{
	const char *text = json_string_value(json_object_get(object, name));

	return text ? FORMAT("%s", text) : NULL;
}

static bool
take_json(const Search *search, const char *whom, const char *body)
{
	json_t *json = body ? json_loads(body, 0, NULL) : NULL;
	bool good = body && take(search, whom,
							 (AwsCredentials){json_text(search, json, "AccessKeyId"),
											  json_text(search, json, "SecretAccessKey"),
											  json_text(search, json, "Token"), 0},
							 json_text(search, json, "Expiration"));

	json_decref(json);
	return good;
}

/*
 * Asks STS for a role's credentials. Without a web identity, the request is signed with the
 * credentials that were found so far.
 */
static bool
assume_role(const Search *search, Role role)
{
	const char *region =
		either(config_option(search->config, "sasl.aws.sts.region"), search->region);
	const char *token = role.token_file ? read_token(search, role.token_file) : "";
	HttpRequest request = {
		.url = either(either(variable("AWS_ENDPOINT_URL_STS"), variable("AWS_ENDPOINT_URL")),
					  FORMAT("https://sts.%s.amazonaws.com%s/", escaped(search, region),
							 strncmp(region, "cn-", 3) == 0 ? ".cn" : "")),
		.tls = {.authority = variable("AWS_CA_BUNDLE")}};
	const char *xml;

	if (!token)
		return false;
	request.body =
		FORMAT("Version=2011-06-15&RoleArn=%s&RoleSessionName=%s&Action=AssumeRole%s%s",
			   escaped(search, role.arn), escaped(search, either(role.session, EXTENSION_NAME)),
			   role.token_file	  ? "WithWebIdentity&WebIdentityToken="
			   : role.external_id ? "&ExternalId="
								  : "",
			   escaped(search, role.token_file ? token : either(role.external_id, "")));
	if (!role.token_file)
	{
		request.user = search->found->key;
		request.password = search->found->secret;
		request.aws_scope = FORMAT("aws:amz:%s:sts", region);
		request.headers[0][0] = "X-Amz-Security-Token";
		request.headers[0][1] = search->found->session;
	}
	xml = ask(search, FORMAT("STS, asked for role %s,", role.arn), request,
			  "Check the role and its trust policy.");
	return xml && take(search, "STS's answer",
					   (AwsCredentials){xml_text(search, xml, "AccessKeyId"),
										xml_text(search, xml, "SecretAccessKey"),
										xml_text(search, xml, "SessionToken"), 0},
					   xml_text(search, xml, "Expiration"));
}

static bool
from_environment(const Search *search)
{
	return take(search, "the server's environment",
				(AwsCredentials){variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"),
								 variable("AWS_SESSION_TOKEN"), 0},
				NULL);
}

static const char *
container_url(const Search *search)
{
	const char *path = variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");

	return path ? FORMAT(CONTAINER_ENDPOINT "%s", path)
				: variable("AWS_CONTAINER_CREDENTIALS_FULL_URI");
}

static bool
from_container(const Search *search)
{
	const char *whom = "the container's endpoint for AWS credentials";
	const char *file = variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
	const char *token =
		file ? read_token(search, file) : variable("AWS_CONTAINER_AUTHORIZATION_TOKEN");
	HttpRequest request = {.url = either(container_url(search), ""),
						   .headers = {{"Authorization", token}},
						   .is_direct = true};

	return (token || !file) &&
		   take_json(search, whom,
					 ask(search, whom, request, "Check the task's or the pod's role."));
}

/* IMDSv2 */
static bool
from_instance(const Search *search)
{
	const char *whom = "no other source has AWS credentials, and the instance metadata service";
	const char *base = either(variable("AWS_EC2_METADATA_SERVICE_ENDPOINT"), INSTANCE_ENDPOINT);
	int length = (int) strlen(base) - (base[strlen(base) - 1] == '/');
	HttpRequest request = {.method = "PUT",
						   .url = FORMAT("%.*s/latest/api/token", length, base),
						   .body = "",
						   .headers = {{"X-aws-ec2-metadata-token-ttl-seconds", "60"}},
						   .is_direct = true,
						   .timeout_ms = INSTANCE_TIMEOUT_MS};
	const char *token, *role;

	if (strcasecmp(either(variable("AWS_EC2_METADATA_DISABLED"), ""), "true") == 0)
		return FAIL(SOURCES_HINT, "%s is disabled", whom);
	if (!(token = ask(search, whom, request,
					  SOURCES_HINT " In a container, the service needs a hop limit of 2.")))
		return false;
	request = (HttpRequest){
		.url = FORMAT("%.*s/latest/meta-data/iam/security-credentials/", length, base),
		.headers = {{"X-aws-ec2-metadata-token", token}},
		.is_direct = true,
		.timeout_ms = INSTANCE_TIMEOUT_MS};
	if (!(role = ask(search, whom, request, SOURCES_HINT)))
		return false;
	request.url = FORMAT("%s%.*s", request.url, (int) strcspn(role, "\r\n"), role);
	return take_json(search, whom, ask(search, whom, request, SOURCES_HINT));
}

static const char *
setting(const Search *search, const char *profile, const char *name)
{
	return scratch_keep(search->scratch, aws_profile_get(profile, name));
}

static bool
from_profile_keys(const Search *search, const char *profile)
{
	const char *key = setting(search, profile, "aws_access_key_id");

	if (!key && (setting(search, profile, "credential_process") ||
				 setting(search, profile, "sso_account_id")))
		return FAIL("Give the profile keys or a role.",
					"AWS profile \"%s\" needs another program or a person to log in", profile);
	return take(search, FORMAT("AWS profile \"%s\" is missing or unreadable, or", profile),
				(AwsCredentials){key, setting(search, profile, "aws_secret_access_key"),
								 setting(search, profile, "aws_session_token"), 0},
				NULL);
}

static bool
from_profile(const Search *search, const char *profile, int depth)
{
	Role role = {setting(search, profile, "role_arn"),
				 setting(search, profile, "role_session_name"),
				 setting(search, profile, "external_id"),
				 setting(search, profile, "web_identity_token_file")};
	const char *parent = setting(search, profile, "source_profile");
	const char *source = either(setting(search, profile, "credential_source"), "");
	bool good = true;

	if (!role.arn)
		return from_profile_keys(search, profile);
	if (parent && strcmp(parent, profile) == 0)
		good = from_profile_keys(search, profile);
	else if (parent && depth < MOST_SOURCE_PROFILES)
		good = from_profile(search, parent, depth + 1);
	else if (strcasecmp(source, "Environment") == 0)
		good = from_environment(search);
	else if (strcasecmp(source, "EcsContainer") == 0)
		good = from_container(search);
	else if (strcasecmp(source, "Ec2InstanceMetadata") == 0)
		good = from_instance(search);
	else if (!role.token_file)
		good = FAIL("Give it source_profile or credential_source, and no circle of those.",
					"AWS profile \"%s\" has a role, and no credentials to assume it with", profile);
	return good && assume_role(search, role);
}

static bool
has_default_profile(const Search *search)
{
	static const char *const names[] = {"aws_access_key_id", "role_arn", "credential_process",
										"sso_account_id"};

	for (size_t i = 0; i < COUNT_OF(names); i++)
		if (setting(search, "default", names[i]))
			return true;
	return false;
}

static bool
from_first_source(const Search *search)
{
	const Config *config = search->config;
	Role role = {variable("AWS_ROLE_ARN"), variable("AWS_ROLE_SESSION_NAME"), NULL,
				 variable("AWS_WEB_IDENTITY_TOKEN_FILE")};

	if (config_option(config, "sasl.aws.access.key.id"))
		return take(search, "the login",
					(AwsCredentials){config_option(config, "sasl.aws.access.key.id"),
									 config_option(config, "sasl.aws.secret.access.key"),
									 config_option(config, "sasl.aws.session.token"), 0},
					NULL);
	if (config_option(config, "sasl.aws.profile"))
		return from_profile(search, config_option(config, "sasl.aws.profile"), 0);
	if (variable("AWS_ACCESS_KEY_ID"))
		return from_environment(search);
	if (role.arn && role.token_file)
		return assume_role(search, role);
	if (variable("AWS_PROFILE") || has_default_profile(search))
		return from_profile(search, either(variable("AWS_PROFILE"), "default"), 0);
	return container_url(search) ? from_container(search) : from_instance(search);
}

static bool
find_credentials(const Search *search)
{
	Role role = {config_option(search->config, "sasl.aws.role.arn"),
				 config_option(search->config, "sasl.aws.role.session.name"),
				 config_option(search->config, "sasl.aws.role.external.id"), NULL};

	return from_first_source(search) && (!role.arn || assume_role(search, role));
}

/* The region in a broker's name, as in b-1.name.c2.kafka.eu-west-1.amazonaws.com; or NULL. */
static const char *
region_of_brokers(const Search *search)
{
	const char *brokers = search->config->brokers, *end = strstr(brokers, ".amazonaws.com");
	const char *start = end;

	while (start && start > brokers && strchr(PLAIN_CHARACTERS, start[-1]))
		start--;
	return start && memchr(start, '-', (size_t) (end - start))
			   ? FORMAT("%.*s", (int) (end - start), start)
			   : NULL;
}

static const char *
find_region(const Search *search)
{
	const Config *config = search->config;
	const char *profile =
		either(config_option(config, "sasl.aws.profile"), variable("AWS_PROFILE"));
	const char *region =
		either(config_option(config, "sasl.aws.region"), region_of_brokers(search));

	if (!(region = either(region, either(variable("AWS_REGION"), variable("AWS_DEFAULT_REGION")))))
		region = setting(search, either(profile, "default"), "region");
	if (region && region[0] && !region[strspn(region, PLAIN_CHARACTERS)])
		return region;
	FAIL("Set sasl.aws.region in the options file, such as eu-west-1.",
		 "the cluster's AWS region is %s", region ? "malformed" : "not known");
	return NULL;
}

static const char *
hex_of(const Search *search, const unsigned char *digest)
{
	char *hex = scratch_keep(search->scratch, memory_zeroed(2 * SHA256_DIGEST_LENGTH + 1, 1));

	for (size_t i = 0; i < SHA256_DIGEST_LENGTH; i++)
		snprintf(hex + 2 * i, 3, "%02x", digest[i]);
	return hex;
}

static const char *
hash_of(const Search *search, const char *text)
{
	unsigned char digest[SHA256_DIGEST_LENGTH];

	return hex_of(search, SHA256((const unsigned char *) text, strlen(text), digest));
}

/*
 * A chain of HMACs: the secret is the key for the first text, and each result the key for the next.
 */
static const char *
sign(const Search *search, const char *secret, const char *const *texts)
{
	unsigned char digests[2][SHA256_DIGEST_LENGTH];
	const unsigned char *key = (const unsigned char *) FORMAT("AWS4%s", secret);
	int length = (int) strlen((const char *) key);

	for (int i = 0; texts[i]; i++, length = SHA256_DIGEST_LENGTH)
		key = memory_checked(HMAC(EVP_sha256(), key, length, (const unsigned char *) texts[i],
								  strlen(texts[i]), digests[i % 2], NULL));
	return hex_of(search, key);
}

/* The parameters are signed in the alphabet's order, and sent in that of AWS's own signers. */
static const char *
presign(const Search *search, time_t now)
{
	const AwsCredentials *credentials = search->found;
	const char *region = search->region;
	const char *host = FORMAT("kafka.%s.amazonaws.com", region);
	const char *session = credentials->session ? FORMAT("&X-Amz-Security-Token=%s",
														escaped(search, credentials->session))
											   : "";
	const char *day, *scope, *query, *request, *statement;
	char stamp[sizeof("20260101T000000Z")];
	struct tm parts;

	strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%SZ", gmtime_r(&now, &parts));
	day = FORMAT("%.8s", stamp);
	scope = FORMAT("%s/%s/" SERVICE "/aws4_request", day, region);
	query = FORMAT("Action=" SERVICE "%%3AConnect&X-Amz-Algorithm=" ALGORITHM
				   "&X-Amz-Credential=%s&X-Amz-Date=%s&X-Amz-Expires=%d",
				   escaped(search, FORMAT("%s/%s", credentials->key, scope)), stamp, LIFE_SECONDS);
	request = FORMAT("GET\n/\n%s%s&X-Amz-SignedHeaders=host\nhost:%s\n\nhost\n%s", query, session,
					 host, hash_of(search, ""));
	statement = FORMAT(ALGORITHM "\n%s\n%s\n%s", stamp, scope, hash_of(search, request));
	return FORMAT("https://%s/?%s&X-Amz-SignedHeaders=host%s&X-Amz-Signature=%s&User-Agent=%s",
				  host, query, session,
				  sign(search, credentials->secret,
					   (const char *[]){day, region, SERVICE, "aws4_request", statement, NULL}),
				  EXTENSION_NAME "%2F" EXTENSION_VERSION);
}

static char *
base64_url(const char *text)
{
	char *encoded = memory_zeroed(strlen(text) / 3 * 4 + 5, 1);

	EVP_EncodeBlock((unsigned char *) encoded, (const unsigned char *) text, (int) strlen(text));
	encoded[strcspn(encoded, "=")] = '\0';
	for (char *at = encoded; (at = strpbrk(at, "+/"));)
		*at = *at == '+' ? '-' : '_';
	return encoded;
}

bool
aws_iam_token(const Config *config, Token *token, Failure *failure)
{
	Scratch scratch = {0};
	AwsCredentials credentials = {0};
	Search search = {config, NULL, &scratch, &credentials, failure};
	bool good = (search.region = find_region(&search)) && find_credentials(&search);
	time_t now = time(NULL);

	if (good)
	{
		*token = (Token){base64_url(presign(&search, now)), ((int64_t) now + LIFE_SECONDS) * 1000};
		if (credentials.expires_ms)
			token->expires_ms = MIN(token->expires_ms, credentials.expires_ms);
	}
	scratch_free(&scratch);
	return good;
}
