# Tests of the parts that need no server. SEED=n repeats or varies the random ones.
PG_CONFIG ?= pg_config
SRC = ../../src
UNITS = $(SRC)/relay/ledger.c $(SRC)/common/event_id.c $(SRC)/common/record.c $(SRC)/common/json_scan.c $(SRC)/server/value.c
BUILD := $(shell mktemp -d)

run:
	trap 'rm -rf $(BUILD)' EXIT && \
	$(CC) -O1 -g -fwrapv -D_GNU_SOURCE -Wall -Wextra -Wno-unused-parameter -Werror \
		-fsanitize=address,undefined -fno-sanitize-recover=all \
		-I$(SRC) -isystem $(shell $(PG_CONFIG) --includedir-server) \
		-isystem $(shell $(PG_CONFIG) --includedir) -o $(BUILD)/unit *.c $(UNITS) \
		-L$(shell $(PG_CONFIG) --pkglibdir) -L$(shell $(PG_CONFIG) --libdir) -lpgcommon -lpgport -lm && \
	$(BUILD)/unit $(SEED)

.PHONY: run
