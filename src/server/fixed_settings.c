/*
 * A session's own settings must not change a record: the same row gives the same bytes whether the
 * relay prints it, or backfill() does in a session with another TimeZone.
 */
#include "postgres.h"

#include <locale.h>

#include "utils/guc.h"

#include "server/fixed_settings.h"
#include "server/value.h"
#include "server/problem.h"

#define MONEY_SETTING "lc_monetary"
#define USUAL_DECIMALS 2
#define MOST_DECIMALS 10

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

int
fixed_settings_push_for_rows(bool for_views)
{
	int level = fixed_settings_push(for_views);

	push((const char *const[][2]){{MONEY_SETTING, fixed_settings_money_locale()}, {NULL, NULL}});
	return level;
}

/*
 * lc_monetary is set like a session's SET, and not overridden. Its reset value then goes on
 * following reloads, and fixed_settings_money_decimals() reads that.
 */
static void
pin(const char *const settings[][2])
{
	for (int i = 0; settings[i][0]; i++)
		if (strcmp(settings[i][0], MONEY_SETTING) == 0)
			SetConfigOption(MONEY_SETTING, fixed_settings_money_locale(), PGC_SUSET, PGC_S_SESSION);
		else
			SetConfigOption(settings[i][0], settings[i][1], PGC_SUSET, PGC_S_OVERRIDE);
}

void
fixed_settings_pin(void)
{
	static bool is_pinned;

	if (is_pinned)
		return;
	pin(value_settings);
	pin(view_settings);
	is_pinned = true;
}

/*
 * The server's own PGLC_localeconv() fails where the database's encoding lacks the currency's
 * symbol, and that must not stop a relay which never meets a money.
 */
int
fixed_settings_money_decimals(void)
{
	locale_t locale = newlocale(LC_MONETARY_MASK, GetConfigOptionResetString(MONEY_SETTING), NULL);
	locale_t before;
	int decimals;

	if (!locale)
		PROBLEM_RAISE(MONEY_LOCALE_MISSING, strerror(errno));
	before = uselocale(locale);
	decimals = (signed char) localeconv()->frac_digits;
	uselocale(before);
	freelocale(locale);

	/* As the type's own functions do for a locale that does not say. */
	return decimals < 0 || decimals > MOST_DECIMALS ? USUAL_DECIMALS : decimals;
}

const char *
fixed_settings_money_locale(void)
{
	return fixed_settings_money_decimals() == USUAL_DECIMALS
			   ? "C"
			   : pstrdup(GetConfigOptionResetString(MONEY_SETTING));
}
