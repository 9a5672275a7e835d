/*
 * Packs and unpacks the rows. What is read goes to the sender, which would exit over a malformed
 * message, so it is checked as the protocol checks it.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/builtins.h"

#include "server/packing.h"
#include "server/sql.h"
#include "server/value.h"
#include "store/topic_extents.h"

#define VERSION 1

List *
topic_extents_load(void)
{
	List *extents = NIL;

	foreach_row(row, sql("SELECT topic, encode(extent, 'hex') FROM pglsn_kafka.topic_extents"))
	{
		Unpacker in = unpacker_of(value_from_hex(bytes_of(row[1])));
		TopicExtent *stored = palloc(sizeof(TopicExtent));
		uint8 version = unpack_uint8(&in);

		stored->topic = row[0];
		stored->extent.removed = (int64) unpack_uint64(&in);
		stored->extent.ends = unpack_raw(&in, in.left);
		if (version == VERSION && !in.failed && topic_is_legal(bytes_of(row[0])) &&
			protocol_is_extent(stored->extent))
			extents = lappend(extents, stored);
	}
	return extents;
}

bool
topic_extents_try_lock(void)
{
	Oid table = sql_own_table("topic_extents");

	return OidIsValid(table) && ConditionalLockRelationOid(table, RowExclusiveLock);
}

void
topic_extents_store(const char *topic, Extent extent)
{
	StringInfoData packed;
	char *hex;

	initStringInfo(&packed);
	appendStringInfoChar(&packed, VERSION);
	pack_uint64(&packed, (uint64) extent.removed);
	if (extent.ends.data)
		pack_raw(&packed, extent.ends);
	hex = palloc0(2 * packed.len + 1);
	hex_encode(packed.data, packed.len, hex);
	sql("INSERT INTO pglsn_kafka.topic_extents VALUES ($1, decode($2, 'hex')) "
		"ON CONFLICT (topic) DO UPDATE SET extent = excluded.extent",
		topic, hex);
}

void
topic_extents_remove(const char *topic)
{
	sql("DELETE FROM pglsn_kafka.topic_extents WHERE topic = $1", topic);
}
