/*
 * The settings that change how a value prints or what a view gives, and the values that they have
 * for every record.
 */
#ifndef PGLSN_FIXED_SETTINGS_H
#define PGLSN_FIXED_SETTINGS_H

/*
 * Puts value_settings in force, and with `for_views` the others too, until AtEOXact_GUC() is called
 * with the level that this returns.
 */
extern int fixed_settings_push(bool for_views);

/* Puts all of them in force for the rest of the process. */
extern void fixed_settings_pin(void);

#endif
