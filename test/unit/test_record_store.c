/*
 * The store of records and their layout, under seeded random sequences. Each record is filled with
 * a byte of its own, so one that another has overwritten is found when it is freed.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/stored_record.h"
#include "relay/deliver/record_store.h"
#include "unit.h"

#define MB ((size_t) 1024 * 1024)
#define MOST_HELD 60000

typedef struct Held
{
	char *room;
	size_t size;
	char fill;
} Held;

typedef struct Traffic
{
	RecordStore store;
	Held moving[MOST_HELD];
	Held stuck[MOST_HELD];
	size_t taken;
	size_t stuck_count;
	size_t refused;
	size_t bytes;
	size_t most_bytes;
} Traffic;

static size_t
allocated_bytes(const RecordStore *store)
{
	struct stat file;

	EXPECT(fstat(store->file, &file) == 0);
	return (size_t) file.st_blocks * 512;
}

static Traffic *
new_traffic(size_t limit)
{
	Traffic *traffic = calloc(1, sizeof(Traffic));

	EXPECT(record_store_open(&traffic->store, limit));
	return traffic;
}

static void
give_back(Traffic *traffic, Held *held)
{
	if (!held->room)
		return;
	EXPECT(held->room[0] == held->fill && memcmp(held->room, held->room + 1, held->size - 1) == 0);
	record_store_free(&traffic->store, held->room, held->size);
	traffic->bytes -= held->size;
	held->room = NULL;
}

/* A record leaves after about `window` later ones, unless it is stuck. */
static void
pass(Traffic *traffic, size_t size, size_t window, bool is_stuck)
{
	Held *held = is_stuck ? &traffic->stuck[traffic->stuck_count++]
						  : &traffic->moving[(traffic->taken++ + unit_random(20)) % window];
	size_t before;

	give_back(traffic, held);
	*held = (Held){record_store_take(&traffic->store, size), size, (char) unit_random(100)};
	traffic->refused += !held->room;
	if (!held->room)
		return;
	EXPECT((uintptr_t) held->room % sizeof(uint64_t) == 0);
	before = allocated_bytes(&traffic->store);
	memset(held->room, held->fill, size);
	EXPECT(allocated_bytes(&traffic->store) == before); /* or the write could have been a SIGBUS */
	if ((traffic->bytes += size) > traffic->most_bytes)
		traffic->most_bytes = traffic->bytes;
}

static void
end_traffic(Traffic *traffic)
{
	for (size_t i = 0; i < MOST_HELD; i++)
	{
		give_back(traffic, &traffic->moving[i]);
		give_back(traffic, &traffic->stuck[i]);
	}
	EXPECT(traffic->store.in_use == 0);
	record_store_shed(&traffic->store);
	EXPECT(allocated_bytes(&traffic->store) <= MB / 4);
	record_store_close(&traffic->store);
	free(traffic);
}

TEST(records_of_any_size_stay_whole_in_a_store_of_bounded_size)
{
	for (int run = 0; run < 30; run++)
	{
		size_t limit = (1 + unit_random(64)) * MB / 2, window = 1 + unit_random(2000);
		uint64_t stuck_odds = 2 + unit_random(100), large_odds = 50 + unit_random(5000);
		Traffic *traffic = new_traffic(limit);

		for (int i = 0; i < 20000; i++)
		{
			pass(traffic, 100 + unit_random(unit_random(large_odds) ? 1000 : 3 * MB), window,
				 unit_random(stuck_odds) == 0);
			if (unit_random(2000) == 0)
				record_store_shed(&traffic->store);
		}
		EXPECT(allocated_bytes(&traffic->store) <= limit);
		EXPECT(allocated_bytes(&traffic->store) <= 2 * traffic->most_bytes + 5 * MB);
		end_traffic(traffic);
	}
}

TEST(a_record_that_waits_keeps_only_its_own_room)
{
	Traffic *traffic = new_traffic(8 * MB);

	/* 100 MB pass, and every stretch of 32 kB leaves one record behind. */
	for (int i = 0; i < 320000; i++)
		pass(traffic, 320, 3000, i % 100 == 0);
	EXPECT(traffic->refused == 0);
	EXPECT(allocated_bytes(&traffic->store) <= traffic->most_bytes * 3 / 2 + MB / 4);
	end_traffic(traffic);
}

TEST(a_record_that_waits_does_not_keep_the_pages_of_a_backlog)
{
	Traffic *traffic = new_traffic(8 * MB);

	for (int i = 0; i < 20000; i++)
		pass(traffic, 320, MOST_HELD, i == 19999);
	for (size_t i = 0; i < MOST_HELD; i++)
		give_back(traffic, &traffic->moving[i]);
	record_store_shed(&traffic->store);
	EXPECT(allocated_bytes(&traffic->store) == MB / 2);
	end_traffic(traffic);
}

TEST(the_store_cannot_be_made_shorter)
{
	Traffic *traffic = new_traffic(MB);

	EXPECT(ftruncate(traffic->store.file, 0) != 0 && errno == EPERM);
	end_traffic(traffic);
}

static Bytes
random_part(void)
{
	static const char text[] = "abcdefghijklmnopqrstuvwxyz0123456789";

	return unit_random(4) ? (Bytes){text + unit_random(10), unit_random(20)} : NULL_BYTES;
}

static void
expect_same(Bytes found, Bytes wanted)
{
	EXPECT(!found.data == !wanted.data && bytes_equal(found, wanted));
}

TEST(a_stored_record_opens_as_it_was_written)
{
	for (int i = 0; i < 2000; i++)
	{
		Record record = {.topic = {"orders.eu", 1 + unit_random(9)},
						 .key = random_part(),
						 .value = random_part(),
						 .headers = {"\0\0\0\1a\0\0\0\1b", 10 * unit_random(2)},
						 .partition = (int32_t) unit_random(10) - 1,
						 .timestamp_ms = (int64_t) unit_random(UINT32_MAX),
						 .source = random_part(),
						 .fault = random_part(),
						 .bad_headers = random_part(),
						 .row_key = random_part(),
						 .subject = random_part(),
						 .key_schema = (uint32_t) unit_random(9),
						 .value_schema = (uint32_t) unit_random(9),
						 .is_state = unit_random(2),
						 .is_partial = unit_random(2)};
		size_t size = stored_record_size(&record);
		StoredRecord *stored = malloc(size);
		char *value = stored_record_write(stored, &record, (EventId){7, 8, 9, 10}, 11);
		Record found = stored_record_open(stored);
		RecordMessage message;

		EXPECT((uintptr_t) value % STORED_VALUE_ROOM == 0);
		memset(value - STORED_VALUE_ROOM, 0xFF, STORED_VALUE_ROOM);
		expect_same(bytes_of(stored->topic), record.topic);
		expect_same(found.topic, record.topic);
		expect_same(found.key, record.key);
		expect_same(found.value, record.value);
		expect_same(found.headers, record.headers);
		expect_same(found.source, record.source);
		expect_same(found.fault, record.fault);
		expect_same(found.bad_headers, record.bad_headers);
		expect_same(found.row_key, record.row_key);
		expect_same(found.subject, record.subject);
		EXPECT(found.partition == record.partition && found.timestamp_ms == record.timestamp_ms);
		EXPECT(found.key_schema == record.key_schema && found.value_schema == record.value_schema);
		EXPECT(found.is_state == record.is_state && found.is_partial == record.is_partial);
		EXPECT(stored_record_read((Bytes){(char *) stored, size}, &message));
		EXPECT(message.id.row_lsn == 8 && message.commit_time_ms == 11);
		EXPECT(!stored_record_read((Bytes){(char *) stored, unit_random(size)}, &message));
		free(stored);
	}
}
