/*
 * One call of the registry's API, with the login and TLS of the options. It blocks.
 */
#ifndef PGLSN_SENDER_REGISTRY_REGISTRY_CALL_H
#define PGLSN_SENDER_REGISTRY_REGISTRY_CALL_H

#include <jansson.h>

#include "sender/config.h"

typedef struct RegistryAnswer
{
	long status;  /* 0 if there is none, and then there is a failure */
	json_t *json; /* the caller's; NULL if the body is something else */
} RegistryAnswer;

/* A body makes it a POST. It tries each URL in turn while the answer is one to try again. */
extern RegistryAnswer registry_call(const Config *config, const char *path, const char *body,
									Failure *failure);

/* Whether Confluent's client would try again. */
extern bool registry_call_may_pass(long status);

#endif
