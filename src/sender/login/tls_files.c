/*
 * Reads PKCS #12 with OpenSSL, and writes the PEM to files from memfd_create(), so that a decrypted
 * key never reaches a disk. Java's own JKS is refused, with the command that converts it.
 */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/pkcs12.h>
#include <openssl/x509v3.h>

#include "sender/login/tls_files.h"
#include "sender/memory.h"

#define CONVERT                                                                                    \
	"Convert it with \"keytool -importkeystore -srckeystore %s -destkeystore %s.p12 "              \
	"-deststoretype PKCS12\", and name that file."

typedef struct Opened
{
	const char *prefix;
	bool is_done;
	TlsFiles files;
	char faults[sizeof(((Failure *) NULL)->message)];
	char hints[sizeof(((Failure *) NULL)->hint)];
} Opened;

typedef struct Store
{
	Opened *opened;
	char option[64]; /* less ".location" */
	const char *path;
	const char *password;
	bool is_pem;
	EVP_PKEY *key;
	X509 *own;
	STACK_OF(X509) * others;
} Store;

#define APPEND(text, ...) snprintf(text + strlen(text), sizeof(text) - strlen(text), __VA_ARGS__)

/*
 * Notes a fault of the store, and returns false. Without a hint, the advice is to convert the
 * store.
 */
static bool
complain(const Store *store, const char *fault, const char *hint)
{
	Opened *opened = store->opened;

	APPEND(opened->faults, "%s%s.location \"%s\" %s", *opened->faults ? "; " : "", store->option,
		   store->path, fault);
	if (*opened->hints)
		APPEND(opened->hints, " ");
	if (hint)
		APPEND(opened->hints, "%s", hint);
	else
		APPEND(opened->hints, CONVERT, store->path, store->path);
	return false;
}

/*
 * Makes a file in memory, and gives its path. It is never closed, since every new client reads it.
 */
static FILE *
add_file(const char **path)
{
	FILE *file = memory_checked(fdopen(memfd_create("pem", MFD_CLOEXEC), "w"));

	setbuf(file, NULL);
	*path = memory_format("/proc/self/fd/%d", fileno(file));
	return file;
}

static bool
parse_pkcs12(Store *store, PKCS12 *pkcs12)
{
	const char *password = PKCS12_mac_present(pkcs12) ? store->password : NULL;
	bool has_wrong_password = false;
	char hint[128];

	ERR_clear_error();
	if (PKCS12_parse(pkcs12, password, &store->key, &store->own, &store->others))
		return true;
	for (unsigned long error; (error = ERR_get_error());)
		has_wrong_password |= ERR_GET_LIB(error) == ERR_LIB_PKCS12 &&
							  ERR_GET_REASON(error) == PKCS12_R_MAC_VERIFY_FAILURE;
	if (!has_wrong_password)
		return complain(
			store, "is encrypted with a cipher that OpenSSL does not offer, such as RC2", NULL);
	snprintf(hint, sizeof(hint), "Set %s.password to the store's%s.", store->option,
			 password && strstr(password, "${") ? ", since a placeholder is not filled in" : "");
	return complain(store, password ? "has another password" : "needs a password", hint);
}

/*
 * Tells the kind of store by its contents, as Java does, whatever its name and its declared type.
 */
static bool
parse(Store *store, FILE *file)
{
	char start[4096] = "";
	size_t length = fread(start, 1, sizeof(start), file);
	PKCS12 *pkcs12;
	bool good;

	if (memcmp(start, "\xFE\xED\xFE\xED", 4) == 0 || memcmp(start, "\xCE\xCE\xCE\xCE", 4) == 0)
		return complain(store, "is a JKS store, which only Java can read", NULL);
	if ((store->is_pem = memmem(start, length, "-----BEGIN ", strlen("-----BEGIN ")) != NULL))
		return true;
	rewind(file);
	if (!(pkcs12 = d2i_PKCS12_fp(file, NULL)))
		return complain(store, "is neither PKCS #12 nor PEM",
						"Copy the store again, byte for byte, and decode it if it is in base64.");
	good = parse_pkcs12(store, pkcs12);
	PKCS12_free(pkcs12);
	return good;
}

static bool
read_store(Store *store)
{
	struct stat status;
	char fault[128];
	FILE *file = NULL;
	bool good;

	/* To open a named pipe would wait for a writer. */
	if (stat(store->path, &status) == 0 && !S_ISREG(status.st_mode))
		return complain(store, "is not a regular file", "Name the store's file.");
	if (!(file = fopen(store->path, "rbe")))
	{
		snprintf(fault, sizeof(fault), "cannot be read: %s", strerror(errno));
		return complain(store, fault,
						"The server's operating system user must be able to read it. A relative "
						"path starts at the data directory.");
	}
	good = parse(store, file);
	fclose(file);
	return good;
}

static void
use_trust_store(Store *store)
{
	FILE *file;

	if (store->is_pem)
		store->opened->files.authority = store->path;
	else if (sk_X509_num(store->others) <= 0 && !store->own)
		complain(store, "has no certificate", "Import the certificate of the servers' authority.");
	else
	{
		file = add_file(&store->opened->files.authority);
		if (store->own)
			PEM_write_X509(file, store->own);
		for (int i = 0; i < sk_X509_num(store->others); i++)
			PEM_write_X509(file, sk_X509_value(store->others, i));
	}
}

/*
 * Writes the certificate, then its issuer, and so on up. A store keeps its certificates in no
 * order, and may have some that are not of this chain.
 */
static void
write_chain(FILE *file, X509 *certificate, STACK_OF(X509) * others)
{
	PEM_write_X509(file, certificate);
	for (int i = 0; i < sk_X509_num(others); i++)
		if (X509_check_issued(sk_X509_value(others, i), certificate) == X509_V_OK)
		{
			X509 *issuer = sk_X509_delete(others, i);

			write_chain(file, issuer, others);
			X509_free(issuer);
			return;
		}
}

static void
use_key_store(Store *store)
{
	if (store->is_pem)
	{
		store->opened->files.certificate = store->path;
		store->opened->files.key = store->path;
	}
	else if (!store->key || !store->own)
		complain(store, "has no key with its certificate",
				 "If it is the trust store, name it as that.");
	else
	{
		write_chain(add_file(&store->opened->files.certificate), store->own, store->others);
		PEM_write_PrivateKey(add_file(&store->opened->files.key), store->key, NULL, NULL, 0, NULL,
							 NULL);
	}
}

/* The option whose name is these three parts. NULL if it is not set, or is empty. */
static const char *
option_of(const Config *config, const char *prefix, const char *name, const char *suffix)
{
	char whole[96];
	const char *value;

	snprintf(whole, sizeof(whole), "%s%s%s", prefix, name, suffix);
	value = config_option(config, whole);
	return value && value[0] ? value : NULL;
}

static void
open_store(const Config *config, Opened *opened, const char *name, void (*use)(Store *))
{
	Store store = {opened, .path = option_of(config, opened->prefix, name, ".location"),
				   .password = option_of(config, opened->prefix, name, ".password")};

	snprintf(store.option, sizeof(store.option), "%s%s", opened->prefix, name);
	if (store.path && read_store(&store))
		use(&store);
	EVP_PKEY_free(store.key);
	X509_free(store.own);
	sk_X509_pop_free(store.others, X509_free);
	ERR_clear_error();
}

static const char *
open_pem(const Config *config, const Opened *opened, const char *name)
{
	const char *text = option_of(config, opened->prefix, name, ".pem");
	const char *path = option_of(config, opened->prefix, name, ".location");

	if (text)
		fputs(text, add_file(&path));
	return path;
}

bool
tls_files_open(const Config *config, TlsPeer peer, TlsFiles *files, Failure *failure)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static Opened all[] = {[TLS_FOR_BROKERS] = {.prefix = "ssl."},
						   [TLS_FOR_REGISTRY] = {.prefix = "schema.registry.ssl."},
						   [TLS_FOR_ISSUER] = {.prefix = "https."}};
	Opened *opened = &all[peer];

	pthread_mutex_lock(&lock);
	if (!opened->is_done)
	{
		/* librdkafka takes ssl.ca.pem itself, beside the file. */
		opened->files = (TlsFiles){
			peer == TLS_FOR_BROKERS ? option_of(config, opened->prefix, "ca", ".location")
									: open_pem(config, opened, "ca"),
			open_pem(config, opened, "certificate"), open_pem(config, opened, "key"),
			option_of(config, opened->prefix, "key", ".password")};
		open_store(config, opened, "truststore", use_trust_store);
		open_store(config, opened, "keystore", use_key_store);
	}
	opened->is_done = true;
	pthread_mutex_unlock(&lock);
	*files = opened->files;
	return !*opened->faults ||
		   failure_set(failure, PROBLEM_KEY_STORE_UNUSABLE, opened->hints, "%s", opened->faults);
}
