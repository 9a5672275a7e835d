/*
 * The lock file decides everything here. The command takes it with flock(), and its server inherits
 * the descriptor, so a folder is locked for as long as any process that uses it lives, even after
 * SIGKILL. That keeps two servers out of one state folder, lets `pglsn-kafka psql` find a running
 * command, and shows which temporary folders were abandoned and can be removed.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "command/folder.h"
#include "command/say.h"

#define LOCK_WAIT_MS 5000 /* for the server of a command that was killed */
#define LOCK_NAP_MS 50
#define PLACES 3
#define TEMPORARY_FLAG "temporary" /* a state folder could be named like a temporary one */

static const char *temporary;

/* Where a temporary folder may go. A container with a read-only root still has /dev/shm. */
static const char *
place(int number)
{
	const char *const places[PLACES] = {getenv("TMPDIR"), "/tmp", "/dev/shm"};

	return places[number] && places[number][0] == '/' ? places[number] : NULL;
}

static void
make_state_dir(const char *path)
{
	if (mkdir(path, 0700) != 0 && errno != EEXIST)
		die("cannot make PGLSN_STATE_DIR \"%s\": %s", path, strerror(errno));
}

static int
is_content(const struct dirent *entry)
{
	return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
		   strcmp(entry->d_name, "lost+found") != 0;
}

static bool
is_empty(const char *folder)
{
	struct dirent **entries;

	return scandir(folder, &entries, is_content, NULL) == 0;
}

void
folder_become_its_user(const char *state_dir)
{
	struct stat status = {0};
	const struct passwd *user;

	if (state_dir)
	{
		make_state_dir(state_dir);
		if (stat(text("%s/" FOLDER_DATA, state_dir), &status) != 0)
			stat(state_dir, &status);
	}
	if (geteuid() != 0)
		return;
	if (!(user = status.st_uid ? getpwuid(status.st_uid) : getpwnam("nobody")))
		die("PostgreSQL cannot run as root, and there is no user to run it as; start this as another");

	/* A folder that others use, such as /tmp or /var/lib, stays root's. */
	if (state_dir && !status.st_uid && !(status.st_mode & S_IWOTH) && is_empty(state_dir) &&
		chown(state_dir, user->pw_uid, user->pw_gid) != 0)
		die("cannot give PGLSN_STATE_DIR to user %s: %s", user->pw_name, strerror(errno));
	setenv("HOME", user->pw_dir, true);
	if (setgroups(0, NULL) != 0 || setgid(user->pw_gid) != 0 || setuid(user->pw_uid) != 0)
		die("PostgreSQL cannot run as root, and this cannot become user %s: %s", user->pw_name,
			strerror(errno));
}

static int
remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
	remove(path);
	return 0;
}

void
folder_remove(const char *path)
{
	nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

void
folder_touch(const char *path)
{
	close(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
}

static void
remove_temporary(void)
{
	folder_remove(temporary);
}

static bool
is_locked(const char *folder)
{
	int lock = open(text("%s/lock", folder), O_RDONLY | O_CLOEXEC);
	bool locked = lock >= 0 && flock(lock, LOCK_SH | LOCK_NB) != 0;

	if (lock >= 0)
		close(lock);
	return locked;
}

/* The temporary folders of this user's commands, or for root of everyone's. */
static void
list_temporary(const char *slot, glob_t *found)
{
	size_t kept = 0;

	*found = (glob_t){0};
	for (int i = 0; i < PLACES; i++)
		if (place(i) && (i == 0 || !place(0) || strcmp(place(i), place(0)) != 0))
			glob(text("%s/" COMMAND "-%s-??????", place(i), slot ? slot : "*"),
				 found->gl_pathc ? GLOB_APPEND : 0, NULL, found);
	for (size_t i = 0; i < found->gl_pathc; i++)
	{
		struct stat status;

		if (lstat(found->gl_pathv[i], &status) == 0 && S_ISDIR(status.st_mode) &&
			(status.st_uid == geteuid() || geteuid() == 0))
			found->gl_pathv[kept++] = found->gl_pathv[i];
	}
	found->gl_pathc = kept;
}

/*
 * A starting command locks its folder before it makes `data`. So a folder that has `data` and is
 * not locked was left by a command that died.
 */
static void
remove_abandoned(void)
{
	glob_t found;

	list_temporary(NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++)
		if (access(text("%s/" FOLDER_DATA, found.gl_pathv[i]), F_OK) == 0 &&
			access(text("%s/" TEMPORARY_FLAG, found.gl_pathv[i]), F_OK) == 0 &&
			!is_locked(found.gl_pathv[i]))
			folder_remove(found.gl_pathv[i]);
}

static const char *
make_temporary(const char *slot)
{
	remove_abandoned();
	for (int i = 0; i < PLACES && !temporary; i++)
		if (place(i))
			temporary = mkdtemp(text("%s/" COMMAND "-%s-XXXXXX", place(i), slot));
	if (!temporary)
		die("cannot make a folder in TMPDIR, /tmp or /dev/shm; name a writable one in "
			"PGLSN_STATE_DIR or TMPDIR");
	atexit(remove_temporary);
	folder_touch(text("%s/" TEMPORARY_FLAG, temporary));
	return temporary;
}

const char *
folder_take(const char *state_dir, const char *slot)
{
	const char *folder = state_dir ? realpath(state_dir, NULL) : make_temporary(slot);
	int lock = folder ? open(text("%s/lock", folder), O_RDWR | O_CREAT | O_NOFOLLOW, 0600) : -1;

	if (lock < 0)
		die("user %d cannot write in \"%s\": %s. Give it the folder, or change PGLSN_STATE_DIR.",
			(int) geteuid(), folder ? folder : state_dir, strerror(errno));
	for (int waited = 0; flock(lock, LOCK_EX | LOCK_NB) != 0; waited += LOCK_NAP_MS)
	{
		if (errno != EWOULDBLOCK)
			die("cannot lock \"%s/lock\": %s", folder, strerror(errno));
		if (waited >= LOCK_WAIT_MS)
			die("another " COMMAND " is using PGLSN_STATE_DIR \"%s\"", folder);
		usleep(1000 * LOCK_NAP_MS);
	}
	return folder;
}

const char *
folder_find_running(const char *state_dir, const char *slot)
{
	const char *running = NULL;
	glob_t found;

	if (state_dir && !is_locked(state_dir))
		die("no " COMMAND " is running on PGLSN_STATE_DIR \"%s\", or this user may not enter it",
			state_dir);
	if (state_dir)
		return realpath(state_dir, NULL);
	list_temporary(slot, &found);
	for (size_t i = 0; i < found.gl_pathc; i++)
	{
		if (!is_locked(found.gl_pathv[i]))
			continue;
		if (running)
			die("more than one " COMMAND
				" is running; set PGLSN_SLOT as the one that is meant has it");
		running = found.gl_pathv[i];
	}
	if (!running)
		die("no " COMMAND " is running; set PGLSN_STATE_DIR, PGLSN_SLOT and TMPDIR as it has them");
	return running;
}

/*
 * A socket's path must be short, and libpq splits a host at commas. /proc gives a path that will
 * do.
 */
const char *
folder_socket_host(const char *folder)
{
	const char *data = text("%s/" FOLDER_DATA, folder);

	if (strlen(data) + sizeof("/.s.PGSQL.5432") <= sizeof(((struct sockaddr_un *) 0)->sun_path) &&
		!strchr(data, ','))
		return data;
	return text("/proc/self/fd/%d", open(data, O_RDONLY | O_DIRECTORY));
}
