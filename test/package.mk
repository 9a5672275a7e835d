# Packages and their tests. All are made from the last commit, and land in dist/.
#
#   make dist                      the PGXN archive
#   make deb                       the Debian package for the PostgreSQL of PG_CONFIG; installs nothing
#   make image                     OCI archives of the extension, for CloudNativePG, and of the command
#   make test-image                relays an event with each image, as docs/kubernetes.md has it; takes root
#   make test-packages             installs from each and from a git URL, and relays an event
#   make test-upgrade              upgrades from each release to the work tree; ARGS=--help has options

.PHONY: dist deb image test-image test-packages test-upgrade

dist:
	@$(TEST_DIR)/packages/build.sh zip '$(TOP_DIR)/dist'

deb:
	@$(TEST_ENV) $(TEST_DIR)/setup.sh --check deb
	@$(TEST_ENV) $(TEST_DIR)/packages/build.sh deb '$(TOP_DIR)/dist'

image: setup-image
	@$(TEST_ENV) $(TEST_DIR)/packages/build.sh image '$(TOP_DIR)/dist'

test-image: setup-image
	@$(TEST_PYTHON) -m packages.images

test-packages:
	@$(TEST_ENV) $(TEST_DIR)/setup.sh deb packages
	@$(TEST_PYTHON) -m packages.install

test-upgrade: setup-demo
	@$(TEST_PYTHON) -m packages.upgrade $(ARGS)
