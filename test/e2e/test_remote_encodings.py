"""A remote server whose text cannot all be converted."""

import pytest
from observe import delivered, refusal, values
from remoting import WAL2JSON, each_decoder, problems

# 0x81 is no character in WIN1252, but a server of that encoding stores it.
ODD = "convert_from('\\x81', 'SQL_ASCII')"
SCHEMA = f"""
CREATE SCHEMA queue;
CREATE TABLE queue.events (topic text, payload text, key text, headers json, note text)
    PARTITION BY LIST (note);
CREATE TABLE queue."é" PARTITION OF queue.events DEFAULT;
DO $$ BEGIN
    EXECUTE format('ALTER TABLE queue.events ADD %I int', 'column' || {ODD});
    EXECUTE format('CREATE TABLE queue.%I (a int)', 'busy' || {ODD});
    EXECUTE format('CREATE SCHEMA %I', {ODD});
    EXECUTE format('CREATE TABLE %I.%1$I PARTITION OF queue.events FOR VALUES IN (''odd'')', {ODD});
END $$
"""


@each_decoder
@pytest.mark.slow
def test_a_character_without_an_equivalent_costs_its_row_alone(
    decoder, make_source, make_host, kafka
):
    source = make_source(initdb_args=("--encoding=WIN1252",), schema=SCHEMA)
    relay = make_host(source, decoder).create()
    topic = f"'{relay.topic}'"

    def insert(*rows):
        listed = ", ".join(f"({row})" for row in rows)
        source.sql(f"INSERT INTO queue.events VALUES {listed}", client_encoding="UTF8")

    relay.pause()
    for number in range(5):
        insert(f"{topic}, '{number}'")
    insert(f"{topic}, 'a' || {ODD}")
    insert(
        f"{topic} || {ODD}, 'topic', NULL, NULL, NULL",
        f"{topic}, 'key', {ODD}, NULL, NULL",
        f"{topic}, 'header', NULL, json_build_object({ODD}, {ODD}), NULL",
        f"{topic}, 'in a column that is not sent', NULL, NULL, {ODD}",
        f"{topic}, 'in the name of its partition', NULL, NULL, 'odd'",
    )
    insert(f"{topic}, '€'")
    relay.resume()
    sent = [b"0", b"1", b"2", b"3", b"4", b"in a column that is not sent"]
    sent += [b"in the name of its partition", "€".encode()]
    refused = [b"a\x81", b"topic", b"key", b"header"]
    assert values(delivered(relay, kafka)) == sent
    letters = relay.dead_letters()
    assert [letter["payload"] for letter in letters] == refused
    assert {letter["source"] for letter in letters} == {'queue."é"' if decoder else "queue.events"}
    assert all("no equivalent in UTF-8" in letter["error"] for letter in letters)

    assert relay.value("SELECT pglsn_kafka.backfill('queue.events')") == len(sent + refused)
    assert sorted(values(delivered(relay, kafka))) == sorted(2 * sent)
    assert sorted(letter["payload"] for letter in relay.dead_letters()) == sorted(2 * refused)
    assert relay.value("SELECT pglsn_kafka.backfill('queue.events', $$payload = '€'$$)") == 1
    lacking = refusal(relay, "SELECT pglsn_kafka.backfill('queue.events', $$payload = 'ж'$$)")
    assert lacking.sqlstate == "22P05"
    assert problems(relay) == ""


@each_decoder
def test_a_row_need_not_fit_the_hosts_encoding(decoder, source, make_host, kafka):
    source.sql('ALTER TABLE queue.events ADD "ж" int')
    relay = make_host(source, decoder, initdb_args=("--encoding=LATIN1",)).create()
    relay.insert('"ж"')
    relay.flush()
    relay.sql("SELECT pglsn_kafka.backfill('queue.events')")
    assert values(delivered(relay, kafka)) == 2 * ['"ж"'.encode()]


@pytest.mark.both_decoders
@pytest.mark.slow
def test_bad_bytes_in_an_unrelated_table_cost_nothing(make_source, make_host, kafka):
    source = make_source(initdb_args=("--encoding=SQL_ASCII", "--locale=C"))

    def write_odd_table(schema):
        source.sql(
            f"""CREATE SCHEMA {schema}; CREATE TABLE {schema}.bare ();
                INSERT INTO {schema}.bare DEFAULT VALUES;
                DO $$ BEGIN EXECUTE format(
                    'CREATE TABLE {schema}.%I AS SELECT %1$L::text AS %1$I', {ODD}); END $$""",
            client_encoding="UTF8",
        )

    write_odd_table("older")
    relay = make_host(source, WAL2JSON).create()
    write_odd_table("newer")
    source.sql(
        f"INSERT INTO queue.events (topic, payload) VALUES ('{relay.topic}', '1')",
        client_encoding="UTF8",
    )
    assert values(delivered(relay, kafka)) == [b"1"]
