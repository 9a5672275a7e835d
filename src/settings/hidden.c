#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"

#include "server/compat.h"
#include "settings/hidden.h"
#include "settings/validate.h"

bool
hidden_check(const char *name, char **value, void **extra)
{
	size_t size;

	if (!*value || !**value ||
		(!validate_find_secret(name, *value) && !validate_setting(name, *value)))
		return true;
	size = strlen(*value) + 1;
	if (!(*extra = compat_setting_alloc(size)))
		return false;
	memcpy(*extra, *value, size);
	strlcpy(*value, "(hidden)", size);
	return true;
}

const char *
hidden_show(const char *real, const char *stored)
{
	return IsTransactionState() && superuser() ? real : stored;
}
