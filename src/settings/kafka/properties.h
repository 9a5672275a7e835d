/*
 * The two ways to write Kafka properties. Needs only palloc and lists.
 */
#ifndef PGLSN_SETTINGS_KAFKA_PROPERTIES_H
#define PGLSN_SETTINGS_KAFKA_PROPERTIES_H

#include "server/lists.h"
#include "settings/setting_problem.h"

/* A property as the user wrote it. */
typedef struct Property
{
	char *name;
	char *value;
	bool in_file;
	bool has_separator; /* an equals sign or a colon, and not just a space */
	int place;			/* its line in the file, or its number in the setting */
} Property;

/* Reads name=value name='a value' name="a value", and appends each Property to the list. */
extern Problem *properties_parse_setting(const char *text, List **properties);

/* The same for a Java .properties file in UTF-8, UTF-16 or Latin-1. It reads on past a fault. */
extern Problem *properties_parse_file(const char *data, size_t length, List **properties);

/* Appends a property that stands in the place of `origin`. */
extern void properties_add(List **properties, const Property *origin, const char *name,
						   const char *value);

/* The value of the last property of this name, or NULL. */
extern const char *properties_get(const List *properties, const char *name);

/* Its name if that is safe to show, or else its place. */
extern const char *properties_label(const Property *property);

/* Whether the text begins with a word processor's quotation mark. */
extern bool properties_is_curly_quote(const char *text);

/* A problem whose detail is the property's place, its name if that is safe, and `fault`. */
extern Problem *properties_problem(const Property *property, const char *fault, const char *hint);

#endif
