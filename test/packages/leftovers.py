"""What a user of the old version has in the database, all of which must outlast an upgrade.

Each of LEFTOVERS sets something up on the old version and returns a function that puts it to use.
That is called at several stages of an upgrade, and the caller then checks the delivery. To cover
another feature, add a function to the list.
"""

from collections.abc import Callable

import psycopg

from .deployment import Deployment

Check = Callable[[], None]


def _insert(site: Deployment, table: str, columns: str, key: str | None = None) -> None:
    """columns are those for the topic and the payload, and for the key if there is one."""
    payload = site.payload(table)
    row = [site.topic, payload, *([key] if key else [])]
    site.relay.sql(f"INSERT INTO {table} ({columns}) VALUES ({', '.join(['%s'] * len(row))})", row)
    site.expect(payload, key)


def route(site: Deployment) -> Check:
    site.relay.sql("""
        CREATE TABLE orders (kind text, body jsonb, customer text, origin text DEFAULT 'web');
        SELECT pglsn_kafka.add_route('orders', '${kind}', 'body', 'customer',
                                     header_columns => '{"from": "origin"}')""")
    _insert(site, "orders", "kind, body, customer", "customer")

    def check() -> None:
        _insert(site, "orders", "kind, body, customer", "customer")
        site.relay.flush()
        records = [each for each in site.kafka.read_all(site.topic) if each.key == b"customer"]
        assert {record.headers.get("from") for record in records} == {b"web"}

    return check


def automatic_route(site: Deployment) -> Check:
    site.relay.set(tables="queue.events, queue.listed")
    site.relay.sql("""
        CREATE TABLE queue.listed (topic text, payload text);
        ALTER TABLE queue.listed RENAME TO renamed""")
    site.relay.set(tables="queue.events")
    assert site.relay.value("SELECT count(*) FROM pglsn_kafka.routes WHERE automatic") == 1
    return lambda: _insert(site, "queue.renamed", "topic, payload")


def vacant_route(site: Deployment) -> Check:
    create = "CREATE TABLE seasonal (kind text, body text)"
    site.relay.sql(f"{create}; SELECT pglsn_kafka.add_route('seasonal', '${{kind}}', 'body')")
    site.relay.sql("DROP TABLE seasonal")

    def check() -> None:
        site.relay.sql(create)
        _insert(site, "seasonal", "kind, body")
        site.relay.sql("DROP TABLE seasonal")

    return check


def dead_letters(site: Deployment) -> Check:
    """Each check retries one of the old version's."""
    payloads = [site.payload("dead letter") for _ in range(5)]
    for payload in payloads:
        site.relay.insert(payload, "not a topic")
    site.relay.flush()
    letters = site.relay.dead_letters()

    def check() -> None:
        for old, new in zip(letters, site.relay.dead_letters(), strict=True):
            assert old.items() <= new.items(), f"{old} became {new}"
        event_id = letters.pop(0)["event_id"]
        mend = "UPDATE pglsn_kafka.dead_letters SET topic = %s WHERE event_id = %s"
        site.relay.sql(mend, [site.topic, event_id])
        assert site.relay.value("SELECT pglsn_kafka.retry_dead_letters(%s)", [[event_id]]) == 1
        site.expect(payloads.pop(0))

    return check


def grants(site: Deployment) -> Check:
    site.relay.sql("""
        CREATE ROLE app LOGIN;
        CREATE ROLE stranger LOGIN;
        GRANT SELECT ON pglsn_kafka.stats, pglsn_kafka.dead_letters TO app;
        GRANT EXECUTE ON FUNCTION pglsn_kafka.send(text, text, text, jsonb), pglsn_kafka.check()
            TO app""")

    def check() -> None:
        with site.relay.connect(user="app") as session:
            site.expect(site.send_in(session, "granted"))
        for name in ("stats", "dead_letters", "check()"):
            query = f"SELECT * FROM pglsn_kafka.{name}"
            assert site.relay.sql(query, user="app"), name
            try:
                site.relay.sql(query, user="stranger")
            except psycopg.errors.InsufficientPrivilege:
                continue
            raise AssertionError(f"a role with no grant can read {name}")

    return check


def view_on_stats(site: Deployment) -> Check:
    site.relay.sql("CREATE VIEW my_stats AS SELECT * FROM pglsn_kafka.stats")
    (old,) = site.relay.dicts("TABLE my_stats")

    def check() -> None:
        (new,) = site.relay.dicts("TABLE my_stats")
        assert list(new) == list(old) == list(site.relay.stats())[: len(old)]
        assert (new["slot"], new["decoder"]) == (old["slot"], old["decoder"]), new

    return check


def publication(site: Deployment) -> Check:
    site.relay.sql("CREATE PUBLICATION everything FOR ALL TABLES")

    def check() -> None:
        # The library of 0.1.0 cannot write its own tables beside the publication.
        if site.server.stage == site.versions.new:
            site.check_delivery()
            site.relay.sql("SELECT pglsn_kafka.reset_slot()")
            site.write("after reset_slot()")

    return check


def own_objects(site: Deployment) -> Check:
    """A role's function in our schema, and an event trigger that forbids the relay DDL."""
    site.relay.sql("""
        CREATE ROLE tinkerer;
        CREATE FUNCTION pglsn_kafka.mine() RETURNS int RETURN 1;
        ALTER FUNCTION pglsn_kafka.mine() OWNER TO tinkerer;
        CREATE FUNCTION forbid() RETURNS event_trigger LANGUAGE plpgsql AS $$
            BEGIN IF current_setting('application_name') ~ 'relay' THEN RAISE 'no'; END IF; END$$;
        CREATE EVENT TRIGGER forbid ON ddl_command_start EXECUTE FUNCTION forbid()""")

    def check() -> None:
        assert site.relay.value("SELECT pglsn_kafka.mine()") == 1

    return check


def view(site: Deployment) -> Check:
    site.relay.sql(f"""
        CREATE TABLE payments (body text, sum int);
        CREATE VIEW large AS SELECT '{site.topic}' AS topic, upper(body) AS payload
            FROM payments WHERE sum > 100;
        SELECT pglsn_kafka.add_route('large')""")

    def check() -> None:
        payload = site.payload("payment")
        site.relay.sql("INSERT INTO payments VALUES ('small', 1), (%s, 101)", [payload])
        site.expect(payload.upper())

    return check


_EVER = [route, automatic_route, vacant_route, dead_letters, grants, view_on_stats, publication]
LEFTOVERS = {"0.1.0": [*_EVER, own_objects], "0.2.0": [*_EVER, own_objects, view]}


def leave_all(site: Deployment) -> Check:
    checks = [leave(site) for leave in LEFTOVERS[site.versions.old_version]]
    queries = [f"TABLE pglsn_kafka.{name} ORDER BY 1" for name in ("routes", "vacant_routes")]
    stored = [site.relay.dicts(query) for query in queries]

    def check_all() -> None:
        # A new version may add columns, but the values must stay.
        for query, old_rows in zip(queries, stored, strict=True):
            for old, new in zip(old_rows, site.relay.dicts(query), strict=True):
                assert old.items() <= new.items(), f"{old} became {new}"
        for check in checks:
            check()
        site.check_delivery()

    return check_all
