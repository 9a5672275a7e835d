/*
 * The position and the identity fit one disk sector, so the file is overwritten in place, with one
 * write and one sync. Numbers are big-endian.
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/xlog.h"
#include "port/pg_crc32c.h"
#include "storage/fd.h"
#include "utils/memutils.h"

#include "server/position_file.h"
#include "server/packing.h"
#include "server/problem.h"

#define DIRECTORY EXTENSION_NAME
#define OWN_VERSION 1
#define REMOTE_VERSION 2
#define IDENTITY_VERSION 1
#define IDENTITY_OFFSET 256

/* One disk sector, which is written whole or not at all. */
#define MOST_BYTES 512

static uint32
checksum(const char *data, size_t length)
{
	pg_crc32c crc;

	INIT_CRC32C(crc);
	COMP_CRC32C(crc, data, length);
	FIN_CRC32C(crc);
	return crc;
}

static void
path_of(Oid database, char *path)
{
	snprintf(path, MAXPGPATH, DIRECTORY "/%u", database);
}

DirectoryId
position_file_directory(void)
{
	(void) MakePGDirectory(DIRECTORY);
	return directory_id_of(DIRECTORY);
}

static Identity
unpack_identity(Bytes sector)
{
	Unpacker in = unpacker_of(sector);
	Identity identity;
	const char *start;
	uint32 expected;

	unpack_raw(&in, IDENTITY_OFFSET);
	start = in.at;
	if (unpack_uint32(&in) != IDENTITY_VERSION || in.failed)
		return (Identity){0};
	identity.directory.created = unpack_uint64(&in);
	identity.directory.inode = unpack_uint64(&in);
	identity.lineage = unpack_uint64(&in);
	identity.serial = unpack_uint64(&in);
	identity.is_overtaken = unpack_uint32(&in) != 0;
	expected = checksum(start, (size_t) (in.at - start));
	return unpack_uint32(&in) == expected && !in.failed ? identity : (Identity){0};
}

/* Appends the identity to a packed position. */
static void
pack_identity(const Identity *identity, StringInfo out)
{
	Assert(out->len <= IDENTITY_OFFSET);
	while (out->len < IDENTITY_OFFSET)
		appendStringInfoChar(out, '\0');
	pack_uint32(out, IDENTITY_VERSION);
	pack_uint64(out, identity->directory.created);
	pack_uint64(out, identity->directory.inode);
	pack_uint64(out, identity->lineage);
	pack_uint64(out, identity->serial);
	pack_uint32(out, identity->is_overtaken);
	pack_uint32(out, checksum(out->data + IDENTITY_OFFSET, (size_t) out->len - IDENTITY_OFFSET));
}

bool
position_file_read(Oid database, PositionFile *file)
{
	char path[MAXPGPATH], data[MOST_BYTES];
	ssize_t length;
	Unpacker in;
	Bytes slot;
	uint32 version;
	int descriptor;

	memset(file, 0, sizeof(PositionFile));
	path_of(database, path);
	if ((descriptor = OpenTransientFile(path, O_RDONLY | PG_BINARY)) < 0)
		return false;
	length = read(descriptor, data, sizeof(data));
	CloseTransientFile(descriptor);
	in = unpacker_of((Bytes){data, (size_t) Max(length, 0)});
	if ((version = unpack_uint32(&in)) != OWN_VERSION && version != REMOTE_VERSION)
		return false;
	file->system_identifier = unpack_uint64(&in);
	file->installation = unpack_uint64(&in);
	file->database = unpack_uint32(&in);
	file->timeline = unpack_uint32(&in);
	if ((slot = unpack_raw(&in, NAMEDATALEN)).data)
		memcpy(file->slot, slot.data, NAMEDATALEN - 1);
	file->delivered = unpack_uint64(&in);
	file->last_event.commit_lsn = unpack_uint64(&in);
	file->last_event.row_lsn = unpack_uint64(&in);
	file->last_event.index = (uint16) unpack_uint32(&in);
	file->claims[0] = unpack_uint64(&in);
	file->claims[1] = unpack_uint64(&in);
	if (version == REMOTE_VERSION)
	{
		file->remote = unpack_uint64(&in);
		file->last_commit.lsn = unpack_uint64(&in);
		file->last_commit.fingerprint = unpack_uint32(&in);
		file->stored_lsn = unpack_uint64(&in);
	}
	file->identity = unpack_identity((Bytes){data, (size_t) length});
	length = in.at - data;
	return unpack_uint32(&in) == checksum(data, (size_t) length) && !in.failed &&
		   file->system_identifier == GetSystemIdentifier() && file->database == database;
}

static void
pack(const PositionFile *file, StringInfo out)
{
	initStringInfo(out);
	pack_uint32(out, file->remote ? REMOTE_VERSION : OWN_VERSION);
	pack_uint64(out, file->system_identifier);
	pack_uint64(out, file->installation);
	pack_uint32(out, file->database);
	pack_uint32(out, file->timeline);
	appendBinaryStringInfo(out, file->slot, NAMEDATALEN);
	pack_uint64(out, file->delivered);
	pack_uint64(out, file->last_event.commit_lsn);
	pack_uint64(out, file->last_event.row_lsn);
	pack_uint32(out, file->last_event.index);
	pack_uint64(out, file->claims[0]);
	pack_uint64(out, file->claims[1]);
	if (file->remote)
	{
		pack_uint64(out, file->remote);
		pack_uint64(out, file->last_commit.lsn);
		pack_uint32(out, file->last_commit.fingerprint);
		pack_uint64(out, file->stored_lsn);
	}
	pack_uint32(out, checksum(out->data, (size_t) out->len));
}

/* A full or failing disk may recover. Anything else, such as a wrong owner, needs a person. */
static void
raise_write_error(const char *path, int error)
{
	Problem *problem = PROBLEM(POSITION_FILE_UNWRITABLE, path, strerror(error));

	if (error == ENOSPC)
		problem->sqlstate = ERRCODE_DISK_FULL;
	else if (error == EMFILE || error == ENFILE || error == ENOMEM)
		problem->sqlstate = ERRCODE_INSUFFICIENT_RESOURCES;
	else if (error != EIO)
		problem->sqlstate = ERRCODE_INSUFFICIENT_PRIVILEGE;
	problem_raise(problem);
}

void
position_file_write(const PositionFile *file)
{
	char path[MAXPGPATH];
	StringInfoData data;
	int descriptor;
	bool is_new;

	pack(file, &data);
	pack_identity(&file->identity, &data);
	Assert(data.len <= MOST_BYTES);
	path_of(file->database, path);
	if ((is_new = (descriptor = OpenTransientFile(path, O_WRONLY | PG_BINARY)) < 0))
	{
		(void) MakePGDirectory(DIRECTORY);
		descriptor = OpenTransientFile(path, O_WRONLY | O_CREAT | PG_BINARY);
	}
	errno = descriptor < 0 ? errno : ENOSPC; /* a short write sets none */
	if (descriptor < 0 || write(descriptor, data.data, data.len) != data.len ||
		pg_fdatasync(descriptor) != 0)
		raise_write_error(path, errno);
	CloseTransientFile(descriptor);
	pfree(data.data);

	/* Not fsync_fname(), which answers a failure with a PANIC. */
	if (is_new)
	{
		fsync_fname_ext(DIRECTORY, true, false, ERROR);
		fsync_fname_ext(".", true, false, ERROR);
	}
}

static uint32
appendix_checksum(const PositionFile *file, Bytes appendix)
{
	StringInfoData position;
	pg_crc32c crc;

	/* Leave out the position's own checksum: the CRC of data followed by its CRC is a constant. */
	pack(file, &position);
	INIT_CRC32C(crc);
	COMP_CRC32C(crc, position.data, position.len - sizeof(uint32));
	COMP_CRC32C(crc, appendix.data, appendix.length);
	FIN_CRC32C(crc);
	pfree(position.data);
	return crc;
}

Bytes
position_file_read_appendix(const PositionFile *file)
{
	char path[MAXPGPATH];
	Bytes appendix = NULL_BYTES;
	off_t length;
	int descriptor;

	path_of(file->database, path);
	if ((descriptor = OpenTransientFile(path, O_RDONLY | PG_BINARY)) < 0)
		return NULL_BYTES;
	if ((length = lseek(descriptor, 0, SEEK_END) - MOST_BYTES) > 0 && AllocSizeIsValid(length))
	{
		char *data = palloc((size_t) length);
		Unpacker in = unpacker_of((Bytes){
			data, pread(descriptor, data, (size_t) length, MOST_BYTES) == length ? length : 0});
		Bytes found = unpack_bytes(&in);

		if (found.data && unpack_uint32(&in) == appendix_checksum(file, found) && !in.failed)
			appendix = (Bytes){memmove(data, found.data, found.length), found.length};
		else
			pfree(data);
	}
	CloseTransientFile(descriptor);
	return appendix;
}

void
position_file_write_appendix(const PositionFile *file, Bytes appendix)
{
	char path[MAXPGPATH];
	StringInfoData data;
	int descriptor;

	path_of(file->database, path);
	if ((descriptor = BasicOpenFile(path, O_WRONLY | PG_BINARY)) < 0)
		return;
	initStringInfo(&data);
	if (appendix.data)
	{
		pack_bytes(&data, appendix);
		pack_uint32(&data, appendix_checksum(file, appendix));
	}
	if (pwrite(descriptor, data.data, data.len, MOST_BYTES) != data.len ||
		(lseek(descriptor, 0, SEEK_END) > MOST_BYTES + data.len &&
		 ftruncate(descriptor, MOST_BYTES + data.len) != 0))
		ereport(LOG, errcode_for_file_access(), errmsg("could not write file \"%s\": %m", path));
	close(descriptor);
	pfree(data.data);
}

void
position_file_remove(Oid database)
{
	char path[MAXPGPATH];

	path_of(database, path);
	unlink(path);
}

List *
position_file_databases(void)
{
	DIR *directory = AllocateDir(DIRECTORY);
	const struct dirent *entry;
	List *databases = NIL;

	if (!directory)
		return NIL;
	while ((entry = ReadDirExtended(directory, DIRECTORY, LOG)))
		if (OidIsValid(atooid(entry->d_name)))
			databases = lappend_oid(databases, atooid(entry->d_name));
	FreeDir(directory);
	return databases;
}
