# Tests of the parts that need no running server: every test_*.c, linked with the files of src/ that
# sources.txt lists. A function that no test reaches may call what is not linked.
#
#   SEED=n       repeats or varies the random tests
#   ONLY=text    runs the tests that have it in their name
PG_CONFIG ?= pg_config
SEED ?= 1
SRC = ../../src
UNITS = $(addprefix $(SRC)/,$(shell cat sources.txt)) ../fuzz/support.c ../fuzz/errors.c
BUILD := $(shell mktemp -d)

run:
	trap 'rm -rf $(BUILD)' EXIT && \
	$(CC) -O1 -g -fwrapv -D_GNU_SOURCE -Wall -Wextra -Wno-unused-parameter -Werror \
		-fsanitize=address,undefined -fno-sanitize-recover=all \
		-DUSE_ASSERT_CHECKING -ffunction-sections -Wl,--gc-sections \
		-I$(SRC) -isystem $(shell $(PG_CONFIG) --includedir-server) \
		-isystem $(shell $(PG_CONFIG) --includedir) -o $(BUILD)/unit *.c $(UNITS) \
		-L$(shell $(PG_CONFIG) --pkglibdir) -L$(shell $(PG_CONFIG) --libdir) -lpgcommon -lpgport -ljansson -lm && \
	$(BUILD)/unit $(SEED) $(ONLY)

.PHONY: run
