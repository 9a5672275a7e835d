#!/bin/bash
# Makes a package of the last commit, outside the checkout, and prints its path.
#
# usage: test/packages/build.sh zip|deb DIRECTORY
set -euo pipefail

top=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

die() {
	echo "$*" >&2
	exit 1
}

# An unpacked archive has no commits, so there the files are taken as they are.
export_source() {
	mkdir "$1"
	if [ -e "$top/.git" ]; then
		git -C "$top" diff --quiet HEAD || echo "Uncommitted changes are left out." >&2
		git -C "$top" archive HEAD | tar -xC "$1"
	else
		tar -cC "$top" --exclude=./dist --exclude='*.o' --exclude='*.so' . | tar -xC "$1"
	fi
}

build_zip() {
	local name
	name=pglsn_kafka-$(sed -n "s/^default_version = '\(.*\)'$/\1/p" source/pglsn_kafka.control)
	mv source "$name"
	zip -qrX "$name.zip" "$name"
}

build_deb() {
	local bindir
	bindir=$("${PG_CONFIG:-pg_config}" --bindir)
	[[ $bindir =~ ^/usr/lib/postgresql/([0-9]+)/bin$ ]] ||
		die "The PostgreSQL in $bindir is not from a Debian package; set PG_CONFIG to one that is."
	sed "s/PGVERSION/${BASH_REMATCH[1]}/g" source/debian/control.in >source/debian/control
	(cd source && env -u MAKEFLAGS -u MAKELEVEL -u MFLAGS -u PG_CONFIG \
		dpkg-buildpackage --build=binary --no-sign) >log 2>&1 || die "$(cat log)"
}

[[ $# = 2 && $1 =~ ^(zip|deb)$ ]] || die "usage: $0 zip|deb DIRECTORY"
mkdir -p "$2"
output=$(realpath "$2")
export_source "$work/source"
cd "$work"
if [ "$1" = zip ]; then build_zip; else build_deb; fi
for package in *."$1"; do
	mv "$package" "$output/"
	echo "$output/$package"
done
