#include "postgres.h"

#include "relay/start/start_decision.h"
#include "unit.h"

static PositionFile file;
static SlotInfo slot;

/* A server that restarts where it stopped. */
static CopyFacts
ordinary(void)
{
	file = (PositionFile){.installation = 7,
						  .timeline = 1,
						  .delivered = 500,
						  .identity = {.directory = {1000, 12}, .lineage = 3, .serial = 8}};
	slot = (SlotInfo){.confirmed_lsn = 500};
	return (CopyFacts){&file, &slot, .installation = 7, .timeline = 1, .directory = {1000, 12}};
}

static CopyVerdict
found_in(DirectoryId directory)
{
	CopyFacts facts = ordinary();

	facts.directory = directory;
	return copy_decision_make(&facts);
}

TEST(copy_is_told_by_whatever_the_file_system_keeps)
{
	EXPECT(found_in((DirectoryId){1000, 12}) == COPY_ORIGINAL);
	EXPECT(found_in((DirectoryId){2000, 13}) == COPY_OF_FILES);
	EXPECT(found_in((DirectoryId){2000, 12}) == COPY_OF_FILES);
	EXPECT(found_in((DirectoryId){2000, 0}) == COPY_OF_FILES);
	EXPECT(found_in((DirectoryId){0, 13}) == COPY_OF_FILES);
	EXPECT(found_in((DirectoryId){1000, 13}) == COPY_ORIGINAL);
	EXPECT(found_in((DirectoryId){0, 12}) == COPY_ORIGINAL);
	EXPECT(found_in((DirectoryId){0, 0}) == COPY_ORIGINAL);
}

TEST(copy_is_not_suspected_by_a_file_of_another_time)
{
	CopyFacts facts = ordinary();

	facts.directory.created++;
	facts.installation++;
	EXPECT(copy_decision_make(&facts) == COPY_UNKNOWN);
	facts.installation--;
	file.identity = (Identity){0};
	EXPECT(copy_decision_make(&facts) == COPY_UNKNOWN);
}

TEST(copy_that_was_promoted_differs_from_a_standby_by_its_slot)
{
	CopyFacts facts = ordinary();

	facts.timeline++;
	EXPECT(copy_decision_make(&facts) == COPY_ORIGINAL);
	facts.directory.created++;
	EXPECT(copy_decision_make(&facts) == COPY_OF_FILES);
	slot.synced = true;
	EXPECT(copy_decision_make(&facts) == COPY_UNKNOWN);
	slot = (SlotInfo){.confirmed_lsn = 501};
	EXPECT(copy_decision_make(&facts) == COPY_UNKNOWN);
	facts.slot = NULL;
	EXPECT(copy_decision_make(&facts) == COPY_UNKNOWN);
	facts.timeline--;
	EXPECT(copy_decision_make(&facts) == COPY_OF_FILES);
}

TEST(copy_that_is_overtaken_stays_so)
{
	CopyFacts facts = ordinary();

	copy_decision_note_serial(&file.identity, 8);
	EXPECT(copy_decision_make(&facts) == COPY_ORIGINAL);
	copy_decision_note_serial(&file.identity, 9);
	copy_decision_note_serial(&file.identity, 0);
	EXPECT(copy_decision_make(&facts) == COPY_OVERTAKEN);
}

/* Rounds are cut short anywhere, writes arrive late or never, and the topic is lost. */
TEST(copy_serials_hold_neither_a_lone_server_nor_the_one_in_front)
{
	for (int run = 0; run < 2000; run++)
	{
		Identity servers[2] = {0};
		uint64 on_its_way[8] = {0}, in_kafka = 0;
		int count = 1 + run % 2;
		Identity *front;

		for (int step = 0; step < 60; step++)
		{
			Identity *server = &servers[unit_random(count)];
			uint64 *write = &on_its_way[unit_random(lengthof(on_its_way))];

			copy_decision_note_serial(server, in_kafka);
			if (unit_random(3) == 0)
				in_kafka = *write;
			else if (!server->is_overtaken)
				*write = ++server->serial;
		}
		front = &servers[servers[1].serial > servers[0].serial];
		EXPECT(!front->is_overtaken);

		/* One whole round of that server is enough to stop the other. */
		copy_decision_note_serial(&servers[front == servers], ++front->serial);
		EXPECT(servers[front == servers].is_overtaken);
	}
}

TEST(copy_holds_before_its_slot_is_looked_at_and_keeps_its_routes)
{
	Installation row = {.status = INSTALLATION_ACTIVE, .timeline = 1, .slot = "slot"};
	StartFacts facts = {.installation = &row,
						.slot_name = "another",
						.file = START_FILE_CURRENT,
						.delivered = 500,
						.copy = COPY_OF_FILES,
						.timeline = 1};
	StartDecision decision;

	EXPECT(start_decision_make(&facts).action == START_PAUSE);
	facts.enabled = true;
	EXPECT(start_decision_make(&facts).action == START_HOLD_COPY);
	facts.reset = START_RESET_UNBLOCKS;
	facts.slot = START_SLOT_FOUND;
	facts.confirmed = 400;
	decision = start_decision_make(&facts);
	EXPECT(decision.action == START_GO_ON && decision.position == 500 && !decision.afresh);
}
