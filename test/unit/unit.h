#ifndef PGLSN_UNIT_H
#define PGLSN_UNIT_H

#define EXPECT(condition) unit_expect(condition, #condition, __FILE__, __LINE__)

extern void unit_expect(bool holds, const char *text, const char *file, int line);

/* From the seeded generator, below `bound`. */
extern uint64 unit_random(uint64 bound);

extern void test_ledger_matches_its_model(void);
extern void test_backoff_grows_within_bounds(void);
extern void test_event_ids_sort_as_text(void);
extern void test_topic_names(void);
extern void test_json_values(void);
extern void test_json_mistakes(void);
extern void test_timestamps_match_the_c_library(void);
extern void test_unpacker_stops_at_its_end(void);

#endif
