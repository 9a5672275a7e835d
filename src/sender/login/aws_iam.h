/*
 * Finds AWS credentials where AWS's Java client would: the options, or else the environment, web
 * identity, the profile, the container's endpoint and the instance's role, in that order. A source
 * that is set up and fails is a failure, since the next would be another identity.
 */
#ifndef PGLSN_SENDER_LOGIN_AWS_IAM_H
#define PGLSN_SENDER_LOGIN_AWS_IAM_H

#include "sender/config.h"
#include "sender/scratch.h"

typedef struct AwsCredentials
{
	const char *key;
	const char *secret;
	const char *session; /* or NULL */
	int64_t expires_ms;	 /* or 0 */
} AwsCredentials;

/* These block. What they give lives in the scratch. */
extern bool aws_credentials_find(const Config *config, const char *region, Scratch *scratch,
								 AwsCredentials *credentials, Failure *failure);

/* That of the options, the brokers' names, the environment or the profile; or NULL. */
extern const char *aws_region_find(const Config *config, Scratch *scratch, Failure *failure);

#endif
