/*
 * What tells a directory from a copy of it. Both members stay the same when the directory is
 * renamed, or its volume is mounted elsewhere or on another machine. The path, the device number
 * and the host's name do not, so they have no part in it.
 */
#ifndef PGLSN_SERVER_DIRECTORY_ID_H
#define PGLSN_SERVER_DIRECTORY_ID_H

/* Each member is 0 where the file system does not keep it. */
typedef struct DirectoryId
{
	uint64 created; /* in nanoseconds; no program can set it */
	uint64 inode;
} DirectoryId;

/* All zeros if the directory cannot be examined. */
extern DirectoryId directory_id_of(const char *path);

/* False unless the two are certainly different. A copy can get the original's inode by chance. */
static inline bool
directory_id_differs(DirectoryId a, DirectoryId b)
{
	if (a.created && b.created)
		return a.created != b.created;
	return a.inode && b.inode && a.inode != b.inode;
}

#endif
