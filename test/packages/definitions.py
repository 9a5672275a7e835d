"""Comparing an updated installation with a new one."""

from harness import Relay

from .deployment import Session

# A line for each thing that the extension's scripts define, with no OID in it.
_DEFINITIONS = """
WITH extension AS (
    SELECT * FROM pg_extension WHERE extname = 'pglsn_kafka'
), member AS (
    SELECT classid, objid, pg_describe_object(classid, objid, 0) AS name
    FROM pg_depend JOIN extension e ON refobjid = e.oid WHERE deptype = 'e'
), relation AS (
    SELECT c.*, c.oid::regclass AS name
    FROM pg_class c JOIN extension ON relnamespace = extnamespace
), privilege (name, acl) AS (
    SELECT nspname::text, nspacl FROM pg_namespace n JOIN extension ON n.oid = extnamespace
    UNION ALL
    SELECT name::text, coalesce(relacl, acldefault('r', relowner)) FROM relation
    UNION ALL
    SELECT name || '.' || attname, attacl FROM relation r JOIN pg_attribute ON attrelid = r.oid
    UNION ALL
    SELECT name, coalesce(proacl, acldefault('f', proowner))
    FROM member JOIN pg_proc p ON classid = p.tableoid AND objid = p.oid
)
SELECT concat_ws(' ', name, description) FROM member
LEFT JOIN pg_description ON (classoid, objoid) = (classid, objid)
UNION ALL
SELECT concat_ws(' ', 'privilege', name, unnest(acl)) FROM privilege
UNION ALL
SELECT concat_ws(' ', 'not dumped', pg_describe_object(classoid, objoid, objsubid), privilege)
FROM pg_init_privs, unnest(initprivs) AS privilege WHERE privtype = 'e'
UNION ALL
SELECT concat_ws(' ', 'dumped', relid::regclass, condition)
FROM extension, unnest(extconfig, extcondition) AS config (relid, condition)
UNION ALL
SELECT concat_ws(' ', pg_get_functiondef(p.oid), proowner::regrole)
FROM pg_proc p JOIN extension ON pronamespace = extnamespace
UNION ALL
SELECT concat_ws(' ', name, relkind, relpersistence, relreplident, relrowsecurity, reloptions,
                 relowner::regrole, pg_get_viewdef(oid))
FROM relation
UNION ALL
SELECT concat_ws(' ', name, rank() OVER (PARTITION BY r.oid ORDER BY attnum), attname,
                 format_type(atttypid, atttypmod), attcollation::regcollation, attnotnull,
                 attstorage, attidentity, attgenerated, pg_get_expr(adbin, adrelid))
FROM relation r
JOIN pg_attribute ON attrelid = r.oid AND attnum > 0 AND NOT attisdropped
LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
UNION ALL
SELECT concat_ws(' ', pg_get_indexdef(indexrelid), indisreplident)
FROM relation r JOIN pg_index ON indrelid = r.oid
UNION ALL
SELECT concat_ws(' ', name, conname, pg_get_constraintdef(c.oid))
FROM relation r JOIN pg_constraint c ON conrelid = r.oid
UNION ALL
SELECT concat_ws(' ', pg_get_triggerdef(t.oid), tgenabled)
FROM relation r JOIN pg_trigger t ON tgrelid = r.oid AND NOT tgisinternal
UNION ALL
SELECT concat_ws(' ', evtname, evtevent, evtfoid::regproc, evtenabled, evttags)
FROM pg_event_trigger
"""
# The comparison must notice each of these.
_CHANGES = [
    "GRANT CREATE ON SCHEMA pglsn_kafka TO PUBLIC",
    "GRANT SELECT ON pglsn_kafka.installation TO PUBLIC",
    "GRANT SELECT (secret) ON pglsn_kafka.installation TO PUBLIC",
    "GRANT EXECUTE ON FUNCTION pglsn_kafka.restart() TO PUBLIC",
    "ALTER FUNCTION pglsn_kafka.restart() SECURITY DEFINER",
    "ALTER TABLE pglsn_kafka.dead_letters ALTER topic SET DEFAULT ''",
    "ALTER TABLE pglsn_kafka.dead_letters REPLICA IDENTITY NOTHING",
    "ALTER TABLE pglsn_kafka.routes ENABLE TRIGGER route_change",
    "ALTER EVENT TRIGGER pglsn_kafka_sql_drop ENABLE",
    "UPDATE pg_extension SET extconfig = NULL, extcondition = NULL",
]


def _definitions(session: Session) -> set[str]:
    return {line for (line,) in session.execute(_DEFINITIONS)}


def check_same(updated: Relay, fresh: Relay) -> None:
    with updated.connect() as session:
        found = _definitions(session)
    with fresh.connect() as session:
        wanted = _definitions(session)
        for change in _CHANGES:
            with session.transaction(force_rollback=True):
                session.execute(change)
                assert _definitions(session) != wanted, f"the comparison is blind to {change}"
    assert found == wanted, (
        "the update does not give what CREATE EXTENSION does.\n"
        f"Missing: {sorted(wanted - found)}\nLeft over: {sorted(found - wanted)}"
    )
