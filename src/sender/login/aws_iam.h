/*
 * The token of Amazon MSK's IAM login. It is a URL with a Signature Version 4, in base64. Nobody
 * requests that URL: the broker only has the signature checked.
 */
#ifndef PGLSN_SENDER_LOGIN_AWS_IAM_H
#define PGLSN_SENDER_LOGIN_AWS_IAM_H

#include "sender/login/oauth.h"

/*
 * A TokenSource. It looks for credentials each time, and the token expires no later than they do.
 */
extern bool aws_iam_token(const Config *config, Token *token, Failure *failure);

#endif
