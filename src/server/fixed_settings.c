#include "postgres.h"

#include "utils/guc.h"

#include "server/fixed_settings.h"
#include "server/value.h"

/* These change how SQL is read, or what a function that a view may use returns. */
static const char *const view_settings[][2] = {
	{"array_nulls", "on"},
	{"lc_numeric", "C"},
	{"lc_time", "C"},
	{"standard_conforming_strings", "on"},
	{"timezone_abbreviations", "Default"},
	{"transform_null_equals", "off"},
	{"xmloption", "content"},
	{NULL, NULL},
};

static void
push(const char *const settings[][2])
{
	for (int i = 0; settings[i][0]; i++)
		if (strcmp(GetConfigOption(settings[i][0], false, false), settings[i][1]) != 0)
			set_config_option(settings[i][0], settings[i][1], PGC_USERSET, PGC_S_SESSION,
							  GUC_ACTION_SAVE, true, 0, false);
}

int
fixed_settings_push(bool for_views)
{
	int level = NewGUCNestLevel();

	push(value_settings);
	if (for_views)
		push(view_settings);
	return level;
}

static void
pin(const char *const settings[][2])
{
	for (int i = 0; settings[i][0]; i++)
		SetConfigOption(settings[i][0], settings[i][1], PGC_SUSET, PGC_S_OVERRIDE);
}

void
fixed_settings_pin(void)
{
	pin(value_settings);
	pin(view_settings);
}
