#include "postgres.h"

#include "settings/registry_url.h"

#define SEPARATORS ", \t\r\n"
#define MOST_URLS 16
#define URL_HINT                                                                                   \
	"Write a URL such as https://registry.example.com:8081, or several with commas between."

Problem *
registry_url_check(const char *text)
{
	int count = 0;

	if (strchr(text, '@'))
		return setting_problem("The URL has a login.",
							   "Move that to basic.auth.user.info=user:password in the file that "
							   "pglsn_kafka.kafka_options_file names.");
	for (const char *at = text; *(at += strspn(at, SEPARATORS)); at += strcspn(at, SEPARATORS))
	{
		int scheme = pg_strncasecmp(at, "http://", strlen("http://")) == 0	   ? strlen("http://")
					 : pg_strncasecmp(at, "https://", strlen("https://")) == 0 ? strlen("https://")
																			   : 0;

		if (scheme == 0)
			return setting_problem("A URL does not begin with http:// or https://.", URL_HINT);
		if (strchr(SEPARATORS "/:", at[scheme]) || strpbrk(at, "?#\"'\\"))
			return setting_problem("A URL has no host, or has a query, a quote or a backslash.",
								   URL_HINT);
		if (++count > MOST_URLS)
			return setting_problem("There are more than " CppAsString2(MOST_URLS) " URLs.",
								   URL_HINT);
	}
	return NULL;
}
