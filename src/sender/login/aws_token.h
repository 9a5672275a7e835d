/*
 * The token of Amazon MSK's IAM login: a URL with a Signature Version 4, which nobody requests.
 */
#ifndef PGLSN_SENDER_LOGIN_AWS_TOKEN_H
#define PGLSN_SENDER_LOGIN_AWS_TOKEN_H

#include "sender/login/token.h"

/* A TokenSource. It looks for credentials each time, and expires no later than they do. */
extern bool aws_token_make(const Config *config, Token *token, Failure *failure);

#endif
