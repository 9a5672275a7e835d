/*
 * The table history, against a model of a remote server. The model knows what each row really was,
 * and shows the history only what a review or a look-up could.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "route/table_history.h"
#include "table/difference.h"
#include "unit.h"

#define OUTBOX 0 /* its place in Model.tables */
#define FIRST_OID 20000
#define STEPS 60

static char *const column_names[] = {"id", "topic", "payload", "a", "b", "c", "d"};

typedef struct ModelTable
{
	char *name;
	bool is_gone;
	bool is_partition; /* of the outbox */
	bool was_partition;
	int column_count; /* of column_names; 1 for a table that is nothing like an outbox */
	XLogRecPtr changed_lsn;
	XLogRecPtr renamed_lsn;
} ModelTable;

typedef struct Written
{
	RowShape shape;
	XLogRecPtr commit_lsn;
	int table;
	bool is_event;
	Placement placement;
} Written;

typedef struct Model
{
	bool has_oids;
	bool is_partitioned;
	XLogRecPtr lsn;
	XLogRecPtr reviewed_lsn;
	XLogRecPtr reshaped_lsn; /* of the last change to the outbox's columns */
	ModelTable tables[STEPS + 1];
	int table_count;
	Written rows[STEPS];
	int row_count;
	int read_count;
	int look_ups;
	List *sightings;
	SightingFeed feed;
	TableHistory *history;
} Model;

typedef enum Outcome
{
	PASSED_OVER,
	DEAD_LETTER,
	SENT
} Outcome;

static Description *
describe(const Model *model, int number)
{
	const ModelTable *table = &model->tables[number];
	Description *description = palloc0(sizeof(Description));

	description->table = (TableName){FIRST_OID + number, "s", table->name};
	description->parent = table->is_partition ? FIRST_OID + OUTBOX : InvalidOid;
	description->column_count =
		table->is_partition ? model->tables[OUTBOX].column_count : table->column_count;
	description->columns = palloc(sizeof(RowColumn) * description->column_count);
	for (int i = 0; i < description->column_count; i++)
		description->columns[i] = (RowColumn){column_names[i], TEXTOID};
	return description;
}

static void
review(Model *model)
{
	List *sightings = NIL;
	ListCell *cell;

	for (int i = 0; i < model->table_count; i++)
	{
		const ModelTable *table = &model->tables[i];
		const Sighting *last = sighting_find(model->sightings, FIRST_OID + i);
		Sighting *sighting;

		if (table->is_gone || (i != OUTBOX && !table->is_partition))
			continue;
		sighting = palloc(sizeof(Sighting));
		*sighting = (Sighting){
			describe(model, i),
			{InvalidOid, "s", "events"},
			.is_owner = i == OUTBOX,
			.is_partitioned = i == OUTBOX && model->is_partitioned,
			.began_lsn = last ? last->began_lsn : model->lsn,
			.named_lsn =
				last && table->renamed_lsn <= model->reviewed_lsn ? last->named_lsn : model->lsn,
			.shaped_lsn =
				last && model->reshaped_lsn <= model->reviewed_lsn ? last->shaped_lsn : model->lsn};
		sighting->description->route =
			route_standard(sighting->description->columns, sighting->description->column_count);
		sightings = lappend(sightings, sighting);
	}
	foreach(cell, model->sightings)
	{
		Sighting *earlier = lfirst(cell);
		const Sighting *present = sighting_find(sightings, earlier->description->table.oid);

		if (!earlier->ended_lsn && present &&
			!difference_find(earlier->description, present->description, NULL))
			continue;
		if (!earlier->ended_lsn)
			earlier->ended_lsn = model->lsn;
		sightings = lappend(sightings, earlier);
	}
	model->sightings = sightings;
	model->reviewed_lsn = model->lsn;
	table_history_take_sightings(model->history, sightings, true);
}

/* Each transaction has its LSN as its id. */
static Finding
look_up(void *context, const RowShape *shape, HistoryPosition position)
{
	Model *model = context;
	Finding finding = {FATE_GONE, psprintf("1:%d:", (int) model->lsn + 1)};
	bool needs_review = true;

	model->look_ups++;
	for (int i = 0; i < model->table_count; i++)
	{
		const ModelTable *table = &model->tables[i];

		if (table->is_gone || (model->has_oids ? shape->lineage->oid != (Oid) (FIRST_OID + i)
											   : strcmp(shape->lineage->name, table->name) != 0))
			continue;
		finding.fate = table->changed_lsn > position.commit_lsn ? FATE_CHANGED : FATE_AS_IT_WAS;
		needs_review = finding.fate == FATE_CHANGED || table->is_partition || i == OUTBOX;
	}
	if (needs_review)
		review(model);
	return finding;
}

/* The model's one owner is sighted before its first row. */
static void
remember(void *context, const RowShape *shape, HistoryPosition position)
{
	EXPECT(!"a listed name with an OID that was never sighted");
}

static void
approve(void *context, const RowShape *shape, HistoryPosition position, const Route *route)
{
}

static Model *
new_model(bool has_oids, bool is_partitioned)
{
	Model *model = palloc0(sizeof(Model));

	model->has_oids = has_oids;
	model->is_partitioned = is_partitioned;
	model->lsn = 10;
	model->tables[model->table_count++] = (ModelTable){"events", .column_count = 3};
	model->feed = (SightingFeed){model, look_up, remember, approve};
	model->history = table_history_create(rules_of_list("s.events"), &model->feed);
	review(model);
	return model;
}

/* With 0 columns it is a partition. */
static int
make_table(Model *model, char *name, int column_count)
{
	model->tables[model->table_count] =
		(ModelTable){name, .is_partition = column_count == 0, .was_partition = column_count == 0,
					 .column_count = column_count, .changed_lsn = ++model->lsn};
	return model->table_count++;
}

static void
drop(Model *model, int table)
{
	model->tables[table].is_gone = true;
	model->lsn++;
}

static void
detach(Model *model, int table)
{
	model->tables[table].is_partition = false;
	model->tables[table].column_count = model->tables[OUTBOX].column_count;
	model->tables[table].changed_lsn = ++model->lsn;
}

static void
rename_table(Model *model, int table, char *name)
{
	model->tables[table].name = name;
	model->tables[table].changed_lsn = model->tables[table].renamed_lsn = ++model->lsn;
}

static void
add_column(Model *model)
{
	if (model->tables[OUTBOX].column_count < (int) lengthof(column_names))
		model->tables[OUTBOX].column_count++;
	model->reshaped_lsn = ++model->lsn;
}

static Written *
insert(Model *model, int table)
{
	Description *now = describe(model, table);
	Written *row = &model->rows[model->row_count++];

	if (!model->has_oids)
		now->table.oid = InvalidOid;
	*row = (Written){{1, &now->table, now->column_count, .columns = now->columns},
					 ++model->lsn,
					 table,
					 .is_event = table == OUTBOX || model->tables[table].is_partition};
	return row;
}

/* Like the router, it goes by the last placement of the same shape for as long as that holds. */
static Outcome
read_next(Model *model)
{
	Written *row = &model->rows[model->read_count++];
	const Written *same = NULL;
	const Route *route;

	for (const Written *each = model->rows; each < row; each++)
		if (each->shape.lineage->oid == row->shape.lineage->oid &&
			table_names_equal(each->shape.lineage, row->shape.lineage) &&
			each->shape.column_count == row->shape.column_count)
			same = each;
	table_history_begin(model->history,
						(HistoryPosition){row->commit_lsn, (TransactionId) row->commit_lsn});
	if (same)
		row->placement = same->placement;
	if (!same || !table_history_holds(model->history, &row->placement))
		row->placement = table_history_place(model->history, &row->shape);
	route = rules_decide(table_history_rules(model->history), row->placement.lineage,
						 row->shape.columns, row->shape.column_count)
				.route;
	return !route ? PASSED_OVER : route->fault ? DEAD_LETTER : SENT;
}

TEST(history_places_the_rows_of_dropped_partitions)
{
	for (int has_oids = 0; has_oids < 2; has_oids++)
	{
		Model *model = new_model(has_oids, true);
		int seen = make_table(model, "day_1", 0), other = make_table(model, "other", 3), unseen;

		review(model);
		add_column(model);
		unseen = make_table(model, "day_2", 0);
		insert(model, seen);
		insert(model, unseen);
		insert(model, other);
		drop(model, seen);
		drop(model, unseen);
		add_column(model);
		review(model);
		EXPECT(read_next(model) == SENT);
		EXPECT(read_next(model) == DEAD_LETTER);
		EXPECT(read_next(model) == PASSED_OVER);
	}
}

TEST(history_doubts_a_dropped_copy_only_if_the_outbox_was_renamed)
{
	Model *model = new_model(false, false);

	insert(model, make_table(model, "copy", 3));
	drop(model, 1);
	EXPECT(read_next(model) == PASSED_OVER);
	rename_table(model, OUTBOX, "aside");
	insert(model, OUTBOX);
	rename_table(model, OUTBOX, "events");
	EXPECT(read_next(model) == DEAD_LETTER);
}

TEST(history_finds_a_renamed_payload_in_a_dropped_partition)
{
	Model *model = new_model(false, true);
	Written *row = insert(model, make_table(model, "day_1", 0));
	Written *unlike = insert(model, make_table(model, "day_2", 0));

	row->shape.columns[2].name = "body";
	unlike->shape.columns[2] = (RowColumn){"count", INT4OID};
	drop(model, 1);
	drop(model, 2);
	model->reshaped_lsn = ++model->lsn;
	EXPECT(read_next(model) == DEAD_LETTER);
	EXPECT(strcmp(((Description *) linitial(row->placement.lineage))->route->columns[ROLE_PAYLOAD],
				  "body") == 0);
	EXPECT(read_next(model) == PASSED_OVER);
}

TEST(history_looks_an_unrelated_table_up_once)
{
	Model *model = new_model(false, true);
	const Written *row = insert(model, make_table(model, "plain", 1));

	EXPECT(read_next(model) == PASSED_OVER);
	EXPECT(!table_history_place(model->history, &row->shape).lineage && model->look_ups == 1);
}

/* wal2json's reader keeps only so many shapes, so with many tables each row is placed anew. */
TEST(history_looks_changed_and_alike_tables_up_once_in_a_backlog)
{
	Model *model = new_model(false, true);
	int gone = make_table(model, "gone", 1), alike = make_table(model, "alike", 3);

	for (int i = 0; i < 10; i++)
		insert(model, gone);
	for (int i = 0; i < 10; i++)
		insert(model, alike);
	drop(model, gone);
	for (const Written *row = model->rows; row < model->rows + model->row_count; row++)
	{
		table_history_begin(model->history,
							(HistoryPosition){row->commit_lsn, (TransactionId) row->commit_lsn});
		EXPECT(!table_history_place(model->history, &row->shape).lineage);
	}
	EXPECT(model->look_ups == 2);

	/* What was found says nothing of a later transaction. */
	model->tables[alike].is_partition = true;
	insert(model, alike);
	table_history_begin(model->history, (HistoryPosition){model->lsn, (TransactionId) model->lsn});
	EXPECT(table_history_place(model->history, &model->rows[model->row_count - 1].shape).lineage);
}

static void
take_random_step(Model *model)
{
	int number = (int) unit_random(model->table_count);
	const ModelTable *table = &model->tables[number];
	char *fresh = psprintf("t%d", (int) model->lsn);
	uint64 step = unit_random(12);

	if (step == 0)
		review(model);
	else if (step == 1)
		add_column(model);
	else if (step == 2)
		make_table(model, fresh, unit_random(2) ? 1 : model->tables[OUTBOX].column_count);
	else if (step <= 4 && model->is_partitioned)
		make_table(model, fresh, 0);
	else if (table->is_gone)
		return;
	else if (step == 5 && number != OUTBOX)
		drop(model, number);
	else if (step == 6 && table->is_partition)
		detach(model, number);
	else if (step == 7)
		rename_table(model, number, number == OUTBOX && unit_random(2) ? "events" : fresh);
	else if (number != OUTBOX || !model->is_partitioned)
		insert(model, number);
}

TEST(history_passes_over_no_event_in_random_migrations)
{
	int counts[SENT + 1] = {0};

	for (int round = 0; round < 200; round++)
	{
		Model *model = new_model(round & 1, round & 2);

		for (int step = 0; step < STEPS; step++)
		{
			bool is_reading = step == STEPS - 1 || unit_random(8) == 0;

			take_random_step(model);
			while (is_reading && model->read_count < model->row_count)
			{
				const Written *row = &model->rows[model->read_count];
				const ModelTable *table = &model->tables[row->table];
				bool is_as_it_was = !table->is_gone && table->changed_lsn < row->commit_lsn;
				Outcome outcome = read_next(model);

				counts[outcome]++;
				EXPECT(outcome != PASSED_OVER || !row->is_event);
				EXPECT(outcome != SENT || row->is_event || table->was_partition);
				EXPECT(outcome != DEAD_LETTER || (!is_as_it_was && row->shape.column_count > 1));
			}
		}
	}
	EXPECT(counts[PASSED_OVER] > 0 && counts[DEAD_LETTER] > 0 &&
		   counts[SENT] > counts[DEAD_LETTER]);
}

TEST(history_keeps_the_highest_version_in_any_order)
{
	for (int round = 0; round < 50; round++)
	{
		Model *model = new_model(true, false);
		TableHistory *history = table_history_create(rules_of_list(""), NULL);
		int highest = 0;

		for (int i = 0; i < 20; i++)
		{
			int version = 1 + (int) unit_random(30);
			const List *lineage;

			rename_table(model, OUTBOX, psprintf("v%d", version));
			EXPECT(table_history_learn(
					   history,
					   &(SourceChange){FIRST_OID, version,
									   version % 5 ? description_print(describe(model, OUTBOX))
												   : NULL}) == (version > highest));
			highest = Max(highest, version);
			lineage = table_history_lineage(history, FIRST_OID);
			EXPECT(highest % 5
					   ? atoi(((Description *) linitial(lineage))->table.name + 1) == highest
					   : !lineage);
		}
	}
}

TEST(history_differences_are_told_apart)
{
	Model *model = new_model(true, true);
	Description *old = describe(model, OUTBOX), *now = describe(model, OUTBOX);
	Route *route = route_standard(old->columns, old->column_count);

	EXPECT(difference_find(old, now, route) == 0);
	now->columns[0].name = "number";
	EXPECT(difference_find(old, now, route) == DIFFERENCE_ANY);
	EXPECT(!difference_explain(DIFFERENCE_ANY, now));
	now->columns[2].name = "body";
	EXPECT(difference_find(old, now, route) == (DIFFERENCE_ANY | DIFFERENCE_COLUMN));
	now->table.schema = "moved";
	now->parent = FIRST_OID + 1;
	old->unlogged = true;
	EXPECT(difference_find(old, now, NULL) ==
		   (DIFFERENCE_ANY | DIFFERENCE_NAME | DIFFERENCE_PARENT | DIFFERENCE_LOGGED));
}

TEST(history_rules_keep_a_remembered_name)
{
	Model *model = new_model(true, true);
	Description *child = describe(model, make_table(model, "old", 0));
	Description *parent = describe(model, OUTBOX);
	TableRules *rules = rules_of_list("s.events");
	List *alone = lappend(NIL, child), *both = lappend(lappend(NIL, child), parent);

	EXPECT(!rules_decide(rules, alone, child->columns, 3).route);
	child->relayed_as = &parent->table;
	EXPECT(rules_decide(rules, alone, child->columns, 3).owner == child);
	EXPECT(rules_decide(rules, both, child->columns, 3).owner == parent);
	EXPECT(rules_decide(rules_of_list("s.*"), alone, child->columns, 1).route);
	EXPECT(!rules_decide(rules_of_list("t.*"), alone, child->columns, 3).route);
}
