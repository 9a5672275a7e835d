"""Build both OCI images, and relay an event with each, set up as docs/kubernetes.md has it.

Running the command's image as its own user takes root.
"""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]

from harness import Installation, Kafka, Postgres, Relay
from harness.command import listener_variables
from harness.conda import conda_pg_config
from harness.paths import CHECKOUT, scratch_dir
from harness.process import CommandError, run
from harness.relay import OUTBOX_DDL
from harness.remote import PASSWORD, authority, make_remote, plain_stage
from manual import block_of

from .container import Container, Image
from .install import build
from .source import default_version

_USER = 65532
_PAGE = "docs/kubernetes.md"
_PUBLIC_AUTHORITY = "/usr/share/ca-certificates/mozilla/ISRG_Root_X1.crt"
_ONLY_IN_THE_IMAGE = ("librdkafka.so", "libcurl.so", "libjansson.so", "libmicrohttpd.so")
_OF_THE_SERVER = re.compile(r"ld-|lib(c|m|pq|ssl|crypto|z|zstd|lz4|krb5|gssapi_krb5|sasl2)\.so")


def manifest(kind: str) -> Any:
    documents = yaml.safe_load_all(block_of(_PAGE, f"kind: {kind}\n"))
    (found,) = (each for each in documents if each["kind"] == kind)
    return found["spec"]


def check_labels(image: Image, reference: str) -> None:
    """The page's reference names this image, though perhaps as another machine builds it."""
    version = default_version(CHECKOUT)
    name = image.annotations["org.opencontainers.image.title"]
    assert image.reference.startswith(f"{name}:{version}-"), image.reference
    assert f"/{name}:{version}-" in reference, f"{_PAGE} has {reference}"
    assert image.annotations["org.opencontainers.image.version"] == version
    assert image.user == (_USER, _USER), image.user


def check_delivery(kafka: Kafka, topic: str, sent: list[bytes]) -> None:
    values = [record.value for record in kafka.read_all(topic)]
    assert values == sent, values


# The extension


def check_layout(root: Path) -> None:
    assert sorted(os.listdir(root)) == ["lib", "licenses", "share", "system"]
    assert (root / "licenses/pglsn_kafka/LICENSE").is_file()
    assert list(root.glob("licenses/librdkafka*/copyright"))
    for path in (root / "lib").iterdir():
        dynamic = run(["readelf", "--dynamic", path]).stdout
        assert "RPATH" not in dynamic and "RUNPATH" not in dynamic, dynamic
    shadows = list(filter(_OF_THE_SERVER.match, os.listdir(root / "system")))
    assert not shadows, f"the server would load {shadows} in the place of its own"


def check_origins(root: Path, *pids: int) -> None:
    """The processes have the extension and all of /system from the image, and from nowhere else."""
    maps = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in pids)
    loaded = {Path(path) for path in re.findall(r" (/\S+)$", maps, re.M)}
    shipped = {*root.glob("lib/*"), *root.glob("system/*")}
    assert shipped <= loaded, f"not loaded: {shipped - loaded}"
    for name in ("pglsn_kafka", *_ONLY_IN_THE_IMAGE):
        found = {path for path in loaded if path.name.startswith(name)}
        assert found and found <= shipped, f"{name} came from {found}"


def test_extension(image: Image, installation: Installation, kafka: Kafka) -> None:
    postgresql, database = manifest("Cluster")["postgresql"], manifest("Database")
    (volume,), (wanted,) = postgresql["extensions"], database["extensions"]
    root = image.root
    check_labels(image, volume["image"]["reference"])
    check_layout(root)
    assert bytes(installation.bindir.parent) not in (root / "lib/pglsn_kafka.so").read_bytes()

    stage = installation.stage(extension=False, wal2json=False)
    assert not list(stage.root.rglob("pglsn_kafka*.so"))
    # conda's server looks beside itself before LD_LIBRARY_PATH, and has what a minimal one has not.
    for library in os.listdir(root / "system"):
        (stage.pkglibdir / library).unlink(missing_ok=True)
    settings = {
        "extension_control_path": f"$system:{root}/share",
        "dynamic_library_path": f"$libdir:{root}/lib",
        **postgresql["parameters"],
        "pglsn_kafka.brokers": kafka.bootstrap,
    }
    server = Postgres(stage, settings)
    search = ":".join(str(root / each) for each in volume["ld_library_path"])
    server.launcher = ["env", f"LD_LIBRARY_PATH={search}"]
    with server:
        preloaded = ",".join(postgresql["shared_preload_libraries"])
        server.configure({"shared_preload_libraries": preloaded})
        server.restart()
        relay = Relay(server, database["name"], topic="extension")
        relay.sql(f"CREATE EXTENSION {wanted['name']} VERSION '{wanted['version']}'")
        assert wanted["version"] == default_version(CHECKOUT)
        relay.sql(OUTBOX_DDL)
        relay.wait_state("streaming")
        sent = relay.emit(1)
        relay.flush()
        check_delivery(kafka, relay.topic, sent)
        check_origins(root, server.pid, relay.sender_pid())
        failed = relay.sql("SELECT * FROM pglsn_kafka.check() WHERE status = 'error'")
        assert not failed, failed
        server.stop()
        assert not server.log_problems(), server.log()


# The command


def check_contents(image: Image) -> None:
    root = image.root
    assert image.annotations["org.opencontainers.image.exposedPorts"] == "9938/tcp"
    assert (root / "var/lib/pglsn-kafka").stat().st_uid == _USER
    assert list(root.glob("usr/lib/*/sasl2/libgssapiv2.so"))
    unwanted = ("libLLVM*", "perl", "apt.conf*", "sources.list*", "*.mo", "changelog*")
    found = [path for pattern in unwanted for path in root.rglob(pattern)]
    assert not found, found


def open_to_group(directory: Path, group: int) -> None:
    """What Kubernetes does to a volume at each mount, for fsGroup."""
    for path in (directory, *directory.rglob("*")):
        os.chown(path, -1, group)
        path.chmod(path.stat().st_mode | (0o2770 if path.is_dir() else 0o660))


@contextmanager
def running(container: Container) -> Iterator[Container]:
    try:
        container.start()
        status = Path(f"/proc/{container.first_pid}/status").read_text()
        for line in (r"NSpid:.*\t1", rf"Uid:(\t{_USER})+", r"CapEff:\t0+"):
            assert re.search(f"^{line}$", status, re.M), status
        assert os.statvfs(f"/proc/{container.first_pid}/root").f_flag & os.ST_RDONLY
        yield container
        assert container.stop() == 0, container.log()
        assert len(container.log().splitlines()) == 1, container.log()
    finally:
        container.destroy()


def test_command(image: Image, kafka: Kafka) -> None:
    pod = manifest("Deployment")["template"]["spec"]
    (spec,) = pod["containers"]
    check_labels(image, spec["image"])
    check_contents(image)

    directories = {volume["name"]: scratch_dir("volume") for volume in pod["volumes"]}
    (item,) = (item for each in pod["volumes"] for item in each.get("secret", {}).get("items", []))
    shutil.copyfile(authority().certificate, directories["authority"] / item["path"])
    volumes = {mount["mountPath"]: directories[mount["name"]] for mount in spec["volumeMounts"]}
    variables = {each["name"]: each.get("value", PASSWORD) for each in spec["env"]}

    source = make_remote(plain_stage())
    try:
        variables["PGLSN_DB_HOST"], variables["PGLSN_DB_PORT"] = source.host, source.port
        variables["PGLSN_KAFKA_HOSTS"] = kafka.bootstrap
        writer, sent = Relay(source, topic="command"), []
        for _ in ("a new volume", "the same again"):
            open_to_group(directories["state"], pod["securityContext"]["fsGroup"])
            with running(Container(image, variables, volumes)) as container:
                sent += writer.emit(1)
                container.flush()
                assert container.http(spec["readinessProbe"]["httpGet"]["path"])[0] == 200
                query = "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_replication USING (pid)"
                assert source.sql(query) == [(True,)]
            sent += writer.emit(1)

        # With nowhere to write but /dev/shm, and only pg_listener's variables.
        bare = listener_variables(source, kafka.bootstrap, variables["PGLSN_SLOT"])
        with running(Container(image, bare, {})) as container:
            container.flush()
            # OpenSSL, and so librdkafka, finds the public authorities with no setting.
            container.execute("openssl", "verify", _PUBLIC_AUTHORITY)
        check_delivery(kafka, writer.topic, sent)
    finally:
        source.destroy()


def main() -> None:
    if os.geteuid() != 0:
        sys.exit("This test must be run as root.")
    installation = Installation(sanitize=False)
    for_18 = installation
    if installation.major != 18:
        for_18 = Installation(conda_pg_config(18), sanitize=False)
    images = {
        image.reference.split(":")[0]: image for image in map(Image, build(installation, "image"))
    }
    with Kafka() as kafka:
        test_extension(images["pglsn-kafka-extension"], for_18, kafka)
        print("ok: loaded the extension's image and relayed an event", flush=True)
        test_command(images["pglsn-kafka"], kafka)
        print("ok: ran the command's image and relayed events")


if __name__ == "__main__":
    try:
        main()
    except CommandError as error:
        sys.exit(str(error))
