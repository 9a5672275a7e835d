/*
 * The registry merges three rule sets: the subject's default, the schema's own, and the subject's
 * override. Of rules with the same name the last counts. So a schema can disable a default rule,
 * but not an overriding one.
 */
#include <stdbool.h>

#include "sender/memory.h"
#include "sender/registry/registry_rules.h"

#define SETS 3

static bool
member_is(const json_t *object, const char *name, const char *value)
{
	const char *text = json_string_value(json_object_get(object, name));

	return text && strcmp(text, value) == 0;
}

/* A rule without a mode is for both writing and reading. */
static bool
is_for_writing(const json_t *rule)
{
	return !json_is_true(json_object_get(rule, "disabled")) && !member_is(rule, "mode", "READ");
}

static bool
has_namesake(const json_t *rules, const json_t *rule)
{
	for (size_t i = 0; i < json_array_size(rules); i++)
		if (json_equal(json_object_get(json_array_get(rules, i), "name"),
					   json_object_get(rule, "name")))
			return true;
	return false;
}

static const json_t *
find_in_phase(const json_t *const sets[SETS], const char *phase)
{
	for (int set = 0; set < SETS; set++)
	{
		const json_t *rules = json_object_get(sets[set], phase);

		for (size_t i = 0; i < json_array_size(rules); i++)
		{
			const json_t *rule = json_array_get(rules, i);
			bool applies = is_for_writing(rule);

			for (int later = set + 1; applies && later < SETS; later++)
				applies = !has_namesake(json_object_get(sets[later], phase), rule);
			if (applies)
				return rule;
		}
	}
	return NULL;
}

/* A rule set can leave its rules to a gateway or to the brokers, or turn them all off. */
static bool
is_for_clients(const json_t *const sets[SETS])
{
	for (int set = SETS - 1; set >= 0; set--)
		if (json_is_string(json_object_get(sets[set], "enableAt")))
			return !member_is(sets[set], "enableAt", "GATEWAY") &&
				   !member_is(sets[set], "enableAt", "SERVER") &&
				   !member_is(sets[set], "enableAt", "NONE");
	return true;
}

/* The third phase, migrationRules, is for consumers. */
const json_t *
registry_rules_find(const json_t *version, const json_t *config)
{
	const json_t *const sets[SETS] = {json_object_get(config, "defaultRuleSet"),
									  json_object_get(version, "ruleSet"),
									  json_object_get(config, "overrideRuleSet")};
	const json_t *rule = find_in_phase(sets, "domainRules");

	if (!rule)
		rule = find_in_phase(sets, "encodingRules");
	return is_for_clients(sets) ? rule : NULL;
}
