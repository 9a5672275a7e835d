"""The captured tables and their changes: creating, writing, and verifying them in Kafka."""

import itertools
import json
import random
from collections.abc import Sequence
from dataclasses import dataclass

from harness import Postgres
from harness.process import run

from .lab import Lab
from .programs import program
from .workload import random_members, write_at_once

PREFIX = "bench"
STEM = f"{PREFIX}.public.orders"  # of the topics, which end in the table's number
TRANSACTION = 100  # changes

_HEXADECIMAL = "lpad(to_hex(n), 32, '0')"
# By name, the type and the value in row n. verify_orders.c knows some of the values.
_COLUMNS = {
    "id": ("bigint PRIMARY KEY", "n"),
    "customer": ("uuid NOT NULL", f"{_HEXADECIMAL}::uuid"),
    "status": ("text NOT NULL", "'placed'"),
    "total": ("numeric(12, 2)", "n % 100000 * 0.01"),
    "weight": ("float8", "n % 1000 / 8::float8"),
    "items": ("int", "n % 7"),
    "paid": ("boolean", "n % 2 = 0"),
    "due": ("date", "date '2026-01-01' + n % 365"),
    "placed_at": ("timestamptz", "timestamptz '2026-01-01Z' + n * interval '1.234567 s'"),
}
_REPEATED = ("status", "total", "weight", "items", "paid", "due", "placed_at")  # in a wide row
_TURNS_FOR_A_TABLE = 10
_WRITERS = 2
_FILL_ROWS = 1000


@dataclass(frozen=True)
class Orders:
    """Tables called orders0, orders1 and on.

    They change in groups of rows: a group is inserted, 7 tenths of it are updated, and 3 tenths are
    deleted. So of 100 changes, 50 insert, 35 update and 15 delete, and make 115 records.
    """

    tables: int = 1
    partitions: int = 12  # of each table's topic
    columns: int = 10
    jsonb_size: int = 0  # of the last column, beside its one short member
    format: str = "json"
    cycle: int = 0  # if set, the one table has so many rows, and updates them in turn instead

    @property
    def topics(self) -> list[str]:
        return [f"{STEM}{table}" for table in range(self.tables)]

    @property
    def group(self) -> int:
        """With many tables, a transaction changes five groups."""
        return 50 if self.tables == 1 else 10

    @property
    def has_large_rows(self) -> bool:
        return self.columns > 10 or self.jsonb_size > 0 or self.format == "connect_json"

    def turns(self) -> list[int]:
        """The table of each group in turn. Table k has about 1/(k + 1) of the first's traffic."""
        chance, tables = random.Random(self.tables), range(self.tables)
        weights = [1 / (table + 1) for table in tables]
        drawn = chance.choices(tables, weights, k=(_TURNS_FOR_A_TABLE - 1) * self.tables)
        return chance.sample([*tables, *drawn], _TURNS_FOR_A_TABLE * self.tables)

    def create(self, server: Postgres) -> None:
        """The tables, a function that changes a group of each, and the table that ends a run."""
        columns = ", ".join(f"{name} {kind}" for name, (kind, _) in self._columns().items())
        tenth = self.group // 10
        tables = (
            f"""CREATE TABLE orders{table} ({columns});
                ALTER TABLE orders{table} ALTER details SET STORAGE EXTERNAL;
                CREATE FUNCTION change{table}(start int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
                    {self._insert(table, "start", f"start + {self.group}")};
                    UPDATE orders{table} SET status = 'paid', items = items + 1
                    WHERE id BETWEEN start AND start + {7 * tenth - 1};
                    DELETE FROM orders{table}
                    WHERE id BETWEEN start + {4 * tenth} AND start + {7 * tenth - 1};
                END $$;"""
            for table in range(self.tables)
        )
        server.sql(f"{''.join(tables)} CREATE TABLE finish (id serial PRIMARY KEY)")
        if self.cycle:
            self.fill(server, 0, self.cycle)

    def change(self, server: Postgres, first: int, changes: int) -> None:
        """Of rows with ids from first on; then the change that ends a run."""
        turns, rows = self.turns(), TRANSACTION // 2
        scripts = [
            f"""DO $$ DECLARE turns int[] := ARRAY{turns}; BEGIN
                FOR start IN {first + writer * rows} .. {first + changes // 2 - 1}
                BY {_WRITERS * rows} LOOP
                    FOR id IN start .. start + {rows - 1} BY {self.group} LOOP
                        EXECUTE format('SELECT change%s($1)',
                                       turns[1 + id / {self.group} % {len(turns)}]) USING id;
                    END LOOP;
                    COMMIT;
                END LOOP;
            END $$"""
            for writer in range(_WRITERS)
        ]
        write_at_once(server, scripts)
        server.sql("INSERT INTO finish DEFAULT VALUES")

    def update(self, server: Postgres, first: int, updates: int) -> None:
        """Update n sets `items` to n in row n % cycle. Then comes the change that ends a run."""
        script = f"""DO $$ BEGIN
            FOR start IN {first} .. {first + updates - 1} BY {TRANSACTION} LOOP
                UPDATE orders0 SET status = 'paid', items = start + id - start % {self.cycle}
                WHERE id BETWEEN start % {self.cycle} AND start % {self.cycle} + {TRANSACTION - 1};
                COMMIT;
            END LOOP;
        END $$"""
        write_at_once(server, [script])
        server.sql("INSERT INTO finish DEFAULT VALUES")

    def fill(self, server: Postgres, first: int, end: int) -> None:
        """Add the rows with these ids to the first table.

        In short transactions, since a decoder would keep the memory that a long one took.
        """
        rows = TRANSACTION if self.has_large_rows else _FILL_ROWS
        scripts = [
            f"""DO $$ BEGIN
                FOR start IN {first + writer * rows} .. {end - 1}
                BY {_WRITERS * rows} LOOP
                    {self._insert(0, "start", f"least(start + {rows}, {end})")};
                    COMMIT;
                END LOOP;
            END $$"""
            for writer in range(_WRITERS)
        ]
        write_at_once(server, scripts)
        server.sql("VACUUM (FREEZE, ANALYZE) orders0")

    def verify(
        self, lab: Lab, offsets: Sequence[int], first: int, rows: int, *, is_snapshot: bool = False
    ) -> tuple[float, float]:
        """Check every record from the offsets on. Returns the first and last time of appending."""
        details = json.dumps(json.dumps({"note": "|", **self._members()})).partition("|")[2]
        turns = ",".join(map(str, self.turns()))
        command = [program("verify_orders"), lab.kafka.bootstrap, STEM, self.format, self.columns]
        command += [details, turns, 0 if is_snapshot else self.group, self.cycle]
        command += [first, rows, self.partitions]
        earliest, latest, _ = run([*map(str, (*command, *offsets))]).stdout.split()
        return int(earliest) / 1000, int(latest) / 1000

    def _members(self) -> dict[str, str]:
        return random_members(self.jsonb_size, random.Random(self.jsonb_size))

    def _columns(self) -> dict[str, tuple[str, str]]:
        more = zip(range(len(_COLUMNS) + 1, self.columns), itertools.cycle(_REPEATED))
        details = f"jsonb_build_object('note', {_HEXADECIMAL})"
        if self.jsonb_size:
            details += f" || '{json.dumps(self._members())}'"
        return {
            **_COLUMNS,
            **{f"{name}_{number}": _COLUMNS[name] for number, name in more},
            "details": ("jsonb", details),
        }

    def _insert(self, table: int, first: str, end: str) -> str:
        values = ", ".join(value for _, value in self._columns().values())
        numbers = f"generate_series({first}, {end} - 1)"
        return f"INSERT INTO orders{table} SELECT {values} FROM {numbers} AS n"
