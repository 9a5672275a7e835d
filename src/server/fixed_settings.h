/*
 * The settings that change how a value prints or what a view gives, and the values that they have
 * for every record.
 *
 * lc_monetary also says what a value means. A money is stored as a count of its currency's smallest
 * unit, so the same 1235 is 1,235 yen, 12.35 dollars or 1.235 dinars. Where the database's locale
 * has two decimals, the C locale gives the same amounts and is used. Any other is kept for rows.
 * Stored definitions always spell their constants in the C locale, which reads back the same count.
 */
#ifndef PGLSN_SERVER_FIXED_SETTINGS_H
#define PGLSN_SERVER_FIXED_SETTINGS_H

/*
 * Puts value_settings in force, and with `for_views` the others too, until AtEOXact_GUC() is called
 * with the level that this returns.
 */
extern int fixed_settings_push(bool for_views);

/* Likewise, for printing or computing rows: with fixed_settings_money_locale(). */
extern int fixed_settings_push_for_rows(bool for_views);

/*
 * Puts all of them in force for rows, for the rest of the process. Call it outside a transaction.
 */
extern void fixed_settings_pin(void);

/* The lc_monetary that rows are made under, and the number of its decimals. */
extern const char *fixed_settings_money_locale(void);
extern int fixed_settings_money_decimals(void);

#endif
