/*
 * The rules that Confluent's serializers apply to a value before they write it, such as encrypting
 * a field or checking a condition. The sender can apply none, and a record that left without its
 * rule could publish a secret. So any such rule holds the topic.
 */
#ifndef PGLSN_SENDER_REGISTRY_REGISTRY_RULES_H
#define PGLSN_SENDER_REGISTRY_REGISTRY_RULES_H

#include <jansson.h>

/*
 * The first rule that applies on writing, or NULL. `version` is the registry's answer for a schema,
 * and `config` its answer for the subject's configuration. Either may be NULL.
 */
extern const json_t *registry_rules_find(const json_t *version, const json_t *config);

#endif
