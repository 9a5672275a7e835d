"""Relay a few events from a throwaway PostgreSQL to a throwaway Kafka, or leave both running."""

import argparse
import fcntl
import io
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path

from harness import (
    Installation,
    Kafka,
    KafkaClient,
    Postgres,
    Relay,
    free_port,
    relay_settings,
    wait_until,
)
from harness.command import Command, listener_variables
from harness.paths import CHECKOUT, cache_dir, fingerprint
from harness.process import CommandError

TOPIC = "demo_topic"
INSERT = f"""INSERT INTO queue.events (topic, payload) VALUES ('{TOPIC}', '{{"id": "file"}}');"""
STATS = "SELECT state, events_delivered, lag_bytes FROM pglsn_kafka.stats;"
CAPTURE = """\
CREATE TABLE orders (id int PRIMARY KEY, status varchar(20));
INSERT INTO orders VALUES (1, 'placed');
SELECT pglsn_kafka.capture('orders', snapshot => false);
UPDATE orders SET status = 'paid' WHERE id = 1;
DELETE FROM orders WHERE id = 1;"""
CAPTURE_TOPIC = "shop.public.orders"
COMMAND_TOPIC = "command_topic"
COMMAND_OUTBOX = """\
CREATE TABLE queue.beside (topic text, payload json);
CREATE ROLE relay LOGIN REPLICATION;
CREATE PUBLICATION outbox FOR TABLE queue.beside WITH (publish = 'insert');"""
METRIC = "pg_listener_processed_messages_total"

# The process behind `up` holds a lock on PID_FILE, so a stale number is never signalled.
PID_FILE = cache_dir() / f"up-{fingerprint(CHECKOUT)}.pid"
INSTRUCTIONS = PID_FILE.with_suffix(".txt")
LOG = PID_FILE.with_suffix(".log")


def step(text: str) -> None:
    print(f"==> {text}", flush=True)


@contextmanager
def running_stack() -> Iterator[tuple[Relay, Kafka]]:
    with ExitStack() as stack:
        step("Starting Apache Kafka")
        kafka = Kafka()
        stack.callback(kafka.destroy)
        kafka.start(wait=False)
        installation = Installation()
        step(f"Building pglsn_kafka for {installation.version}")
        with redirect_stdout(io.StringIO()):  # make's warnings; a failure's error has them too
            stage = installation.stage()
        kafka.start()
        step("Starting PostgreSQL and running CREATE EXTENSION pglsn_kafka")
        settings = relay_settings(stage, kafka.bootstrap, http_port=free_port())
        server = stack.enter_context(Postgres(stage, settings))
        yield Relay(server).create(), kafka


def show_capture(relay: Relay, kafka: Kafka) -> None:
    step(f"Any table can be captured, in Debezium's format:\n{CAPTURE}")
    relay.server.psql(CAPTURE)
    relay.flush()
    step(f"A Kafka consumer of {CAPTURE_TOPIC} reads, less each value's source and times")
    for record in kafka.consume(CAPTURE_TOPIC, 3):
        value = json.loads(record.value or b"{}")
        shown = {name: value[name] for name in ("op", "before", "after") if value}
        print((record.key or b"").decode(), json.dumps(shown) if shown else "(tombstone)")


def show_command(relay: Relay, kafka: Kafka) -> None:
    step(f"The command pglsn-kafka needs no extension on the server:\n{COMMAND_OUTBOX}")
    relay.server.psql(COMMAND_OUTBOX)
    variables = listener_variables(relay.server, kafka.bootstrap, "outbox")
    command = Command.of(relay.server.stage, {**variables, "PGLSN_TABLE_NAMES": "queue.beside"})
    command.variables["PGLSN_STATE_DIR"] = command.directory / "state"
    try:
        print(command.start().log().splitlines()[-1])
        insert = INSERT.replace("queue.events", "queue.beside").replace(TOPIC, COMMAND_TOPIC)
        step(insert)
        relay.sql(insert)
        step(f"A Kafka consumer of {COMMAND_TOPIC} reads")
        print((kafka.consume(COMMAND_TOPIC, 1)[0].value or b"").decode())
        command.stop()
    finally:
        command.destroy()


def demo() -> None:
    with running_stack() as (relay, kafka):
        step(INSERT)
        relay.sql(INSERT)
        relay.flush()
        step(f"A Kafka consumer of {TOPIC} reads")
        (record,) = kafka.consume(TOPIC, 1)
        print((record.value or b"").decode())
        print(f"(partition {record.partition}, offset {record.offset}, pglsn-id {record.id})")
        show_capture(relay, kafka)
        step(STATS)
        print(relay.server.psql(STATS).stdout.rstrip())
        step("GET /metrics")
        lines = relay.http("/metrics")[1].splitlines()
        print(next(line for line in lines if line.startswith(METRIC)))
        show_command(relay, kafka)
    step("Stopped and removed both servers. `make up` leaves them running for you to try.")


def instructions(relay: Relay, kafka: Kafka) -> str:
    server = relay.server
    http_port = relay.value("SHOW pglsn_kafka.http_port")
    return f"""
PostgreSQL  {server.stage.installation.bindir}/psql '{server.conninfo()}'
Server log  {server.log_path}
Kafka       {kafka.bootstrap}
Metrics     http://127.0.0.1:{http_port}/metrics

In psql:
    {INSERT}
    {STATS}
Then read the topic with any Kafka client, or with:
    {sys.executable} {Path(__file__).resolve()} read {kafka.bootstrap} {TOPIC}

`make down` stops and removes it all.
"""


def serve() -> None:
    """Hold the stack until `down`."""
    with PID_FILE.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        lock.truncate(0)
        print(os.getpid(), file=lock, flush=True)
        with running_stack() as (relay, kafka):
            partial = INSTRUCTIONS.with_suffix(".partial")
            partial.write_text(instructions(relay, kafka))
            partial.rename(INSTRUCTIONS)
            while True:
                signal.pause()


def is_up() -> bool:
    with PID_FILE.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def up() -> None:
    if not is_up():
        INSTRUCTIONS.unlink(missing_ok=True)
        start_in_background()
    wait_until(INSTRUCTIONS.exists, 600, "another `make up` to finish")
    print(INSTRUCTIONS.read_text(), end="")


def start_in_background() -> None:
    """Start serve(), and show its output until it is ready."""
    with LOG.open("w") as output, LOG.open() as progress:
        child = subprocess.Popen(
            [sys.executable, __file__, "serve"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            while not INSTRUCTIONS.exists():
                time.sleep(0.1)
                status = child.poll()
                print(progress.read(), end="", flush=True)
                if status is not None:
                    sys.exit(1)
        except KeyboardInterrupt:
            child.terminate()
            child.wait()
            raise


def down() -> None:
    if not is_up():
        print("Nothing is running.")
        return
    os.kill(int(PID_FILE.read_text()), signal.SIGTERM)
    wait_until(lambda: not is_up(), 60, "the servers to stop")
    print("Stopped and removed PostgreSQL and Kafka.")


def read(bootstrap: str, topic: str) -> None:
    for record in KafkaClient(bootstrap).read_all(topic):
        print("(tombstone)" if record.value is None else record.value.decode(errors="replace"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for action in (demo, up, down, serve, read):
        command = commands.add_parser(action.__name__)
        command.set_defaults(action=action)
        if action is read:
            command.add_argument("bootstrap")
            command.add_argument("topic")
    arguments = vars(parser.parse_args())
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        arguments.pop("action")(**arguments)
    except KeyboardInterrupt:
        sys.exit(130)
    except (CommandError, TimeoutError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
