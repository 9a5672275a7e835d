/*
 * OAuth's client credentials grant, which librdkafka has only if it was built with libcurl.
 */
#ifndef PGLSN_SENDER_LOGIN_OAUTH_H
#define PGLSN_SENDER_LOGIN_OAUTH_H

#include "sender/login/token.h"

/* Each is a TokenSource: by the options sasl.oauthbearer.*, and by bearer.auth.*. */
extern bool oidc_token_for_brokers(const Config *config, Token *token, Failure *failure);
extern bool oidc_token_for_registry(const Config *config, Token *token, Failure *failure);

#endif
