/*
 * store/own_scan.h looks rows up by an OID, so a topic's rows are found by a hash of its name.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/builtins.h"

#include "server/sql.h"
#include "store/left_topics.h"
#include "store/own_scan.h"

#define LEFT_TOPIC 3
#define LEFT_DESCRIPTION 4
#define LEFT_WAS_REKEYED 5

static Oid
hash_of(const char *topic)
{
	return hash_bytes((const unsigned char *) topic, (int) strlen(topic));
}

void
left_topics_add(const char *topic, const LeftTopic *left)
{
	sql("INSERT INTO pglsn_kafka.left_topics (topic_hash, topic, description, was_rekeyed) "
		"VALUES ($1::oid, $2, $3::jsonb, $4::bool)",
		OID_TEXT(hash_of(topic)), topic, description_print(left->table),
		BOOL_TEXT(left->was_rekeyed));
}

List *
left_topics_take(const char *topic)
{
	List *found = NIL;

	for (OwnScan scan = own_scan_begin("left_topics", BY_OID(hash_of(topic)));
		 own_scan_next(&scan);)
	{
		LeftTopic *left;

		if (strcmp(TextDatumGetCString(own_scan_value(&scan, LEFT_TOPIC)), topic) != 0)
			continue;
		left = palloc(sizeof(LeftTopic));
		*left = (LeftTopic){description_parse(InvalidOid, own_scan_json(&scan, LEFT_DESCRIPTION)),
							DatumGetBool(own_scan_value(&scan, LEFT_WAS_REKEYED))};
		found = lappend(found, left);
		own_scan_delete(&scan);
	}
	return found;
}
