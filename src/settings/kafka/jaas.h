/*
 * The Java client's sasl.jaas.config, and the callback handlers that go with it.
 */
#ifndef PGLSN_SETTINGS_KAFKA_JAAS_H
#define PGLSN_SETTINGS_KAFKA_JAAS_H

#include "settings/kafka/properties.h"

#define JAAS_METHOD_AWS "aws_msk_iam"

/* Appends each Property that the login stands for. `all` is the user's properties. */
extern Problem *jaas_translate(const Property *property, const List *all, List **translated);

/* The sasl.oauthbearer.method that does this class's work, or NULL. */
extern const char *jaas_method_of_handler(const char *class);

#endif
