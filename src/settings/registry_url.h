/*
 * pglsn_kafka.schema_registry: URLs with commas between. A problem never quotes the value.
 */
#ifndef PGLSN_SETTINGS_REGISTRY_URL_H
#define PGLSN_SETTINGS_REGISTRY_URL_H

#include "settings/setting_problem.h"

extern Problem *registry_url_check(const char *text);

#endif
