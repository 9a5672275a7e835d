/*
 * The ways to log in to the brokers that librdkafka cannot manage alone: OIDC, MSK's IAM and
 * Kerberos without a shell.
 */
#ifndef PGLSN_SENDER_LOGIN_SASL_H
#define PGLSN_SENDER_LOGIN_SASL_H

#include <librdkafka/rdkafka.h>

#include "sender/login/token.h"

/* Call it before any thread is started. */
extern bool login_prepare(const Config *config, Failure *failure);

/* Whether the mechanism begins so, and is in use. */
extern bool login_is(const Config *config, const char *mechanism);

/* Has a client renew its tokens, even while it is idle. */
extern void login_configure(const Config *config, rd_kafka_conf_t *properties);

/* The one that the brokers get; see token_get(). It has no text if the login has no tokens. */
extern Token login_token(const Config *config, Failure *failure);

/* What to do about a login that the brokers refuse. */
extern const char *login_hint(const Config *config);

#endif
