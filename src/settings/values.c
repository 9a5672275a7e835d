/*
 * The variables that the server writes the settings into. They are apart from definitions.c so that
 * the parsers, which definitions.c calls, can use them without a circle of includes.
 */
#include "postgres.h"

#include "common/version.h"
#include "settings/values.h"

RelaySettings settings_relay;
char *settings_databases;
int settings_http_port;
char *settings_http_address;

const struct config_enum_entry settings_on_error_choices[] = {
	{"dead_letter", ON_ERROR_DEAD_LETTER, false}, {"stop", ON_ERROR_STOP, false}, {NULL, 0, false}};

const struct config_enum_entry settings_delivery_choices[] = {
	{"at_least_once", DELIVERY_AT_LEAST_ONCE, false},
	{"exactly_once", DELIVERY_EXACTLY_ONCE, false},
	{NULL, 0, false}};

const struct config_enum_entry settings_decoder_choices[] = {{"wal2json", DECODER_WAL2JSON, false},
															 {"native", DECODER_NATIVE, false},
															 {"pgoutput", DECODER_PGOUTPUT, false},
															 {"wal2json", DECODER_UNNAMED, true},
															 {NULL, 0, false}};

DecoderKind
settings_decoder(const RelaySettings *settings)
{
	if (settings->decoder != DECODER_UNNAMED)
		return (DecoderKind) settings->decoder;
	return settings->remote[0] ? DECODER_PGOUTPUT : DECODER_WAL2JSON;
}

const char *
settings_plugin_name(DecoderKind decoder)
{
	return decoder == DECODER_NATIVE ? EXTENSION_NAME : settings_decoder_name(decoder);
}

const char *
settings_decoder_name(DecoderKind decoder)
{
	return settings_decoder_choices[decoder].name;
}
