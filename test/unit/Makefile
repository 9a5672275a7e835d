# Tests of the parts that need no running server: every test_*.c, linked with the files of src/ that
# sources.txt lists. A function that no test reaches may call what is not linked.
#
#   SEED=n       repeats or varies the random tests
#   ONLY=text    runs the tests that have it in their name
PG_CONFIG ?= pg_config
SEED ?= 1
PGLSN_KAFKA_CACHE ?= $(HOME)/.cache/pglsn_kafka
TOP := $(abspath ../..)
SOURCES := $(addprefix src/,$(shell cat sources.txt)) test/fuzz/support.c test/fuzz/errors.c \
	$(addprefix test/unit/,$(wildcard *.c))
SANITIZERS = -fsanitize=address,undefined -fno-sanitize-recover=all
FLAGS := -O1 -g -fwrapv -D_GNU_SOURCE -Wall -Wextra -Wno-unused-parameter -Werror $(SANITIZERS) \
	-DUSE_ASSERT_CHECKING -ffunction-sections -Isrc \
	-isystem $(shell $(PG_CONFIG) --includedir-server) -isystem $(shell $(PG_CONFIG) --includedir)

# Each checkout and each server has its own objects.
BUILD := $(PGLSN_KAFKA_CACHE)/unit/$(firstword $(shell echo '$(TOP) $(FLAGS)' | cksum))
OBJECTS = $(addprefix $(BUILD)/,$(SOURCES:.c=.o))

run: $(OBJECTS)
	@$(CC) $(SANITIZERS) -Wl,--gc-sections -o $(BUILD)/unit $^ \
		-L$(shell $(PG_CONFIG) --pkglibdir) -L$(shell $(PG_CONFIG) --libdir) \
		-lpgcommon -lpgport -ljansson -lm
	@$(BUILD)/unit $(SEED) $(ONLY)

$(BUILD)/%.o: $(TOP)/%.c $(shell find $(TOP)/src $(TOP)/test -name '*.h')
	@mkdir -p $(@D)
	@cd $(TOP) && $(CC) $(FLAGS) -c -o $@ $*.c

.PHONY: run
