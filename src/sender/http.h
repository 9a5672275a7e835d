/*
 * One HTTP request through libcurl. It blocks, so it is for an AsyncCall or a thread of
 * librdkafka's. It speaks only HTTP and HTTPS, and follows no redirect, which could carry a login
 * elsewhere.
 */
#ifndef PGLSN_SENDER_HTTP_H
#define PGLSN_SENDER_HTTP_H

#include "sender/login/tls_files.h"

#define HTTP_MOST_HEADERS 6

/* What a server has asked for with Retry-After. Threads share it, and all zeros is no pause. */
typedef struct HttpPause
{
	Instant until;
	long status;
	long seconds;
} HttpPause;

typedef struct HttpRequest
{
	const char *method; /* NULL for GET, or for POST with a body */
	const char *url;
	const char *body;
	const char *headers[HTTP_MOST_HEADERS][2]; /* one without a value is left out */
	const char *user;						   /* for basic authentication, or AWS's signature */
	const char *password;
	const char *aws_scope; /* "aws:amz:<region>:<service>" has the request signed */
	TlsFiles tls;
	bool takes_any_name; /* do not check the host name in the server's certificate */
	bool is_direct;		 /* use no proxy, whatever the environment says */
	long timeout_ms;

	/* The server's pause, or NULL. While it lasts, a request fails without being sent. */
	HttpPause *pause;
} HttpRequest;

typedef struct HttpResponse
{
	long status; /* 0 without a whole answer; then `problem` says why */
	char *body;	 /* never NULL; the caller frees it */
	char problem[256];
} HttpResponse;

extern HttpResponse http_fetch(const HttpRequest *request);

/* Percent-encodes all but letters, digits and -._~. The caller frees it. */
extern char *http_escape(const char *text);

/* For how long to wait for an answer; check() has less patience than a relay. */
extern long http_timeout_ms(const Config *config);

#endif
