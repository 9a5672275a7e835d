/*
 * The check of each setting that is text, by itself.
 */
#ifndef PGLSN_SETTINGS_VALIDATE_H
#define PGLSN_SETTINGS_VALIDATE_H

#include "settings/setting_problem.h"

/* `name` has no prefix. NULL if the value is well-formed, or if any value would be. */
extern Problem *validate_setting(const char *name, const char *value);

/* The name of a secret in a well-formed value, or NULL. */
extern const char *validate_find_secret(const char *name, const char *value);

/* Raises an error if the value holds a secret. */
extern void validate_public_value(const char *name, const char *value);

#endif
