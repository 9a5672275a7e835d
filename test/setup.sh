#!/bin/bash
# Installs what the demo, the tests or the linters need on Debian or Ubuntu: missing apt packages,
# and a Python environment in the cache. It creates no PostgreSQL cluster and starts no service.
# With --check it installs nothing, and fails with the command that installs the missing packages.
#
# usage: test/setup.sh [--check] [demo|test|compare|lint|fuzz|cassert|deb|packages|image]...
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
cache=${PGLSN_KAFKA_CACHE:-$HOME/.cache/pglsn_kafka}
pg_config=${PG_CONFIG:-pg_config}
temporary_files=()

die() {
	echo "setup: $*" >&2
	exit 1
}

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Runs a command, and shows its output only if it fails.
quietly() {
	local output
	output=$("$@" 2>&1) || die "this failed: $*"$'\n'"$output"
}

installed() {
	[ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]
}

# The version that pg_config names, else the newest server here, else the distribution's.
postgres_major() {
	local major
	major=$("$pg_config" --bindir 2>/dev/null | sed -n 's|^/usr/lib/postgresql/\(.*\)/bin$|\1|p') || true
	if [ -z "$major" ] ||
		{ $runs_servers && [ "$pg_config" = pg_config ] && ! installed "postgresql-$major"; }; then
		major=$(printf '%s\n' /usr/lib/postgresql/*/bin/postgres | cut -d/ -f5 |
			grep -x '[0-9]*' | sort -n | tail -1) || true
	fi
	if [ -z "$major" ]; then
		major=$(apt-cache depends postgresql 2>/dev/null |
			sed -n 's/.*Depends: postgresql-\([0-9]\+\)$/\1/p' | head -1) || true
	fi
	echo "$major"
}

# True if pg_config belongs to a server that apt did not install.
foreign_postgres() {
	local bindir
	bindir=$("$pg_config" --bindir 2>/dev/null) &&
		[[ $bindir != /usr/lib/postgresql/* && -x $bindir/postgres ]]
}

has_java_17() {
	local major
	major=$(java -version 2>&1 | sed -n 's/.* version "\([0-9]*\).*/\1/p') && [ "${major:-0}" -ge 17 ]
}

# What it takes to run servers and the harness, which making a package does not.
harness_packages() {
	[ -z "$1" ] || echo "postgresql-$1 postgresql-$1-wal2json"
	if ! has_java_17; then
		apt-cache pkgnames openjdk- | grep -xE 'openjdk-(17|21|25)-jre-headless' | sort | head -1
	fi
	command -v mvn >/dev/null || echo maven
	python3 -c 'import ensurepip' 2>/dev/null || echo python3-venv
}

wanted_packages() {
	local major='' purpose
	echo gcc libc6-dev make pkg-config librdkafka-dev libssl-dev libmicrohttpd-dev
	echo libcurl4-openssl-dev libjansson-dev libkrb5-dev
	if ! foreign_postgres; then
		major=$(postgres_major)
		# Before the first `apt-get update` the version is unknown, and these count as missing.
		major=${major:-VERSION}
		echo "postgresql-server-dev-$major libpq-dev"
	fi
	if $runs_servers; then harness_packages "$major"; fi
	for purpose in "$@"; do
		case $purpose in
			test)
				echo openssl prometheus krb5-kdc krb5-admin-server libsasl2-modules-gssapi-mit
				echo etcd-server locales pgbouncer
				[ -z "$major" ] || echo "postgresql-$major-"{repack,partman,postgis-3,postgis-3-scripts}
				;;
			compare)
				echo curl
				[ -z "$major" ] || echo "postgresql-$major-"{postgis-3,postgis-3-scripts}
				command -v javac >/dev/null || echo default-jdk-headless
				;;
			lint) echo clang-format cppcheck shellcheck ;;
			fuzz) echo clang libclang-rt-dev ;;
			cassert) echo bison flex perl liblz4-dev libssl-dev zlib1g-dev ;;
			deb) echo build-essential debhelper postgresql-common git ;;
			packages) echo unzip zip ;;
			image) echo git mmdebstrap umoci ;;
		esac
	done
}

missing_packages() {
	local package
	for package in $(wanted_packages "$@"); do
		# Debian's pkg-config is only a transitional package for pkgconf.
		if [ "$package" = pkg-config ] && command -v pkg-config >/dev/null; then continue; fi
		installed "$package" || printf '%s ' "$package"
	done
}

# Writes a system file that lasts until this script ends, unless it exists already.
write_temporarily() {
	[ ! -e "$1" ] || return 0
	temporary_files+=("$1")
	as_root mkdir -p "$(dirname "$1")"
	printf '%b\n' "$2" | as_root tee "$1" >/dev/null
	as_root chmod 755 "$1"
}

remove_temporary_files() {
	[ ${#temporary_files[@]} = 0 ] || as_root rm -f "${temporary_files[@]}"
}

check_packages() {
	local missing
	read -ra missing <<<"$(missing_packages "$@")"
	[ ${#missing[@]} = 0 ] || die "some packages are missing. Install them with:
    sudo apt-get install --no-install-recommends ${missing[*]}"
}

install_packages() {
	local missing package
	[ -n "$(missing_packages "$@")" ] || return 0
	[ "$(id -u)" = 0 ] || command -v sudo >/dev/null ||
		die "run this as root, or install: $(missing_packages "$@")"

	echo "Some packages are missing. Updating the package lists."
	quietly as_root apt-get update -q
	read -ra missing <<<"$(missing_packages "$@")"
	echo "Installing with apt: ${missing[*]}"
	trap remove_temporary_files EXIT
	write_temporarily /etc/postgresql-common/createcluster.d/pglsn_kafka.conf \
		'create_main_cluster = false'
	write_temporarily /usr/sbin/policy-rc.d '#!/bin/sh\nexit 101'
	quietly as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
		apt-get install -y -q --no-install-recommends --no-upgrade "${missing[@]}"
	# The tests start servers of their own; the packaged ones should not start at boot.
	for package in prometheus krb5-kdc krb5-admin-server etcd-server pgbouncer; do
		if [[ " ${missing[*]} " = *" $package "* && -d /run/systemd/system ]]; then
			quietly as_root systemctl disable "${package/etcd-server/etcd}"
		fi
	done
}

install_python_packages() {
	local venv=$cache/venv
	mkdir -p "$cache"
	exec 9>"$venv.lock"
	flock 9
	if cmp -s "$here/requirements.txt" "$venv/requirements.txt" && [ -x "$venv/bin/python" ]; then
		return
	fi
	echo "Installing Python packages in $venv"
	[ -x "$venv/bin/python" ] || quietly python3 -m venv --clear "$venv"
	quietly "$venv/bin/python" -m pip install --disable-pip-version-check -r "$here/requirements.txt"
	cp "$here/requirements.txt" "$venv/requirements.txt"
}

check=false
if [ "${1:-}" = --check ]; then
	check=true
	shift
fi
[ $# -gt 0 ] || set -- test
purposes='demo|test|compare|lint|fuzz|cassert|deb|packages|image'
for purpose in "$@"; do
	[[ $purpose =~ ^($purposes)$ ]] || die "usage: $0 [--check] [$purposes]..."
done
runs_servers=true
[ "$*" != deb ] || runs_servers=false
command -v apt-get >/dev/null ||
	die "only Debian and Ubuntu are supported; see wanted_packages in $0 for what is needed"
if $check; then
	check_packages "$@"
else
	install_packages "$@"
	if $runs_servers; then install_python_packages; fi
fi
