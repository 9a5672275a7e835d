/*
 * Key stores, trust stores and inline certificates, as PEM files for librdkafka and libcurl.
 *
 * librdkafka reads no trust store, and some versions present only the first certificate of a key
 * store or of ssl.certificate.pem. From a file they all present the whole chain. These files are in
 * memory, and last as long as the process.
 */
#ifndef PGLSN_SENDER_LOGIN_TLS_FILES_H
#define PGLSN_SENDER_LOGIN_TLS_FILES_H

#include "sender/config.h"

/*
 * The kind of server, which decides the options to read: ssl.*, schema.registry.ssl.* or https.*.
 */
typedef enum TlsPeer
{
	TLS_FOR_BROKERS,
	TLS_FOR_REGISTRY,
	TLS_FOR_ISSUER
} TlsPeer;

/* The paths of files. Each may be NULL. */
typedef struct TlsFiles
{
	const char *authority;
	const char *certificate;
	const char *key;
	const char *key_password;
} TlsFiles;

/*
 * Gives the files for connections to this peer. Only the first call for each peer reads its stores.
 * A failure names the faults of both the trust store and the key store.
 */
extern bool tls_files_open(const Config *config, TlsPeer peer, TlsFiles *files, Failure *failure);

#endif
