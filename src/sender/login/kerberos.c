#include <krb5.h>

#include "sender/login/kerberos.h"
#include "sender/memory.h"

#define CACHE "MEMORY:pglsn_kafka"
#define KEYTAB_HINT                                                                                 \
	"List the keytab with klist -k, as the server's operating system user, and check krb5.conf. A " \
	"relative path starts at the data directory."

static krb5_error_code
first_principal(krb5_context context, krb5_keytab keytab, krb5_principal *principal)
{
	krb5_kt_cursor cursor;
	krb5_keytab_entry entry;
	krb5_error_code code = krb5_kt_start_seq_get(context, keytab, &cursor);

	if (code)
		return code;
	if (!(code = krb5_kt_next_entry(context, keytab, &entry, &cursor)))
	{
		code = krb5_copy_principal(context, entry.principal, principal);
		krb5_free_keytab_entry_contents(context, &entry);
	}
	krb5_kt_end_seq_get(context, keytab, &cursor);
	return code;
}

/* An empty cache in the principal's name says which of the keytab's to use. */
static krb5_error_code
make_cache(krb5_context context, krb5_keytab keytab, const char *name)
{
	krb5_principal principal = NULL;
	krb5_keytab_entry entry;
	krb5_ccache cache;
	krb5_error_code code = name ? krb5_parse_name(context, name, &principal)
								: first_principal(context, keytab, &principal);

	if (!code && !(code = krb5_kt_get_entry(context, keytab, principal, 0, 0, &entry)))
		krb5_free_keytab_entry_contents(context, &entry);
	if (!code && !(code = krb5_cc_resolve(context, CACHE, &cache)))
	{
		code = krb5_cc_initialize(context, cache, principal);
		krb5_cc_close(context, cache);
	}
	krb5_free_principal(context, principal);
	return code;
}

bool
kerberos_prepare(const Config *config, Failure *failure)
{
	const char *path = config_option(config, "sasl.kerberos.keytab");
	char *name = memory_format("FILE:%s", path ? path : "");
	krb5_context context = NULL;
	krb5_keytab keytab;
	krb5_error_code code;

	setenv("KRB5_CLIENT_KTNAME", name, true);
	setenv("KRB5CCNAME", CACHE, true);
	if (!(code = krb5_init_context(&context)) && !(code = krb5_kt_resolve(context, name, &keytab)))
	{
		code = make_cache(context, keytab, config_option(config, "sasl.kerberos.principal"));
		krb5_kt_close(context, keytab);
	}
	if (code)
	{
		const char *message = krb5_get_error_message(context, code);

		failure_set(failure, FAILURE_OPTIONS, KEYTAB_HINT, "Kerberos cannot use keytab \"%s\": %s",
					name + strlen("FILE:"), message);
		krb5_free_error_message(context, message);
	}
	krb5_free_context(context);
	free(name);
	return !code;
}
