# libFuzzer on each parser that the project wrote, for FUZZ_SECONDS each.
PG_CONFIG ?= pg_config
FUZZ_SECONDS ?= 10
PGLSN_KAFKA_CACHE ?= $(HOME)/.cache/pglsn_kafka
BUILD = $(PGLSN_KAFKA_CACHE)/fuzz
SRC = $(abspath ../../src)
TARGETS = $(patsubst fuzz_%.c,%,$(wildcard fuzz_*.c))
PARSERS = common/byte_queue.c common/event_id.c common/json_scan.c common/protocol.c \
	common/record.c common/stored_record.c server/value.c server/problem.c settings/setting_problem.c settings/kafka/allow_list.c settings/kafka/java_client.c \
	settings/kafka/properties.c settings/kafka/option_mistakes.c settings/syntax.c table/description.c table/template.c \
	source/reader.c source/native_reader.c source/pgoutput_reader.c source/wal2json_reader.c source/special_numbers.c command/table_names.c \
	route/headers.c route/record_rules.c \
	route/wal_message.c server/base64.c table/stored_json.c table/capture.c table/capture_options.c \
	$(filter-out format/debezium.c format/own_schemas.c,$(patsubst $(SRC)/%,%,$(wildcard $(SRC)/format/*.c))) \
	$(shell grep ^sender/ ../unit/sources.txt) sender/kafka/statistics.c sender/login/aws_profile.c \
	settings/kafka/new_topics.c settings/kafka/jaas.c route/format_headers.c verify/record_reader.c
SUPPORT = support.c errors.c ../unit/model_kafka.c ../unit/model_admin.c ../unit/model_registry.c
FLAGS = -O1 -g -Werror -fwrapv -D_GNU_SOURCE -fno-sanitize-recover=all -ffunction-sections \
	-I$(SRC) -isystem $(shell $(PG_CONFIG) --includedir-server)

run: $(TARGETS)

parsers:
	mkdir -p $(BUILD)
	cd $(BUILD) && clang $(FLAGS) -fsanitize=fuzzer-no-link,address,undefined -c \
		$(addprefix $(CURDIR)/,$(SUPPORT)) $(addprefix $(SRC)/,$(PARSERS))

$(TARGETS): parsers
	clang $(FLAGS) -fsanitize=fuzzer,address,undefined -o $(BUILD)/$@ fuzz_$@.c \
		$(addprefix $(BUILD)/,$(notdir $(SUPPORT:.c=.o) $(PARSERS:.c=.o))) \
		-L$(shell $(PG_CONFIG) --pkglibdir) -lpgcommon -lpgport -ljansson -Wl,--gc-sections
	mkdir -p $(BUILD)/corpus-$@
	$(BUILD)/$@ -seed=1 -max_total_time=$(FUZZ_SECONDS) -verbosity=0 -print_final_stats=1 \
		-dict=words.dict -artifact_prefix=$(BUILD)/ $(BUILD)/corpus-$@

.PHONY: run parsers $(TARGETS)
