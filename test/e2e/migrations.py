"""Random migrations of an outbox, with an application that writes between them.

A step is SQL that runs unchanged on any server. Each row has a number as its payload, and "$topic"
stands for its topic. The first column of the outbox is `day`, its partition key if it has one.
"""

import itertools
import random
from dataclasses import dataclass, field

COLUMNS = "(day int NOT NULL, topic text, payload json)"


@dataclass
class Table:
    schema: str
    name: str
    partitions: dict[int, "Table"] | None = None  # by day; None for a plain table
    is_new: bool = True  # made, or listed anew, since the relays last caught up
    is_unpublished: bool = False  # a publication by name lacked it when it got its first row

    def __str__(self):
        return f"{self.schema}.{self.name}"


@dataclass
class Step:
    sql: str = ""
    publish: str = ""  # a table that the owner of a publication by name then adds to it
    tables: str = ""  # a new value for pglsn_kafka.tables
    is_alone: bool = False  # it cannot run in a transaction block


@dataclass
class Application:
    """Knows the tables as they are after the steps that it has given out."""

    rng: random.Random
    outbox: Table = field(default_factory=lambda: Table("queue", "events"))
    listed: str = "queue.events"
    former: list[Table] = field(default_factory=list)  # outboxes that another has replaced
    former_has_unread_rows: bool = False
    others: list[Table] = field(default_factory=list)
    spare_names: list[str] = field(default_factory=list)  # of partitions that are gone
    private: set[int] = field(default_factory=set)  # the rows of tables that were never an outbox
    numbers: itertools.count = field(default_factory=lambda: itertools.count(1))

    def create(self):
        return "CREATE SCHEMA queue; CREATE SCHEMA aside;" + self.make(self.outbox)

    def caught_up(self):
        for table in self.all_tables():
            table.is_new = False
        self.former_has_unread_rows = False

    def steps(self, changes):
        """One of these changes, between two writes. Sometimes they share a transaction."""
        while not (steps := self.rng.choice(changes)(self)):
            pass
        steps.append(Step(self.write(self.outbox)))
        if self.former and self.rng.random() < 0.3:
            steps.append(Step(self.write(self.rng.choice(self.former))))
            self.former_has_unread_rows = True
        can_share = not any(step.tables or step.publish or step.is_alone for step in steps)
        if self.rng.random() < 0.3 and can_share:
            return [Step(" ".join(step.sql for step in steps))]
        return steps

    def fresh(self, prefix):
        return f"{prefix}_{next(self.numbers)}"

    def write(self, table, day=None):
        day = day or self.rng.choice(list(table.partitions or [1]))
        number = next(self.numbers)
        if table in self.others:
            self.private.add(number)
        return f"INSERT INTO {table} (day, topic, payload) VALUES ({day}, '$topic', '{number}');"

    def make(self, table):
        if self.rng.random() < 0.4:
            return f"CREATE TABLE {table} {COLUMNS};"
        table.partitions = {}
        partitioned = f"CREATE TABLE {table} {COLUMNS} PARTITION BY LIST (day);"
        return partitioned + self.make_partition(table, table.schema, self.fresh("day"))[0]

    def make_partition(self, table, schema, name):
        day = next(self.numbers)
        table.partitions[day] = Table(schema, name)
        return f"CREATE TABLE {schema}.{name} PARTITION OF {table} FOR VALUES IN ({day});", day

    def rename(self, table, name):
        statement = f"ALTER TABLE {table} RENAME TO {name};"
        table.name = name
        return statement

    def all_tables(self):
        outboxes = [self.outbox, *self.former]
        below = [each for table in outboxes for each in (table.partitions or {}).values()]
        return [*outboxes, *below, *self.others]

    def may_unlist(self):
        """Taking the old name off the list is how a remote relay is told to end former outboxes."""
        return not self.former_has_unread_rows

    def list_outbox(self):
        self.listed, self.former, self.outbox.is_new = str(self.outbox), [], True

    def under_new_name(self, statements):
        """The operator may list the outbox under its new name, before or after it has a row.

        That is a must if no remote relay has seen the outbox, which would leave no trace otherwise.
        """
        steps = [Step(statements)]
        if self.rng.random() < 0.5:
            steps.append(Step(self.write(self.outbox)))
        if self.outbox.is_new or (self.rng.random() < 0.6 and self.may_unlist()):
            self.list_outbox()
            steps.append(Step(tables=self.listed))
        return steps

    # Each of the following gives the steps of one change, or none if it does not apply now.

    def add_column(self):
        return [Step(f"ALTER TABLE {self.outbox} ADD {self.fresh('extra')} int;")]

    def add_and_drop_column(self):
        alter, column = f"ALTER TABLE {self.outbox}", self.fresh("extra")
        statements = (
            f"{alter} ADD {column} int;",
            self.write(self.outbox),
            f"{alter} DROP {column};",
        )
        return [Step(each) for each in statements]

    def rewrite(self):
        column = self.fresh("extra")
        return [Step(f"ALTER TABLE {self.outbox} ADD {column} float8 DEFAULT random();")]

    def add_index(self):
        return [Step(f"CREATE INDEX ON {self.outbox} (topic);")]

    def truncate(self):
        return [Step(f"TRUNCATE {self.outbox};")]

    def reset_statistics(self):
        return [Step("RESET ROLE; SELECT pg_stat_reset();")]

    def add_other_table(self):
        self.others.append(table := Table("aside", self.fresh("other")))
        return [Step(f"CREATE TABLE {table} {COLUMNS};"), Step(self.write(table))]

    def come_and_go(self):
        table = f"{self.outbox.schema}.{self.fresh('scratch')}"
        return [Step(f"CREATE TABLE {table} AS SELECT 1 AS a;"), Step(f"DROP TABLE {table};")]

    def add_partition(self, schema=None, name=None):
        if self.outbox.partitions is None:
            return []
        schema, name = schema or self.outbox.schema, name or self.fresh("day")
        statement, day = self.make_partition(self.outbox, schema, name)
        return [Step(statement), Step(self.write(self.outbox, day))]

    def remove_partition(self, how="DROP TABLE {1};", only_old=False):
        partitions = self.outbox.partitions or {}
        days = [day for day, each in partitions.items() if not (only_old and each.is_new)]
        if len(partitions) < 2 or not days:
            return []
        day = self.rng.choice(days)
        last_row = self.write(self.outbox, day)
        gone = partitions.pop(day)
        if how.startswith("DROP"):
            self.spare_names.append(gone.name)
        return [Step(last_row), Step(how.format(self.outbox, gone))]

    def drop_old_partition(self):
        return self.remove_partition(only_old=True)

    def detach_partition(self):
        return self.remove_partition("ALTER TABLE {0} DETACH PARTITION {1};")

    def add_partition_elsewhere(self):
        schema = self.fresh("elsewhere")
        steps = self.add_partition(schema)
        return steps and [Step(f"CREATE SCHEMA {schema};"), *steps]

    def use_a_partitions_name_again(self):
        if self.outbox.partitions is None or not self.spare_names:
            return []
        name = self.spare_names.pop()
        if self.rng.random() < 0.5:
            return self.add_partition(name=name)
        return [Step(f"CREATE TABLE {self.outbox.schema}.{name} (a int);")]

    def attach_partition(self):
        if self.outbox.partitions is None:
            return []
        day, table = next(self.numbers), Table(self.outbox.schema, self.fresh("day"))
        self.outbox.partitions[day] = table
        return [
            Step(f"CREATE TABLE {table} (LIKE {self.outbox});"),
            Step(f"ALTER TABLE {self.outbox} ATTACH PARTITION {table} FOR VALUES IN ({day});"),
            Step(self.write(self.outbox, day)),
        ]

    def rename_partition(self):
        if self.outbox.partitions is None:
            return []
        day, table = self.rng.choice(list(self.outbox.partitions.items()))
        return [Step(self.rename(table, self.fresh("day"))), Step(self.write(self.outbox, day))]

    def rename_outbox(self):
        if self.outbox.is_new and not self.may_unlist():
            return []
        return self.under_new_name(self.rename(self.outbox, self.fresh("outbox")))

    def rename_outbox_and_back(self):
        name = self.outbox.name
        away = self.rename(self.outbox, self.fresh("outbox"))
        return [Step(away), Step(self.write(self.outbox)), Step(self.rename(self.outbox, name))]

    def rename_outbox_and_leave_a_view(self):
        if not self.may_unlist():
            return []
        old, rename = str(self.outbox), self.rename(self.outbox, self.fresh("outbox"))
        self.list_outbox()
        view = f"CREATE VIEW {old} AS SELECT day, topic, payload FROM {self.outbox};"
        return [Step(rename + view), Step(tables=self.listed)]

    def rename_schema(self):
        if self.outbox.is_new and not self.may_unlist():
            return []
        old, new = self.outbox.schema, self.fresh("schema")
        for table in self.all_tables():
            if table.schema == old:
                table.schema = new
        return self.under_new_name(f"ALTER SCHEMA {old} RENAME TO {new};")

    def move_outbox(self):
        if self.outbox.is_new and not self.may_unlist():
            return []
        old, self.outbox.schema = str(self.outbox), self.fresh("schema")
        schema = self.outbox.schema
        return self.under_new_name(
            f"CREATE SCHEMA {schema}; ALTER TABLE {old} SET SCHEMA {schema};"
        )

    def rename_payload_and_back(self):
        row = self.write(self.outbox).replace("payload", "body")
        alter = f"ALTER TABLE {self.outbox} RENAME"
        return [Step(f"{alter} payload TO body;"), Step(row), Step(f"{alter} body TO payload;")]

    def replace_outbox(self):
        """A new table takes the name. It is published at once, after its first row, or never."""
        if str(self.outbox) != self.listed:
            return []
        old, self.outbox = self.outbox, Table(self.outbox.schema, self.outbox.name)
        # Two of the cases that docs/schema-changes.md lists as leaving no trace are left out: an
        # outbox that no remote relay has seen is not dropped unpublished, nor written once renamed.
        if self.rng.random() < 0.5 or (old.is_new and old.is_unpublished):
            away = self.rename(old, self.fresh("old"))
            self.former += [] if old.is_new else [old]
        else:
            away = f"DROP TABLE {old} CASCADE;"
        steps = [Step(away + self.make(self.outbox)), Step(self.write(self.outbox)), Step()]
        self.rng.choice([steps[0], steps[2], Step()]).publish = self.listed
        self.outbox.is_unpublished = not steps[0].publish
        return steps

    def replace_outbox_and_roll_back(self):
        """The old table gets its name back, and the new one is kept aside."""
        if str(self.outbox) != self.listed:
            return []
        new = Table(self.outbox.schema, self.outbox.name)
        swap = self.rename(self.outbox, self.fresh("old")) + self.make(new)
        row, name = self.write(new), new.name
        back = self.rename(new, self.fresh("failed")) + self.rename(self.outbox, name)
        return [Step(swap), Step(row), Step(back)]

    def put_under_parent(self):
        """The steps that make the plain outbox a partition of a new table, and write to it."""
        parent = Table(self.outbox.schema, self.fresh("parent"), {1: self.outbox})
        create = f"CREATE TABLE {parent} (LIKE {self.outbox}) PARTITION BY LIST (day);"
        attach = f"ALTER TABLE {parent} ATTACH PARTITION {self.outbox} FOR VALUES IN (1);"
        steps = [Step(create, publish=str(parent)), Step(attach), Step(self.write(self.outbox))]
        return parent, steps

    def partition_outbox(self):
        """A new parent takes the outbox's name, at once or after the outbox has had a row."""
        if self.outbox.partitions is not None or str(self.outbox) != self.listed:
            return []
        # As in replace_outbox(), an outbox that no remote relay has seen would leave no trace.
        if self.outbox.is_new:
            return []
        parent, steps = self.put_under_parent()
        name = self.outbox.name
        promote = self.rename(self.outbox, self.fresh("day")) + self.rename(parent, name)
        self.outbox = parent
        if self.rng.random() < 0.5:
            return [*steps, Step(promote)]
        return [steps[0], Step(steps[1].sql + promote)]

    def attach_outbox_for_a_while(self):
        if self.outbox.partitions is not None or self.outbox.is_new:
            return []
        parent, steps = self.put_under_parent()
        return [*steps, Step(f"ALTER TABLE {parent} DETACH PARTITION {self.outbox};")]

    def empty_and_lose_counters(self):
        # A publication of deletes refuses them in a table without a replica identity.
        leaves = self.outbox.partitions.values() if self.outbox.partitions else [self.outbox]
        identify = "".join(f"ALTER TABLE {each} REPLICA IDENTITY FULL;" for each in leaves)
        vacuum = Step(f"VACUUM {self.outbox};", is_alone=True)
        delete = Step(f"{identify} DELETE FROM {self.outbox};"), vacuum
        empty = self.rng.choice([delete, self.truncate()])
        return [*empty, *self.reset_statistics(), Step(f"ANALYZE {self.outbox};")]


# What every application does. A relay must follow these with no block and no dead letter.
ORDINARY = [
    Application.add_column,
    Application.add_and_drop_column,
    Application.rewrite,
    Application.add_index,
    Application.truncate,
    Application.reset_statistics,
    Application.add_other_table,
    Application.come_and_go,
    Application.add_partition,
    Application.add_partition,
    Application.drop_old_partition,
]
DRASTIC = [
    Application.remove_partition,
    Application.remove_partition,
    Application.detach_partition,
    Application.add_partition_elsewhere,
    Application.use_a_partitions_name_again,
    Application.attach_partition,
    Application.rename_partition,
    Application.rename_outbox,
    Application.rename_outbox_and_back,
    Application.rename_outbox_and_leave_a_view,
    Application.rename_schema,
    Application.move_outbox,
    Application.rename_payload_and_back,
    Application.replace_outbox,
    Application.replace_outbox_and_roll_back,
    Application.partition_outbox,
    Application.partition_outbox,
    Application.attach_outbox_for_a_while,
    Application.empty_and_lose_counters,
]
