/*
 * The token of Amazon MSK's IAM login: a URL with a Signature Version 4, which nobody requests.
 */
#ifndef PGLSN_SENDER_LOGIN_AWS_IAM_H
#define PGLSN_SENDER_LOGIN_AWS_IAM_H

#include "sender/login/oauth.h"

/* A TokenSource. It looks for credentials each time, and expires no later than they do. */
extern bool aws_iam_token(const Config *config, Token *token, Failure *failure);

#endif
