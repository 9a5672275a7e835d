#!/bin/bash
# Makes a package of the last commit, outside the checkout, and prints its path.
#
# usage: test/packages/build.sh zip|deb|image DIRECTORY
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
		dpkg-buildpackage --build=binary --no-sign --jobs-force=auto) >log 2>&1 || die "$(cat log)"
}

# The extension's image is for PostgreSQL 18, which the distribution may not have.
build_images() {
	local for_18=${PG_CONFIG:-pg_config} revision=''
	[[ $("$for_18" --version) = 'PostgreSQL 18'* ]] || for_18=$(make -sC "$top" --no-print-directory pg-config-18)
	[ ! -e "$top/.git" ] || revision=$(git -C "$top" rev-parse HEAD)
	PG_CONFIG_18=$for_18 REVISION=$revision source/packaging/images.sh
}

[[ $# = 2 && $1 =~ ^(zip|deb|image)$ ]] || die "usage: $0 zip|deb|image DIRECTORY"
mkdir -p "$2"
output=$(realpath "$2")
export_source "$work/source"
cd "$work"
suffix=$1
case $1 in
	zip) build_zip ;;
	deb) build_deb ;;
	image)
		build_images
		suffix=oci.tar
		;;
esac
for package in *."$suffix"; do
	mv "$package" "$output/"
	echo "$output/$package"
done
