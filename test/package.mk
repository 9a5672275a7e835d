# Packages and their tests. Both packages are made from the last commit, and land in dist/.
#
#   make dist                      the PGXN archive
#   make deb                       the Debian package for the PostgreSQL of PG_CONFIG
#   make test-packages             installs from each and from a git URL, and relays an event
#   make test-upgrade FROM=commit  updates from that commit to the work tree

FROM ?= HEAD

.PHONY: dist deb test-packages test-upgrade

dist:
	@$(TEST_DIR)/packages/build.sh zip '$(TOP_DIR)/dist'

deb: setup-deb
	@$(TEST_ENV) $(TEST_DIR)/packages/build.sh deb '$(TOP_DIR)/dist'

test-packages: setup-deb
	@$(TEST_PYTHON) -m packages.install

test-upgrade: setup-demo
	@$(TEST_PYTHON) -m packages.upgrade '$(FROM)'
