/*
 * The functions that the extension's update scripts call first and last.
 */
#ifndef PGLSN_API_UPDATE_H
#define PGLSN_API_UPDATE_H

/* Call in CREATE EXTENSION, which runs the first script and then each update script. */
extern void update_note_creation(void);

#endif
