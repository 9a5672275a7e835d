#include "postgres.h"

#include "relay/start/start_decision.h"
#include "unit.h"

static Installation row;

/* A relay that started at 100 and stopped cleanly at 500. */
static StartFacts
ordinary(void)
{
	row = (Installation){.id = 7,
						 .status = INSTALLATION_ACTIVE,
						 .promised = true,
						 .system_identifier = 1,
						 .database = 1,
						 .timeline = 1,
						 .start_lsn = 100,
						 .slot = "slot"};
	return (StartFacts){.installation = &row,
						.enabled = true,
						.slot_name = "slot",
						.file = START_FILE_CURRENT,
						.delivered = 500,
						.slot = START_SLOT_FOUND,
						.confirmed = 500,
						.timeline = 1,
						.wal_flushed = 900,
						.wal_inserted = 1000};
}

static StartAction
action(const StartFacts *facts)
{
	return start_decision_make(facts).action;
}

static bool
is_gap(const StartFacts *facts, StartGap gap)
{
	return action(facts) == START_GAP && start_decision_make(facts).gap == gap;
}

static bool
resumes_at(const StartFacts *facts, XLogRecPtr position)
{
	StartDecision decision = start_decision_make(facts);

	return decision.action == START_GO_ON && decision.position == position && !decision.afresh;
}

static bool
starts_afresh_at(const StartFacts *facts, XLogRecPtr position)
{
	StartDecision decision = start_decision_make(facts);

	return decision.action == START_GO_ON && decision.position == position && decision.afresh;
}

TEST(start_resumes_where_the_file_says)
{
	StartFacts facts = ordinary();

	EXPECT(resumes_at(&facts, 500));
	facts.confirmed = 300;
	EXPECT(resumes_at(&facts, 500));
	facts.reset = START_RESET_ASKED;
	EXPECT(resumes_at(&facts, 500));
	facts.reset = START_RESET_UNBLOCKS;
	EXPECT(starts_afresh_at(&facts, 500));
}

TEST(start_needs_a_reset_to_cross_a_gap)
{
	StartFacts facts = ordinary();

	facts.confirmed = 501;
	EXPECT(is_gap(&facts, START_GAP_SLOT_AHEAD) && start_decision_make(&facts).reached == 500);
	facts.slot = START_SLOT_MISSING;
	EXPECT(is_gap(&facts, START_GAP_SLOT_MISSING));
	facts.slot = START_SLOT_INVALIDATED;
	EXPECT(is_gap(&facts, START_GAP_SLOT_INVALIDATED));
	facts.reset = START_RESET_ASKED;
	EXPECT(action(&facts) == START_MAKE_SLOT);
	facts.slot = START_SLOT_MADE;
	EXPECT(starts_afresh_at(&facts, 501));
	facts.slot = START_SLOT_FOUND;
	EXPECT(starts_afresh_at(&facts, 501));
}

TEST(start_pauses_without_looking_at_the_slot)
{
	StartFacts facts = ordinary();

	facts.slot = START_SLOT_UNSEEN;
	facts.enabled = false;
	EXPECT(action(&facts) == START_PAUSE);
	facts.slot_name = "another";
	EXPECT(action(&facts) == START_INSPECT_SLOT);
	row.status = INSTALLATION_DROPPED;
	EXPECT(action(&facts) == START_STAY_DROPPED);
	facts.reset = START_RESET_ASKED;
	EXPECT(action(&facts) == START_INSPECT_SLOT);
}

TEST(start_of_a_new_installation)
{
	StartFacts facts = ordinary();

	row.status = INSTALLATION_NEW;
	facts.file = START_FILE_HANDED_OVER;
	facts.confirmed = 50;
	EXPECT(resumes_at(&facts, 100));
	facts.file = START_FILE_NONE;
	EXPECT(action(&facts) == START_ADOPT && start_decision_make(&facts).position == 50);
	facts.slot = START_SLOT_MISSING;
	EXPECT(is_gap(&facts, START_GAP_SLOT_MISSING));
	row.promised = false;
	EXPECT(action(&facts) == START_MAKE_SLOT);
	facts.slot = START_SLOT_VANISHED;
	EXPECT(is_gap(&facts, START_GAP_SLOT_MISSING));
	facts.slot = START_SLOT_MADE;
	facts.confirmed = 800;
	EXPECT(starts_afresh_at(&facts, 800));
}

TEST(start_on_another_slot_adopts_it_unless_it_is_a_copy)
{
	StartFacts facts = ordinary();

	facts.slot_name = "another";
	facts.confirmed = 100;
	EXPECT(resumes_at(&facts, 500));
	facts.confirmed = 99;
	EXPECT(action(&facts) == START_ADOPT && start_decision_make(&facts).position == 99);
	facts.is_remote = true;
	facts.confirmed = 300;
	EXPECT(action(&facts) == START_ADOPT && start_decision_make(&facts).position == 300);
	facts.confirmed = 501;
	EXPECT(is_gap(&facts, START_GAP_SLOT_AHEAD));
}

TEST(start_after_a_promotion)
{
	StartFacts facts = ordinary();

	facts.file = START_FILE_NONE;
	EXPECT(is_gap(&facts, START_GAP_SLOT_AHEAD));
	facts.timeline = 2;
	facts.timeline_begin = 500;
	EXPECT(resumes_at(&facts, 500));
	facts.confirmed = 501;
	EXPECT(is_gap(&facts, START_GAP_SLOT_AHEAD));
}

TEST(start_of_a_database_from_elsewhere)
{
	StartFacts facts = ordinary();

	EXPECT(start_decision_origin(&row, 1, 1) == START_ORIGIN_HERE);
	EXPECT(start_decision_origin(&row, 2, 1) == START_ORIGIN_OTHER_CLUSTER);
	EXPECT(start_decision_origin(&row, 1, 2) == START_ORIGIN_OTHER_DATABASE);
	facts.origin = START_ORIGIN_OTHER_CLUSTER;
	facts.file = START_FILE_NONE;
	row.start_lsn = 5000;
	EXPECT(is_gap(&facts, START_GAP_ORIGIN));
	facts.reset = START_RESET_ASKED;
	EXPECT(starts_afresh_at(&facts, 500));
	row.status = INSTALLATION_RESTORED;
	facts.origin = start_decision_origin(&row, 1, 1);
	EXPECT(starts_afresh_at(&facts, 900));
}

TEST(start_lsn_skips_only_forward_and_once)
{
	StartFacts facts = ordinary();

	facts.wanted_lsn = 499;
	EXPECT(resumes_at(&facts, 500) && start_decision_make(&facts).skip == START_SKIP_PASSED);
	facts.wanted_lsn = 500;
	EXPECT(resumes_at(&facts, 500) && start_decision_make(&facts).skip == START_SKIP_APPLIED);
	facts.wanted_lsn = 1001;
	EXPECT(start_decision_make(&facts).skip == START_SKIP_BEYOND_WAL);
	facts.wanted_lsn = 1000;
	EXPECT(starts_afresh_at(&facts, 1000));
	row.applied_start_lsn = 1000;
	EXPECT(resumes_at(&facts, 500) && start_decision_make(&facts).skip == START_SKIP_NONE);
}

TEST(start_trusts_only_its_own_file)
{
	StartFacts facts = ordinary();
	PositionFile file = {.installation = 7, .timeline = 1, .slot = "slot", .delivered = 1000};

	EXPECT(start_decision_file(&facts, &file, true) == START_FILE_CURRENT);
	file.delivered = 1001;
	EXPECT(start_decision_file(&facts, &file, true) == START_FILE_NONE);
	file.delivered = 500;
	facts.timeline = 2;
	EXPECT(start_decision_file(&facts, &file, true) == START_FILE_NONE);
	file.installation = 6;
	EXPECT(start_decision_file(&facts, &file, true) == START_FILE_LEFTOVER);
	row.status = INSTALLATION_NEW;
	EXPECT(start_decision_file(&facts, &file, true) == START_FILE_HANDED_OVER);
	EXPECT(start_decision_file(&facts, &file, false) == START_FILE_NONE);
	file.installation = 0;
	EXPECT(start_decision_file(&facts, &file, false) == START_FILE_HANDED_OVER);
}

/* A server through a life of faults. The relay is never shown `done` or `disturbed`. */
typedef struct World
{
	XLogRecPtr done; /* all before this was delivered, or given up by a person */
	bool disturbed;	 /* since the last start, something happened that may be called a gap */
	XLogRecPtr wal;
	TimeLineID timeline;
	XLogRecPtr timeline_begin;
	bool has_file;
	PositionFile file;
	StartSlot slot;
	XLogRecPtr confirmed;
	XLogRecPtr saved; /* the position that the slot has on disk */
} World;

static XLogRecPtr
between(XLogRecPtr low, XLogRecPtr high)
{
	return low + unit_random(high - low + 1);
}

static void
suffer(World *world)
{
	uint64 fault = unit_random(12);

	world->disturbed |= fault < 5;
	if (fault == 0)
		world->slot = START_SLOT_MISSING;
	else if (fault == 1 && world->slot == START_SLOT_FOUND)
		world->slot = START_SLOT_INVALIDATED;
	else if (fault == 2) /* advanced; see below for why not to a place before the promotion */
		world->confirmed = between(Max(world->confirmed, world->timeline_begin + 1), world->wal);
	else if (fault == 3) /* recreated */
	{
		world->slot = START_SLOT_FOUND;
		world->saved = world->confirmed = ++world->wal;
	}
	else if (fault == 4)
		world->has_file = false;
	else if (fault == 5) /* a crash loses the slot's latest positions */
		world->confirmed = world->saved;
	else if (fault > 9) /* a checkpoint */
		world->saved = world->confirmed;
	else if (fault == 6 && !world->disturbed)
	{
		/*
		 * A promoted standby has no current file, so it takes a slot at any place before the
		 * promotion as the relay's own doing. The model leaves out what it cannot detect.
		 */
		world->timeline++;
		world->timeline_begin = world->wal;
		world->has_file = unit_random(2);
	}
}

static StartDecision
decide(World *world, StartFacts *facts)
{
	facts->timeline = world->timeline;
	facts->timeline_begin = world->timeline_begin;
	facts->wal_flushed = facts->wal_inserted = world->wal;
	facts->file =
		world->has_file ? start_decision_file(facts, &world->file, false) : START_FILE_NONE;
	facts->delivered = world->file.delivered;
	facts->slot = START_SLOT_UNSEEN;
	EXPECT(action(facts) == START_INSPECT_SLOT);
	facts->slot = world->slot;
	facts->confirmed = world->confirmed;
	if (action(facts) == START_MAKE_SLOT)
	{
		EXPECT(facts->reset != START_RESET_NONE);
		world->slot = START_SLOT_FOUND;
		facts->slot = START_SLOT_MADE;
		world->saved = world->confirmed = ++world->wal;
		facts->confirmed = facts->wal_flushed = facts->wal_inserted = world->wal;
	}
	return start_decision_make(facts);
}

/* Records the start, delivers some, and stops before the slot has heard of all of it. */
static void
relay(World *world, const StartFacts *facts, const StartDecision *decision)
{
	XLogRecPtr delivered = between(decision->position, world->wal);

	if (decision->skip == START_SKIP_APPLIED)
		row.applied_start_lsn = facts->wanted_lsn;
	if (decision->afresh || row.timeline != world->timeline)
		row.start_lsn = decision->position;
	row.timeline = world->timeline;
	world->done = Max(world->done, delivered);
	world->file =
		(PositionFile){.installation = row.id, .timeline = row.timeline, .delivered = delivered};
	world->has_file = true;
	world->confirmed = between(world->confirmed, delivered);
	world->disturbed = false;
}

TEST(start_is_never_beyond_what_was_delivered)
{
	int starts = 0, gaps = 0;

	for (int life = 0; life < 2000; life++)
	{
		StartFacts facts = ordinary();
		World world = {.done = 100,
					   .wal = 100,
					   .timeline = 1,
					   .slot = START_SLOT_FOUND,
					   .confirmed = 100,
					   .saved = 100};

		for (int step = 0; step < 60; step++)
		{
			StartDecision decision;

			world.wal += 1 + unit_random(30);
			suffer(&world);
			facts.reset = unit_random(5) == 0 ? START_RESET_ASKED : START_RESET_NONE;
			facts.wanted_lsn = unit_random(10) == 0 ? between(1, world.wal) : InvalidXLogRecPtr;
			decision = decide(&world, &facts);
			if (decision.action == START_GAP)
			{
				EXPECT(world.disturbed && facts.reset == START_RESET_NONE);
				gaps++;
				continue;
			}
			EXPECT(decision.action == START_GO_ON && world.slot == START_SLOT_FOUND);
			EXPECT(decision.position >= world.confirmed && decision.position <= world.wal);
			EXPECT(facts.reset != START_RESET_NONE ||
				   decision.position <= Max(world.done, facts.wanted_lsn));
			EXPECT(decision.afresh || decision.position <= world.done);
			EXPECT(facts.file != START_FILE_CURRENT || decision.position >= world.file.delivered);
			starts++;
			if (unit_random(4) > 0) /* or else it dies before it has recorded anything */
				relay(&world, &facts, &decision);
		}
	}
	EXPECT(starts > 10000 && gaps > 10000);
}

TEST(start_never_takes_the_hosts_lsns_for_a_remote_servers)
{
	PositionFile file = {.installation = 7, .timeline = 1, .slot = "slot", .delivered = 500};
	StartFacts facts = ordinary();

	facts.is_remote = true;
	EXPECT(start_decision_file(&facts, &file, true) == START_FILE_NONE);
	facts.remote = 3;
	file.remote = 5;
	EXPECT(start_decision_file(&facts, &file, true) == START_FILE_NONE);
	file.remote = 3;
	facts.timeline = 2;
	EXPECT(start_decision_file(&facts, &file, false) == START_FILE_CURRENT);

	/* A promoted host without the file knows only where the installation began. */
	facts.file = START_FILE_NONE;
	facts.timeline_begin = 800;
	EXPECT(is_gap(&facts, START_GAP_SLOT_AHEAD));

	facts.slot = START_SLOT_MADE;
	facts.confirmed = 50;
	row.status = INSTALLATION_NEW;
	EXPECT(starts_afresh_at(&facts, 50));
	row.status = INSTALLATION_RESTORED;
	facts.origin = START_ORIGIN_DUMP;
	facts.reset = START_RESET_ASKED;
	EXPECT(starts_afresh_at(&facts, 50));
}
