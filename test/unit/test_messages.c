/* Records as messages in the WAL, and the base64 that they are written in. */
#include "postgres.h"

#include "common/base64.h"

#include "route/wal_message.h"
#include "server/base64.h"
#include "unit.h"

#define SEAL "0123456789abcdef0123456789abcdef"

static Bytes
random_bytes(size_t longest)
{
	size_t length = unit_random(longest + 1);
	char *data = palloc(length);

	for (size_t i = 0; i < length; i++)
		data[i] = (char) unit_random(256);
	return (Bytes){data, length};
}

static void
expect_servers_decoding(Bytes text)
{
	char plain[100];
	int length = pg_b64_decode(text.data, (int) text.length, (void *) plain, sizeof(plain));
	Bytes found = base64_decode(text);

	EXPECT(length < 0 ? !found.data
					  : found.data && bytes_equal(found, (Bytes){plain, (size_t) length}));
}

TEST(base64_is_the_servers)
{
	for (int i = 0; i < 20000; i++)
	{
		Bytes bytes = random_bytes(60);
		size_t length = base64_length(bytes.length);
		char plain[100], *text = palloc(length);
		int wanted =
			pg_b64_encode((const void *) bytes.data, (int) bytes.length, plain, sizeof(plain));

		base64_encode(bytes, text);
		EXPECT(bytes_equal((Bytes){text, length}, (Bytes){plain, (size_t) wanted}));
		expect_servers_decoding((Bytes){text, length});
		expect_servers_decoding((Bytes){text, unit_random(length + 1)});
		if (length > 0)
			text[unit_random(length)] = unit_random(2) ? '=' : (char) unit_random(256);
		expect_servers_decoding((Bytes){text, length});
	}
}

TEST(a_bundle_gives_back_its_records_in_order)
{
	for (int i = 0; i < 300; i++)
	{
		Record given = RECORD_INIT, found;
		Bytes values[WAL_BUNDLE_BYTES / 40], message;
		WalBundle bundle = {0};
		int count = 0, read = 0;

		given.topic = given.key = given.source = bytes_of("a");
		for (;; count++)
		{
			given.value = values[count] = random_bytes(i * 8);
			if (!wal_message_bundle(&bundle, wal_message_wrap('2', SEAL, &given)))
				break;
		}
		message = (Bytes){bundle.data, bundle.length};
		EXPECT(count > 0 && wal_message_has_seal(message, SEAL));
		for (size_t at = 0; read <= count && wal_message_next(message, &at, &found); read++)
			EXPECT(!found.fault.data && bytes_equal(found.value, values[read]));
		EXPECT(read == count);
	}
}
