/*
 * A capture's format, envelope and options, the last under Debezium's names.
 */
#ifndef PGLSN_TABLE_CAPTURE_OPTIONS_H
#define PGLSN_TABLE_CAPTURE_OPTIONS_H

#include "common/json_scan.h"

typedef enum CaptureFormat
{
	FORMAT_JSON,
	FORMAT_CONNECT_JSON,
	FORMAT_AVRO
} CaptureFormat;

typedef enum DecimalMode
{
	DECIMAL_PRECISE,
	DECIMAL_DOUBLE,
	DECIMAL_STRING
} DecimalMode;

typedef enum TimeMode
{
	TIME_ADAPTIVE,
	TIME_ADAPTIVE_MICROSECONDS,
	TIME_CONNECT,
	TIME_ISO_STRING,
	TIME_MICROSECONDS,
	TIME_NANOSECONDS
} TimeMode;

typedef enum BinaryMode
{
	BINARY_BYTES,
	BINARY_BASE64,
	BINARY_BASE64_URL_SAFE,
	BINARY_HEX
} BinaryMode;

typedef struct CaptureOptions
{
	CaptureFormat format;
	bool is_flat;
	DecimalMode decimal;
	TimeMode time;
	BinaryMode binary;
	bool interval_as_string;
	bool sends_placeholders; /* for long values, instead of reading them again */
	bool tombstones;
	bool skips_creates;
	bool skips_updates;
	bool skips_deletes;
	bool skips_truncates;
} CaptureOptions;

/* `options` is a JSON object, or NULL. Raises an error that names whatever is not understood. */
extern CaptureOptions capture_options_parse(const char *format, const char *envelope,
											const char *options);

#endif
