EXTENSION = pglsn_kafka
MODULE_big = pglsn_kafka
PGFILEDESC = "pglsn_kafka - relay a transactional outbox to Apache Kafka"

TOP := $(patsubst %/,%,$(dir $(abspath $(lastword $(MAKEFILE_LIST)))))
in_tree = $(sort $(patsubst $(TOP)/%,%,$(wildcard $(addprefix $(TOP)/,$(1)))))

# Only the sender, a program of its own, links librdkafka and libcurl.
SENDER = pglsn_kafka_sender
objects_of = $(patsubst %.c,%.o,$(call in_tree,$(1)))
SENDER_OBJS = $(call objects_of,src/common/*.c src/sender/*.c src/sender/*/*.c)

# The command runs the extension in a private server, and links only libpq.
COMMAND = pglsn-kafka
COMMAND_OBJS = $(call objects_of,src/command/*.c)
OBJS = $(filter-out src/sender/% src/command/%,$(call objects_of,src/*.c src/*/*.c src/*/*/*.c))
EXTRA_CLEAN = $(SENDER) $(SENDER_OBJS) $(COMMAND) $(COMMAND_OBJS)
DATA = $(call in_tree,sql/pglsn_kafka--*.sql)
REGRESS = $(basename $(notdir $(filter-out $(DATA),$(call in_tree,sql/*.sql))))
REGRESS_OPTS = --encoding=UTF8

SENDER_LIBRARIES = rdkafka libcrypto libcurl jansson krb5
LIBRARIES = $(SENDER_LIBRARIES) libmicrohttpd
PG_CPPFLAGS = -I$(TOP)/src -I$(libpq_srcdir) \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(LIBRARIES) 2>/dev/null))
SHLIB_LINK = $(libpq) -ldl -pthread \
	$(shell pkg-config --libs libmicrohttpd 2>/dev/null || echo -lmicrohttpd)
SENDER_LINK = -pthread $(shell pkg-config --libs $(SENDER_LIBRARIES) 2>/dev/null || \
	echo -lrdkafka -lcrypto -lcurl -ljansson -lkrb5)

# Calls between this library's own files must not resolve to a namesake in another extension.
SHLIB_LINK += -Wl,-Bsymbolic
PG_CFLAGS = -fno-semantic-interposition -Wno-unused-parameter

# Nothing here gains from JIT inlining, so do not ask for clang.
override with_llvm = no

PG_CONFIG ?= pg_config
PGXS := $(wildcard $(shell $(PG_CONFIG) --pgxs 2>/dev/null))
SERVER_HEADERS := $(wildcard $(shell $(PG_CONFIG) --includedir-server 2>/dev/null)/postgres.h)

ifneq ($(and $(PGXS),$(SERVER_HEADERS)),)
include $(PGXS)
all: $(SENDER) $(COMMAND)
$(SENDER): $(SENDER_OBJS)
	$(CC) $(CFLAGS) -o $@ $^ $(LDFLAGS) $(LDFLAGS_EX) $(SENDER_LINK)

$(COMMAND_OBJS): override CPPFLAGS += -DPG_BINDIR='"$(bindir)"' -DPG_MAJOR=$(MAJORVERSION)
$(COMMAND): $(COMMAND_OBJS)
	$(CC) $(CFLAGS) -o $@ $^ $(LDFLAGS) $(LDFLAGS_EX) $(libpq)

install: install-programs
install-programs: $(SENDER) $(COMMAND)
	$(MKDIR_P) '$(DESTDIR)$(pkglibdir)' '$(DESTDIR)$(bindir)'
	$(INSTALL_PROGRAM) $(SENDER) '$(DESTDIR)$(pkglibdir)/$(SENDER)'
	$(INSTALL_PROGRAM) $(COMMAND) '$(DESTDIR)$(bindir)/$(COMMAND)'

uninstall: uninstall-programs
uninstall-programs:
	rm -f '$(DESTDIR)$(pkglibdir)/$(SENDER)' '$(DESTDIR)$(bindir)/$(COMMAND)'

.PHONY: install-programs uninstall-programs

ALL_OBJS = $(OBJS) $(SENDER_OBJS) $(COMMAND_OBJS)
OBJECT_DIRS = $(addprefix $(CURDIR)/,$(sort $(dir $(ALL_OBJS))))
$(ALL_OBJS): $(wildcard $(TOP)/src/*/*.h $(TOP)/src/*/*/*.h) | $(OBJECT_DIRS)
$(OBJECT_DIRS):
	mkdir -p $@
else
all install installcheck:
	@echo "PostgreSQL's development files were not found through '$(PG_CONFIG)'." >&2
	@echo "Install postgresql-server-dev-<version>, set PG_CONFIG, or run 'make demo'." >&2
	@exit 1
endif

-include $(TOP)/test/test.mk
