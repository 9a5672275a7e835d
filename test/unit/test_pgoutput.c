#include "postgres.h"

#include "catalog/pg_type.h"

#include "../fuzz/support.h"
#include "unit.h"

#define MESSAGE(text) ((Bytes){text, sizeof(text) - 1})
#define RELATION(oid, name)                                                                        \
	MESSAGE("R" oid "s\0" name "\0d\0\2"                                                           \
			"\0c\0\0\0\0\x11\xff\xff\xff\xff"                                                      \
			"\1b\0\0\0\0\x10\xff\xff\xff\xff")
#define INSERT(oid) MESSAGE("I" oid "N\0\2t\0\0\0\4\\x41t\0\0\0\1t")

/* They share a bucket. */
#define FIRST "\0\0\1\x09"
#define SECOND "\0\0\2\x09"

static Parsed
decode(void *state, Bytes message, Change *change)
{
	pgoutput_reader.feed(state, support_copy(message.data, message.length), message.length, 77);
	return pgoutput_reader.next(state, change);
}

TEST(pgoutput_gives_rows_in_the_shape_last_described)
{
	void *state = pgoutput_reader.create();
	Change change;

	EXPECT(decode(state, INSERT(FIRST), &change) == PARSED_NONSENSE);
	EXPECT(decode(state, RELATION(FIRST, "old"), &change) == PARSED_ALL);
	EXPECT(decode(state, RELATION(SECOND, "other"), &change) == PARSED_ALL);
	EXPECT(decode(state, RELATION(FIRST, "new"), &change) == PARSED_ALL);
	EXPECT(decode(state, INSERT(SECOND), &change) == PARSED_CHANGE);
	EXPECT(strcmp(change.row.shape->lineage->name, "other") == 0);
	EXPECT(decode(state, INSERT(FIRST), &change) == PARSED_CHANGE);
	EXPECT(strcmp(change.row.shape->lineage->name, "new") == 0 && change.lsn == 77);
	EXPECT(bytes_equal(change.row.values[0], bytes_of("A")));
	EXPECT(bytes_equal(change.row.values[1], bytes_of("true")));
	support_reset();
}

TEST(pgoutput_takes_no_message_that_is_cut_short)
{
	const Bytes messages[] = {RELATION(FIRST, "t"), INSERT(FIRST),
							  MESSAGE("B\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0\2\0\0\0\3"),
							  MESSAGE("C\0\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0\3")};

	for (size_t i = 0; i < lengthof(messages); i++)
		for (size_t length = 1; length <= messages[i].length; length++)
		{
			void *state = pgoutput_reader.create();
			Change change;

			decode(state, messages[0], &change);
			EXPECT((decode(state, (Bytes){messages[i].data, length}, &change) == PARSED_NONSENSE) ==
				   (length < messages[i].length));
			support_reset();
		}
}
