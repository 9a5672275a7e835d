/*
 * AWS's shared files, ~/.aws/credentials and ~/.aws/config.
 */
#ifndef PGLSN_SENDER_LOGIN_AWS_PROFILE_H
#define PGLSN_SENDER_LOGIN_AWS_PROFILE_H

#include "common/bytes.h"

/* A profile's setting, from the first of the two files to have it, or NULL. The caller frees it. */
extern char *aws_profile_get(const char *profile, const char *name);

/* The same in one file's text. In the config file, a section's name begins with "profile". */
extern Bytes aws_profile_find(const char *text, bool is_config, const char *profile,
							  const char *name);

/* A small file's text without the blanks at its end, or NULL with errno. The caller frees it. */
extern char *aws_read_file(const char *path);

#endif
