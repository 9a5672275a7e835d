#!/bin/bash
# Makes both images of this source tree as OCI archives in the current directory, with no base image.
# The command runs the PostgreSQL of PG_CONFIG, and the extension is for that of PG_CONFIG_18.
# Containerfile gives the images the same settings.
#
# usage: PG_CONFIG_18=path [REVISION=commit] packaging/images.sh
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
version=$(sed -n "s/^default_version = '\(.*\)'$/\1/p" "$here/../pglsn_kafka.control")
distribution=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
user=65532
state=./var/lib/pglsn-kafka
work=$(mktemp -d)
trap 'wait; rm -rf "$work"' EXIT

major_of() {
	"$1" --version | sed 's/^PostgreSQL \([0-9]*\).*/\1/'
}

# Everything is root's but the folder for state, whoever builds it.
make_layer() {
	local options=(--directory="$1" --file="$2" --sort=name --numeric-owner)
	tar --create "${options[@]}" --owner=0 --group=0 --exclude="$state" .
	[ ! -d "$1/$state" ] || tar --append "${options[@]}" --owner=$user --group=$user "$state"
}

# usage: make_image KIND PG_CONFIG NAME DESCRIPTION [OPTION OF umoci config]...
make_image() {
	local root=$work/$1 name=$3 tag image label=--config.label=org.opencontainers.image
	tag=$version-$(major_of "$2")-$distribution
	image=$root.oci:$name:$tag
	PG_CONFIG=$2 "$here/root.sh" "$1" "$root"
	make_layer "$root" "$root.tar"
	umoci init --layout "$root.oci"
	umoci new --image "$image"
	umoci raw add-layer --image "$image" --history.created_by="packaging/root.sh $1" "$root.tar"
	umoci config --image "$image" --no-history --config.user=$user:$user \
		"$label.title=$name" "$label.description=$4" "$label.version=$version" \
		"$label.licenses=PostgreSQL" ${REVISION:+"$label.revision=$REVISION"} "${@:5}"
	umoci gc --layout "$root.oci"
	tar -cf "$name-$tag.oci.tar" -C "$root.oci" --owner=0 --group=0 --mode=a+rX oci-layout index.json blobs
}

make_image extension "${PG_CONFIG_18:?}" pglsn-kafka-extension \
	'The pglsn_kafka extension for CloudNativePG. The licences of its libraries are in /licenses.' &
extension=$!
# There is no pager for psql.
make_image command "${PG_CONFIG:-pg_config}" pglsn-kafka \
	'Relays a PostgreSQL outbox to Apache Kafka. The licences of its packages are in /usr/share/doc.' \
	--config.entrypoint=pglsn-kafka --config.exposedports=9938/tcp --config.workingdir=/ \
	--config.env=PATH=/usr/bin:/bin --config.env=PSQL_PAGER=
wait "$extension"
