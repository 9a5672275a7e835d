/*
 * The client for the schema registry, token endpoints and AWS. Each request has a libcurl handle of
 * its own, so threads share nothing but the pauses that servers have asked for.
 */
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>

#include <curl/curl.h>

#include "common/version.h"
#include "sender/http.h"
#include "sender/memory.h"

#define MOST_BODY_BYTES ((size_t) 8 * 1024 * 1024)
#define TIMEOUT_MS 15000
#define CONNECT_TIMEOUT_MS 5000L

/* A mistaken Retry-After must not hold events for days. */
#define MOST_PAUSE_SECONDS 900

static pthread_mutex_t pause_lock = PTHREAD_MUTEX_INITIALIZER;

static void
start_library(void)
{
	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
		memory_exhausted();
}

static size_t
keep_body(char *data, size_t size, size_t count, void *body)
{
	return (size_t) ftell(body) + count > MOST_BODY_BYTES ? 0 : fwrite(data, size, count, body);
}

/* False if a value has a line break, which would end its header and begin another. */
static bool
list_headers(const HttpRequest *request, struct curl_slist **list)
{
	for (size_t i = 0; i < HTTP_MOST_HEADERS; i++)
	{
		char *line;

		if (!request->headers[i][1])
			continue;
		if (strpbrk(request->headers[i][1], "\r\n"))
			return false;
		line = memory_format("%s: %s", request->headers[i][0], request->headers[i][1]);
		*list = memory_checked(curl_slist_append(*list, line));
		free(line);
	}
	return true;
}

static void
set_tls(CURL *curl, const HttpRequest *request)
{
	const char *authority = request->tls.authority;
	struct stat status;

	/*
	 * As with librdkafka's ssl.ca.location, the path can be a directory, and the word "probe"
	 * stands for the system's authorities.
	 */
	if (authority && strcmp(authority, "probe") != 0)
	{
		bool is_directory = stat(authority, &status) == 0 && S_ISDIR(status.st_mode);

		curl_easy_setopt(curl, CURLOPT_CAINFO, is_directory ? NULL : authority);
		curl_easy_setopt(curl, CURLOPT_CAPATH, is_directory ? authority : NULL);
	}
	curl_easy_setopt(curl, CURLOPT_SSLCERT, request->tls.certificate);
	curl_easy_setopt(curl, CURLOPT_SSLKEY, request->tls.key);
	curl_easy_setopt(curl, CURLOPT_KEYPASSWD, request->tls.key_password);
	curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, request->takes_any_name ? 0L : 2L);
}

static void
set_request(CURL *curl, const HttpRequest *request)
{
	curl_easy_setopt(curl, CURLOPT_URL, request->url);
	curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
	curl_easy_setopt(curl, CURLOPT_USERAGENT, EXTENSION_NAME "/" EXTENSION_VERSION);
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, request->timeout_ms);
	curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS);
	curl_easy_setopt(curl, CURLOPT_USERNAME, request->user);
	curl_easy_setopt(curl, CURLOPT_PASSWORD, request->password);
	if (request->aws_scope)
		curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, request->aws_scope);
	if (request->body)
		curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->body);
	if (request->is_direct)
		curl_easy_setopt(curl, CURLOPT_PROXY, "");
	set_tls(curl, request);
}

/* libcurl reads both forms of the header, seconds and a date. */
static void
note_pause(CURL *curl, HttpPause *pause, long status)
{
	curl_off_t seconds = 0;
	Instant until;

	curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
	if (!pause || seconds <= 0 || (status != 429 && status < 500))
		return;
	seconds = MIN(seconds, MOST_PAUSE_SECONDS);
	until = clock_now() + SECONDS(seconds);
	pthread_mutex_lock(&pause_lock);
	if (until > pause->until)
		*pause = (HttpPause){until, status, (long) seconds};
	pthread_mutex_unlock(&pause_lock);
}

static bool
is_paused(const HttpPause *shared, HttpResponse *response)
{
	HttpPause pause;

	pthread_mutex_lock(&pause_lock);
	pause = *shared;
	pthread_mutex_unlock(&pause_lock);
	if (clock_now() >= pause.until)
		return false;
	snprintf(response->problem, sizeof(response->problem),
			 "it answered with status %ld, and asked for a pause of %ld s", pause.status,
			 pause.seconds);
	return true;
}

static void
perform(const HttpRequest *request, struct curl_slist *headers, FILE *body, HttpResponse *response)
{
	CURL *curl = memory_checked(curl_easy_init());
	char detail[CURL_ERROR_SIZE] = "";
	CURLcode code;

	set_request(curl, request);
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep_body);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, body);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
	if ((code = curl_easy_perform(curl)) == CURLE_OK)
	{
		curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response->status);
		note_pause(curl, request->pause, response->status);
	}
	else
		snprintf(response->problem, sizeof(response->problem), "%s",
				 code == CURLE_WRITE_ERROR ? "its answer is larger than 8 MB"
				 : detail[0]			   ? detail
										   : curl_easy_strerror(code));
	curl_easy_cleanup(curl);
}

HttpResponse
http_fetch(const HttpRequest *request)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	HttpResponse response = {0};
	struct curl_slist *headers = NULL;
	size_t length;
	FILE *body = memory_checked(open_memstream(&response.body, &length));

	pthread_once(&once, start_library);
	if (strncasecmp(request->url, "http://", strlen("http://")) != 0 &&
		strncasecmp(request->url, "https://", strlen("https://")) != 0)
		strcpy(response.problem, "its URL does not begin with http:// or https://");
	else if (!list_headers(request, &headers))
		strcpy(response.problem, "a token has a line break");
	else if (!request->pause || !is_paused(request->pause, &response))
		perform(request, headers, body, &response);
	curl_slist_free_all(headers);
	fclose(body);
	memory_checked(response.body);
	return response;
}

char *
http_escape(const char *text)
{
	char *escaped = memory_checked(curl_easy_escape(NULL, text, 0));
	char *copy = memory_string(bytes_of(escaped));

	curl_free(escaped);
	return copy;
}

long
http_timeout_ms(const Config *config)
{
	return config_is_probe(config) ? PROTOCOL_PROBE_MS - 1000 : TIMEOUT_MS;
}
