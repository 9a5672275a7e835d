/*
 * Keeps a secret in a setting from pg_read_all_settings, and so from pg_monitor.
 *
 * pg_settings shows a setting's stored text in more than one column, whatever its show hook says.
 * So the server stores a stand-in, and the real text travels beside it as the setting's extra data.
 * Private to this folder.
 */
#ifndef PGLSN_SETTINGS_HIDDEN_H
#define PGLSN_SETTINGS_HIDDEN_H

/* For a check hook: hides the text if it holds a secret, or is too malformed to tell. */
extern bool hidden_check(const char *name, char **value, void **extra);

/* For a show hook. */
extern const char *hidden_show(const char *real, const char *stored);

#endif
