/*
 * The settings as the server is told of them: names, defaults and hooks.
 */
#ifndef PGLSN_SETTINGS_DEFINITIONS_H
#define PGLSN_SETTINGS_DEFINITIONS_H

#include "settings/values.h"

typedef enum SettingType
{
	SETTING_STRING,
	SETTING_BOOL,
	SETTING_INT,
	SETTING_ENUM
} SettingType;

/* A member of RelaySettings. */
typedef struct Setting
{
	const char *name;
	size_t offset;
	SettingType type;
	const char *description;
	const char *initial; /* as it would be written in the file */
	int flags;
	int minimum;
	const struct config_enum_entry *choices;
	union
	{
		GucStringCheckHook of_string;
		GucBoolCheckHook of_bool;
		GucIntCheckHook of_int;
	} check;

	/* For one that may hold a secret; see hide_secret() */
	char **stored;
	GucStringAssignHook assign;
	GucShowHook show;
} Setting;

extern const Setting definitions_table[];
extern const size_t definitions_count;

/* By offset: whether this session got the value from its database, role or client. */
extern bool definitions_inherited[sizeof(RelaySettings)];

extern void definitions_install(void);

extern void *definitions_member(RelaySettings *settings, const Setting *setting);

/* Like the server, leaves the value alone if the text is not of its type. */
extern void definitions_assign(RelaySettings *settings, const Setting *setting, const char *text);

#endif
