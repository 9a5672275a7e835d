/*
 * What the native output plugin sends, version 1.
 *
 * A frame is the version byte and then up to FRAME_SIZE bytes of a stream of items, so an item may
 * span frames. An item is its type byte, the 32-bit length of its body, and the body, built as in
 * server/packing.h:
 *
 *   BEGIN    commit LSN 64, commit time 64, xid 32; the xid is 0 where the time is an origin's
 *   SHAPE    number 8, tables 32, columns 32, each table (OID 32, schema, name), each column
 *            (name, type OID 32, or 0 if it is virtual). It replaces the last shape with
 *            that number.
 *   ROW      shape number 8, LSN 64, oversized 8, a value for each column
 *   CHANGE   shape number 8, LSN 64, oversized 8, RowAction 8, parts 8, and then a value for each
 *            column of the new row and of the old, as far as `parts` has them. A value's length
 *            can be PACKED_ABSENT.
 *   MESSAGE  end LSN 64, content
 *   COMMIT   end LSN 64
 *
 * The plugin's options are `version`, `tables` (as pglsn_kafka.tables), `prefix` (those of the
 * logical messages to pass on, with commas between) and any number of `column` (as "table
 * OID:column name"), `all_columns` and `changes` (each a table's OID). Without the last, only a
 * table's inserts are sent.
 */
#ifndef PGLSN_DECODER_FRAME_H
#define PGLSN_DECODER_FRAME_H

#define FRAME_VERSION 1
#define FRAME_SIZE (64 * 1024)
#define FRAME_SHAPES 256
#define ITEM_HEADER_SIZE 5
#define PACKED_ABSENT (UINT32_MAX - 1)
#define PART_NEW_ROW 1
#define PART_OLD_ROW 2

/* Of a row's values together. It leaves a dead letter room within PostgreSQL's 1 GB. */
#define ROW_MAX_BYTES (1000 * 1000 * 1000)
#define ITEM_MAX_BYTES (ROW_MAX_BYTES + 1000 * 1000)

typedef enum ItemType
{
	ITEM_BEGIN = 'B',
	ITEM_SHAPE = 'S',
	ITEM_ROW = 'R',
	ITEM_CHANGE = 'U',
	ITEM_MESSAGE = 'M',
	ITEM_COMMIT = 'C'
} ItemType;

#endif
