/*
 * Servers that share a transactional id and a past, through clones, promotions and restores. Each
 * takes the id as relay/deliver/fencing.c does, against a Kafka that can lose an answer.
 */
#include "postgres.h"

#include "relay/deliver/kafka_position.h"
#include "unit.h"

#define SERVERS 4
#define STEPS 120
#define RUNS 3000

/* A commit's LSN is its index, and its content is its fingerprint. */
typedef struct Server
{
	uint32 wal[STEPS + 2];
	XLogRecPtr wal_end;
	TimeLineHistoryEntry timelines[STEPS + 1];
	int timeline_count;
	PositionFile file;
	uint64 claim; /* 0 unless its relay runs */
} Server;

typedef struct World
{
	Server servers[SERVERS];
	int server_count;
	bool has_clone;
	uint32 drawn;
	char position[KAFKA_POSITION_SIZE];
	const Server *holder;
	int copies[2 * STEPS + 2]; /* in Kafka, of each content */
} World;

static TimeLineHistoryEntry *
present(Server *server)
{
	return &server->timelines[server->timeline_count - 1];
}

static void
write_position(World *world, Server *server, XLogRecPtr commit_lsn)
{
	KafkaPosition position = {.system_identifier = 7,
							  .timeline = present(server)->tli,
							  .timeline_start = present(server)->begin,
							  .claim = server->claim,
							  .commit_lsn = commit_lsn,
							  .fingerprint = server->wal[commit_lsn]};

	kafka_position_format(&position, world->position);
}

static Standing
judge(const World *world, const Server *server, KafkaPosition *position, XLogRecPtr *reached)
{
	OwnHistory own = {.system_identifier = 7, .file = &server->file};
	char text[KAFKA_POSITION_SIZE];

	*position = (KafkaPosition){0};
	*reached = InvalidXLogRecPtr;
	if (!world->position[0])
		return STANDING_OURS;
	*position = kafka_position_parse(strcpy(text, world->position));
	for (int i = 0; i < server->timeline_count; i++)
		if (server->timelines[i].tli == position->timeline)
			own.timeline = &server->timelines[i];
	if (position->commit_lsn < server->wal_end)
		own.fingerprint = server->wal[position->commit_lsn];
	return kafka_position_judge(position, &own, reached);
}

static void
start_relay(World *world, Server *server)
{
	bool was_holder = world->holder == server;
	KafkaPosition position;
	XLogRecPtr reached;
	Standing standing = judge(world, server, &position, &reached);

	server->claim = 0;
	EXPECT(standing == STANDING_OURS || !was_holder);

	/*
	 * Even a server that takes over by force skips only what Kafka has. But a position beyond its
	 * promotion has no fingerprint that it could check, so there a clone passes for its primary.
	 */
	for (XLogRecPtr lsn = server->file.delivered; lsn <= reached; lsn++)
		EXPECT(world->copies[server->wal[lsn]] == 1 ||
			   (standing == STANDING_LOST_COMMITS && world->has_clone));
	if (standing != STANDING_OURS)
		return;
	world->holder = server;
	server->file.claims[0] = server->claim = ++world->drawn;
	server->file.claims[1] = position.claim;
	server->file.delivered = Max(server->file.delivered, reached + 1);
	if (unit_random(5) > 0)
		write_position(world, server, reached);
	else
		server->claim = 0;
}

static void
publish(World *world, Server *server)
{
	XLogRecPtr end = server->file.delivered + 1 + unit_random(3);

	if (!server->claim || world->holder != server || end > server->wal_end)
		return;
	for (XLogRecPtr lsn = server->file.delivered; lsn < end; lsn++)
		EXPECT(world->copies[server->wal[lsn]]++ == 0);
	write_position(world, server, end - 1);
	if (unit_random(5) > 0)
		server->file.delivered = end;
	else
		server->claim = 0;
}

/* A snapshot of the disk; or a standby, which may lag and has no position file, promoted. */
static void
copy_server(World *world, const Server *from, bool promote)
{
	Server *copy = &world->servers[world->server_count++];

	*copy = *from;
	copy->claim = 0;
	world->has_clone |= !promote;
	if (!promote)
		return;
	copy->wal_end -= unit_random(Min(copy->wal_end - Max(present(copy)->begin, 1), 3) + 1);
	copy->file =
		(PositionFile){.delivered = 1 + unit_random(Min(from->file.delivered, copy->wal_end))};
	present(copy)->end = copy->wal_end;
	copy->timelines[copy->timeline_count++] =
		(TimeLineHistoryEntry){(TimeLineID) world->server_count, copy->wal_end, InvalidXLogRecPtr};
}

TEST(no_two_histories_publish_the_same_commit)
{
	static World world;
	int published = 0;

	for (int run = 0; run < RUNS; run++)
	{
		world = (World){.server_count = 1};
		world.servers[0] = (Server){
			.wal_end = 1, .timelines = {{.tli = 1}}, .timeline_count = 1, .file = {.delivered = 1}};
		for (int step = 0; step < STEPS; step++)
		{
			Server *server = &world.servers[unit_random((uint64) world.server_count)];
			uint64 choice = unit_random(20);

			if (choice < 8)
				server->wal[server->wal_end++] = ++world.drawn;
			else if (choice < 14)
				publish(&world, server);
			else if (choice < 19)
				start_relay(&world, server);
			else if (world.server_count < SERVERS)
				copy_server(&world, server, unit_random(2));
		}
		for (size_t i = 0; i < lengthof(world.copies); i++)
			published += world.copies[i];
	}
	EXPECT(published > RUNS * 5);
}

TEST(a_position_that_cannot_be_read_is_nobodys)
{
	static const char *const texts[] = {"", "{", "[]", "{\"version\":2}", "{\"version\":1} x"};
	OwnHistory own = {0};

	for (size_t i = 0; i < lengthof(texts); i++)
	{
		char text[32];
		KafkaPosition position = kafka_position_parse(strcpy(text, texts[i]));
		XLogRecPtr reached;

		EXPECT(kafka_position_judge(&position, &own, &reached) == STANDING_UNKNOWN_FORMAT);
		EXPECT(reached == InvalidXLogRecPtr);
	}
}
