# libFuzzer on each parser that the project wrote, for FUZZ_SECONDS each.
PG_CONFIG ?= pg_config
FUZZ_SECONDS ?= 10
PGLSN_KAFKA_CACHE ?= $(HOME)/.cache/pglsn_kafka
BUILD = $(PGLSN_KAFKA_CACHE)/fuzz
SRC = $(abspath ../../src)
TARGETS = $(patsubst fuzz_%.c,%,$(wildcard fuzz_*.c))
PARSERS = common/event_id.c common/record.c common/json_scan.c server/value.c source/decoder.c source/wal2json.c \
	source/native.c catalog/description.c route/wal_message.c route/headers.c route/record_rules.c \
	catalog/template.c settings/syntax.c settings/properties.c \
	settings/java_client.c settings/allow_list.c
FLAGS = -O1 -g -fwrapv -D_GNU_SOURCE -fno-sanitize-recover=all -ffunction-sections -I$(SRC) \
	-isystem $(shell $(PG_CONFIG) --includedir-server)

run: $(TARGETS)

parsers:
	mkdir -p $(BUILD)
	cd $(BUILD) && clang $(FLAGS) -fsanitize=fuzzer-no-link,address,undefined -c \
		$(CURDIR)/support.c $(CURDIR)/errors.c $(addprefix $(SRC)/,$(PARSERS))

$(TARGETS): parsers
	clang $(FLAGS) -fsanitize=fuzzer,address,undefined -o $(BUILD)/$@ fuzz_$@.c \
		$(addprefix $(BUILD)/,support.o errors.o $(notdir $(PARSERS:.c=.o))) \
		-L$(shell $(PG_CONFIG) --pkglibdir) -lpgcommon -lpgport -Wl,--gc-sections
	mkdir -p $(BUILD)/corpus-$@
	$(BUILD)/$@ -seed=1 -max_total_time=$(FUZZ_SECONDS) -verbosity=0 -print_final_stats=1 \
		-dict=words.dict -artifact_prefix=$(BUILD)/ $(BUILD)/corpus-$@

.PHONY: run parsers $(TARGETS)
