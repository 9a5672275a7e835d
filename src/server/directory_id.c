/*
 * Asks the file system for a directory's time of creation and its inode number.
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "server/directory_id.h"

/*
 * FUSE, SMB, 9p and overlayfs can invent new inode numbers at each mount. So only file systems that
 * are known to store them are believed.
 */
static bool
has_lasting_inodes(const char *path)
{
	static const uint32 types[] = {
		0x0000EF53, /* ext2, ext3 and ext4 */
		0x58465342, /* XFS */
		0x9123683E, /* Btrfs */
		0x2FC12FC1, /* ZFS */
		0xF2F52010, /* F2FS */
		0x01021994, /* tmpfs */
		0x00006969, /* NFS */
		0x00C36400, /* CephFS */
	};
	struct statfs system;

	if (statfs(path, &system) != 0)
		return false;
	for (size_t i = 0; i < lengthof(types); i++)
		if ((uint32) system.f_type == types[i])
			return true;
	return false;
}

/* 0 where the file system, the kernel or a container's filter of system calls withholds it. */
static uint64
creation_time(const char *path)
{
	struct statx status;

	if (statx(AT_FDCWD, path, 0, STATX_BTIME, &status) != 0 || !(status.stx_mask & STATX_BTIME))
		return 0;
	return (uint64) status.stx_btime.tv_sec * 1000000000 + status.stx_btime.tv_nsec;
}

DirectoryId
directory_id_of(const char *path)
{
	struct stat status;

	return (DirectoryId){creation_time(path),
						 has_lasting_inodes(path) && stat(path, &status) == 0 ? status.st_ino : 0};
}
