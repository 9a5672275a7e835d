/*
 * The SASL logins to the brokers that librdkafka cannot manage alone: OAuth, MSK's IAM, and
 * Kerberos without a shell.
 */
#ifndef PGLSN_SENDER_LOGIN_SASL_H
#define PGLSN_SENDER_LOGIN_SASL_H

#include <librdkafka/rdkafka.h>

#include "sender/login/oauth.h"

/*
 * Sets up Kerberos, if that is the login. It sets variables, so call it before any thread is
 * started.
 */
extern bool sasl_prepare(const Config *config, Failure *failure);

/* Whether SASL is in use, with a mechanism whose name begins with this. */
extern bool sasl_is(const Config *config, const char *mechanism);

/* Has a client renew its tokens, even while it is idle. */
extern void sasl_configure(const Config *config, rd_kafka_conf_t *properties);

/*
 * The token that the brokers get; see oauth_token(). Its text is NULL if the login has no tokens.
 */
extern Token sasl_token(const Config *config, Failure *failure);

/* What to do about a login that the brokers refuse. */
extern const char *sasl_hint(const Config *config);

#endif
