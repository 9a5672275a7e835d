\echo Use "ALTER EXTENSION pglsn_kafka UPDATE" to load this file. \quit

-- Another role may have been allowed to create functions in our schema, so it is kept off the path.
SET LOCAL search_path = pg_catalog, pg_temp;
