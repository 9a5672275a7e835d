/*
 * Builders of schemas and containers. A schema is built once for a capture, so whatever can be
 * prepared for its rows, such as a field's label in JSON, is prepared here.
 */
#include "postgres.h"

#include "format/connect.h"
#include "format/jackson.h"

ConnectSchema *
connect_schema(ConnectType type)
{
	ConnectSchema *schema = palloc0(sizeof(ConnectSchema));

	schema->type = type;
	return schema;
}

ConnectSchema *
connect_named(ConnectType type, const char *name)
{
	ConnectSchema *schema = connect_schema(type);

	schema->name = name;
	schema->version = 1;
	return schema;
}

ConnectSchema *
connect_optional(ConnectSchema *schema)
{
	schema->optional = true;
	return schema;
}

ConnectSchema *
connect_parameter(ConnectSchema *schema, const char *name, const char *value)
{
	schema->parameters = lappend(lappend(schema->parameters, pstrdup(name)), pstrdup(value));
	return schema;
}

ConnectSchema *
connect_member(ConnectSchema *schema, ConnectSchema *member)
{
	schema->members = lappend(schema->members, member);
	return schema;
}

ConnectSchema *
connect_field(ConnectSchema *schema, const char *name, const ConnectSchema *type)
{
	ConnectSchema *field = memcpy(palloc(sizeof(ConnectSchema)), type, sizeof(ConnectSchema));
	StringInfoData label;

	initStringInfo(&label);
	appendStringInfoChar(&label, ',');
	jackson_append_string(&label, bytes_of(name));
	appendStringInfoChar(&label, ':');
	field->field = name;
	field->label = bytes_of(pstrdup(label.data));
	pfree(label.data);
	connect_member(schema, field);
	return field;
}

ConnectValue *
connect_contain(ConnectValue *value, ConnectType type, int count)
{
	ConnectValue *items = palloc0(sizeof(ConnectValue) * count);

	*value = (ConnectValue){type, count, .items = items};
	return items;
}
