#!/bin/bash
# Builds this source tree for the PostgreSQL of PG_CONFIG, and makes the files of an image.
# Every library in them is from this machine's distribution.
#
# usage: packaging/root.sh extension|command DIRECTORY
set -euo pipefail
shopt -s inherit_errexit nullglob
umask 022

top=$(cd "$(dirname "$0")/.." && pwd)
pg_config=${PG_CONFIG:-pg_config}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

die() {
	echo "$*" >&2
	exit 1
}

# The flags replace those of pg_config. A PostgreSQL from elsewhere would bring its own librdkafka
# and a path to it, so it gives only the headers that the distribution does not have.
build() {
	local headers flags
	headers=$("$pg_config" --includedir)
	flags=(-O2 -fwrapv -fno-strict-aliasing -fexcess-precision=standard -fstack-protector-strong
		"-ffile-prefix-map=$work/source=." "-ffile-prefix-map=$headers=include")
	mkdir "$work/source"
	tar -cC "$top" --exclude='*.o' Makefile pglsn_kafka.control sql src | tar -xC "$work/source"
	env -u MAKEFLAGS -u MAKELEVEL -u MFLAGS -u PKG_CONFIG_PATH \
		make -sC "$work/source" -j"$(nproc)" PG_CONFIG="$pg_config" CC=gcc CFLAGS="${flags[*]}" \
		CPPFLAGS="-D_GNU_SOURCE -D_FORTIFY_SOURCE=2 -idirafter $headers" \
		LDFLAGS='-s -Wl,--as-needed,-z,relro,-z,now' libpq_srcdir=. libpq=-lpq rpath= "$@" >&2
}

# The paths of the libraries that these files load, directly or not.
libraries_of() {
	local found
	found=$(env -u LD_LIBRARY_PATH ldd "$@")
	[[ $found != *'not found'* ]] || die "a library is missing: $found"
	awk '$2 == "=>" { print $3 }' <<<"$found" | sort -u
}

# dpkg may know a library below /lib or below /usr/lib.
package_of() {
	local path
	path=$(realpath "$1")
	{ dpkg-query -S "$path" 2>/dev/null || dpkg-query -S "${path#/usr}"; } | cut -d: -f1
}

make_extension() {
	local servers=(/usr/lib/postgresql/*/bin/{postgres,psql}) library package
	[ ${#servers[@]} -gt 0 ] || die "Install the package postgresql, to show what a server has."
	build pglsn_kafka.so pglsn_kafka_sender
	cd "$work/source"
	install -Dt "$root/lib" pglsn_kafka.so pglsn_kafka_sender
	install -Dt "$root/share/extension" -m 644 pglsn_kafka.control sql/pglsn_kafka--*.sql
	install -Dt "$root/licenses/pglsn_kafka" -m 644 "$top/LICENSE"

	# The whole server searches /system first, so nothing there may stand in for a library of its own.
	libraries_of "${servers[@]}" >"$work/present"
	libraries_of "$root"/lib/* >"$work/needed"
	for library in $(comm -13 "$work/present" "$work/needed"); do
		package=$(package_of "$library")
		install -Dt "$root/system" -m 644 "$library"
		install -Dt "$root/licenses/$package" -m 644 "/usr/share/doc/$package/copyright"
		dpkg-query -Wf '${source:Package} ${source:Version}\n' "$package:$(dpkg --print-architecture)" \
			>"$root/licenses/$package/source"
	done
	# Debian's copyright files refer to these.
	cp -rL /usr/share/common-licenses "$root/licenses/"
}

# Unpacks packages with all that they depend on, and leaves them in $work/debs. The server's two come
# alone, since they depend on LLVM, Perl and locales. No package's scripts are run.
unpack_packages() {
	local list parts sources=() file mode=root
	[ "$(id -u)" = 0 ] || mode=chrootless
	eval "$(apt-config shell list Dir::Etc::sourcelist/f parts Dir::Etc::sourceparts/d)"
	for file in "$list" "$parts"*.list "$parts"*.sources; do
		[ ! -s "$file" ] || sources+=("$file")
	done
	apt-config dump Acquire::http Acquire::https Acquire::Retries >"$work/apt.conf"
	mkdir "$work/debs"
	# shellcheck disable=SC2016 # the hook's shell expands these
	DEBS=$work/debs SERVER="postgresql-$major postgresql-client-$major" \
		mmdebstrap --mode=$mode --variant=extract --include="$*" --aptopt="$work/apt.conf" \
		--extract-hook='cd "$DEBS" && APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get download $SERVER' \
		--extract-hook='cp "$1"/var/cache/apt/archives/*.deb "$DEBS"' \
		'' "$root" "${sources[@]}" </dev/null >"$work/log" 2>&1 || die "$(cat "$work/log")"
	for file in "$work"/debs/postgresql-*.deb; do dpkg-deb --extract "$file" "$root"; done
}

# Leaves out the package tools, and lists the rest where vulnerability scanners look.
record_packages() {
	local file
	rm -rf "${root:?}"/{etc/apt,etc/dpkg,etc/fstab,var,dev}
	mkdir -p "$root"/{var/lib/dpkg,dev,proc,sys}
	for file in "$work"/debs/*.deb; do
		case ${file##*/} in
			debconf_* | dpkg_* | perl-base_* | tar_*)
				dpkg-deb --fsys-tarfile "$file" | tar -t | grep -v '/$' | (cd "$root" && xargs -d '\n' rm -f)
				;;
			*) printf '%s\nStatus: install ok installed\n\n' "$(dpkg-deb --field "$file")" ;;
		esac
	done >"$root/var/lib/dpkg/status"
}

trim() {
	find "$root$bindir" -type f ! -name postgres ! -name initdb ! -name psql -delete
	find "$root$bindir" -type l -delete
	find "$root/usr/share/doc" ! -type d ! -name copyright ! -xtype d -delete
	rm -rf "$root"/usr/share/{info,lintian,locale,man,zoneinfo/right} "$root"/usr/lib/*/gconv \
		"$root/usr/share/postgresql/$major/man" "$root/usr/lib/postgresql/$major"/lib/{bitcode,llvmjit*,pgxs}
}

# What the packages' scripts would do, and the user: initdb wants its name.
configure() {
	cd "$root"
	[ -e bin ] || ln -s usr/bin bin
	[ -e lib ] || ln -s usr/lib lib
	[ -e lib64 ] || [ ! -e usr/lib64 ] || ln -s usr/lib64 lib64
	mkdir -p etc/ssl/certs var/lib/pglsn-kafka
	awk 1 usr/share/ca-certificates/mozilla/*.crt >etc/ssl/certs/ca-certificates.crt
	ln -sf /etc/ssl/certs/ca-certificates.crt usr/lib/ssl/cert.pem
	install -dm 1777 tmp var/tmp
	cp usr/share/libc-bin/nsswitch.conf etc/
	printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/nonexistent:/bin/sh \
		pglsn-kafka:x:65532:65532::/var/lib/pglsn-kafka:/bin/sh >etc/passwd
	printf '%s\n' root:x:0: nogroup:x:65534: pglsn-kafka:x:65532: >etc/group
	rm -f etc/hostname etc/resolv.conf # this machine's
	ln -s "$bindir/pglsn-kafka" usr/bin/
	install -Dm 644 "$top/debian/copyright" usr/share/doc/pglsn-kafka/copyright
}

make_command() {
	local bindir major library packages
	bindir=$("$pg_config" --bindir)
	[[ $bindir =~ ^/usr/lib/postgresql/([0-9]+)/bin$ ]] ||
		die "The PostgreSQL in $bindir is not from a Debian package; set PG_CONFIG to one that is."
	major=${BASH_REMATCH[1]}
	build install DESTDIR="$work/ours"
	libraries_of "$bindir"/{postgres,initdb,psql} "$work/source"/{pglsn-kafka,pglsn_kafka{.so,_sender}} \
		>"$work/needed"
	packages=$(while read -r library; do package_of "$library"; done <"$work/needed" | sort -u)
	# initdb runs its steps through a shell.
	unpack_packages "$packages" base-files dash libc-bin ncurses-base tzdata ca-certificates \
		libsasl2-modules libsasl2-modules-gssapi-mit
	record_packages
	trim
	cp -r "$work/ours/usr" "$root/"
	configure
}

[[ $# = 2 && $1 =~ ^(extension|command)$ ]] || die "usage: $0 extension|command DIRECTORY"
mkdir "$2"
root=$(realpath "$2")
if [ "$1" = extension ]; then make_extension; else make_command; fi
