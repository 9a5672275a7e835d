/*
 * The folder of the private server: PGLSN_STATE_DIR, or a temporary one that goes at exit. It holds
 *
 *   lock           which the command and its server keep locked
 *   data           the server's data directory, with its socket
 *   pg_listener    an empty file, if the slot was pg_listener's
 *   temporary      an empty file, if it is no state folder
 */
#ifndef PGLSN_COMMAND_FOLDER_H
#define PGLSN_COMMAND_FOLDER_H

#include <stdbool.h>

#define FOLDER_DATA "data"

/*
 * PostgreSQL does not run as root. So root becomes the owner of the state folder, or else nobody,
 * and first makes that folder if it is missing. `state_dir` may be NULL.
 */
extern void folder_become_its_user(const char *state_dir);

/* Locks the state folder, or makes a temporary one. Returns its absolute path. */
extern const char *folder_take(const char *state_dir, const char *slot);

/* The folder of a command that is running now. Either argument may be NULL. */
extern const char *folder_find_running(const char *state_dir, const char *slot);

/* What libpq takes for the host of its server. */
extern const char *folder_socket_host(const char *folder);

extern void folder_remove(const char *path);

/* Makes an empty file. */
extern void folder_touch(const char *path);

#endif
