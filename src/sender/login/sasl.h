/*
 * The ways to log in to the brokers that librdkafka cannot manage alone: OIDC, MSK's IAM and
 * Kerberos without a shell.
 */
#ifndef PGLSN_SENDER_LOGIN_SASL_H
#define PGLSN_SENDER_LOGIN_SASL_H

#include <librdkafka/rdkafka.h>

#include "sender/login/oauth.h"

/* Call it before any thread is started. */
extern bool sasl_prepare(const Config *config, Failure *failure);

/* Whether the mechanism begins so, and is in use. */
extern bool sasl_is(const Config *config, const char *mechanism);

/* Has a client renew its tokens, even while it is idle. */
extern void sasl_configure(const Config *config, rd_kafka_conf_t *properties);

/* The one that the brokers get; see oauth_token(). It has no text if the login has no tokens. */
extern Token sasl_token(const Config *config, Failure *failure);

/* What to do about a login that the brokers refuse. */
extern const char *sasl_hint(const Config *config);

#endif
