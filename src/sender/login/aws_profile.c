/*
 * A reader for AWS's dialect of INI. The files are read anew for each setting, so credentials that
 * another program rotates are picked up with the next token.
 */
#include <ctype.h>
#include <fcntl.h>
#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include "sender/login/aws_profile.h"
#include "sender/memory.h"

#define MOST_FILE_BYTES (1024 * 1024)

static Bytes
trim(const char *start, const char *end)
{
	while (start < end && isspace((unsigned char) *start))
		start++;
	while (start < end && isspace((unsigned char) end[-1]))
		end--;
	return (Bytes){start, (size_t) (end - start)};
}

/* A comment begins a line or follows a blank. */
static Bytes
read_line(const char *start, const char *end)
{
	const char *at = start;

	while (at < end &&
		   !((*at == '#' || *at == ';') && (at == start || isspace((unsigned char) at[-1]))))
		at++;
	return trim(start, at);
}

static bool
is_section_of(Bytes line, bool is_config, const char *profile)
{
	const char *close = memchr(line.data, ']', line.length);
	Bytes name = close ? trim(line.data + 1, close) : NULL_BYTES;
	size_t prefix = strlen("profile");

	if (is_config && name.length > prefix && memcmp(name.data, "profile", prefix) == 0 &&
		isspace((unsigned char) name.data[prefix]))
		name = trim(name.data + prefix, close);
	else if (is_config && strcmp(profile, "default") != 0)
		return false;
	return close && bytes_equal(name, bytes_of(profile));
}

Bytes
aws_profile_find(const char *text, bool is_config, const char *profile, const char *name)
{
	Bytes found = NULL_BYTES;
	bool is_inside = false;
	/* of a setting with no value; lines that are indented more belong to it */
	size_t parent_indent = SIZE_MAX;

	text += strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
	for (const char *end; *text; text = end + (*end != '\0'))
	{
		Bytes line = read_line(text, end = text + strcspn(text, "\r\n")), key, value;
		const char *equals = memchr(line.data, '=', line.length);
		size_t indent = (size_t) (line.data - text);

		if (line.length > 0 && line.data[0] == '[')
		{
			is_inside = is_section_of(line, is_config, profile);
			parent_indent = SIZE_MAX;
		}
		else if (is_inside && equals && indent <= parent_indent)
		{
			key = trim(line.data, equals);
			value = trim(equals + 1, line.data + line.length);
			parent_indent = value.length == 0 ? indent : SIZE_MAX;
			if (key.length == strlen(name) && strncasecmp(key.data, name, key.length) == 0)
				found = value.length > 0 ? value : NULL_BYTES;
		}
	}
	return found;
}

char *
aws_read_file(const char *path)
{
	int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	char *buffer = file < 0 ? NULL : memory_checked(malloc(MOST_FILE_BYTES)), *text = NULL;
	ssize_t length = buffer ? read(file, buffer, MOST_FILE_BYTES) : -1;

	if (length >= 0)
		text = memory_string(trim(buffer, buffer + length));
	free(buffer);
	if (file >= 0)
		close(file);
	return text;
}

static char *
read_shared_file(const char *variable, const char *name)
{
	struct passwd entry, *user = NULL;
	char room[4096], *path, *text;

	if (getenv(variable))
		return aws_read_file(getenv(variable));
	if (!getenv("HOME") && (getpwuid_r(geteuid(), &entry, room, sizeof(room), &user) != 0 || !user))
		return NULL;
	path = memory_format("%s/.aws/%s", user ? user->pw_dir : getenv("HOME"), name);
	text = aws_read_file(path);
	free(path);
	return text;
}

char *
aws_profile_get(const char *profile, const char *name)
{
	static const char *const files[][2] = {{"AWS_SHARED_CREDENTIALS_FILE", "credentials"},
										   {"AWS_CONFIG_FILE", "config"}};
	char *value = NULL;

	for (size_t i = 0; !value && i < COUNT_OF(files); i++)
	{
		char *text = read_shared_file(files[i][0], files[i][1]);
		Bytes found = text ? aws_profile_find(text, i > 0, profile, name) : NULL_BYTES;

		value = found.data ? memory_string(found) : NULL;
		free(text);
	}
	return value;
}
