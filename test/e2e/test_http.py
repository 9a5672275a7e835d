"""The HTTP port."""

import http.client
import os
import signal
import socket
import time
from contextlib import ExitStack, closing, suppress

import pytest

from harness import free_port, wait_until
from harness.process import children


@pytest.fixture
def port(relay):
    relay.http("/healthz")
    return int(relay.value("SHOW pglsn_kafka.http_port"))


def request(port, path, method="GET", host="127.0.0.1"):
    """The response with its body read, or None if nothing listens."""
    with closing(http.client.HTTPConnection(host, port, timeout=3)) as client:
        with suppress(ConnectionError):
            client.request(method, path)
            response = client.getresponse()
            response.text = response.read().decode()
            return response
        return None


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=15)


def is_closed(client):
    try:
        return client.recv(1, socket.MSG_DONTWAIT) == b""
    except BlockingIOError:
        return False
    except ConnectionError:
        return True


def http_worker(server):
    for pid in children(server.pid):
        with suppress(OSError), open(f"/proc/{pid}/cmdline") as title:
            if "http" in title.read().lower():
                return pid
    return None


def test_routes(relay, port):
    relay.emit(2)
    relay.flush()

    metrics = request(port, "/metrics?ignored=1")
    assert metrics.getheader("Content-Type").startswith("text/plain; version=0.0.4")
    assert "\npg_listener_processed_messages_total 2\n" in metrics.text
    assert relay.http("/healthz") == (200, "ok\n")
    assert (request(port, "/metrics", "HEAD").status, request(port, "/").status) == (200, 404)
    refused = request(port, "/metrics", "POST")
    assert (refused.status, refused.getheader("Allow")) == (405, "GET, HEAD")


def test_health_follows_the_relay(relay, port):
    relay.set(on_error="stop")
    relay.flush()
    relay.insert("1", topic="not a topic")
    stats = relay.wait_state("blocked")

    assert relay.http("/healthz") == (503, f"shop: blocked: {stats['last_error']}\n")
    assert 'pglsn_kafka_blocked_on_event{database="shop"} 1\n' in relay.http("/metrics")[1]

    relay.sql("SELECT pglsn_kafka.skip(%s)", [stats["blocked_event_id"]])
    relay.wait_state("streaming")
    assert relay.http("/healthz")[0] == 200
    relay.pause()
    assert relay.http("/healthz")[0] == 200


def test_follows_reloads(relay, port):
    assert request(port, "/healthz", host="127.0.0.2") is None
    moved = free_port()
    relay.set(http_port=moved, http_address="127.0.0.2")
    wait_until(lambda: request(moved, "/healthz", host="127.0.0.2"), 30, "the new address")
    assert request(port, "/healthz") is None

    relay.set(http_port=0)
    wait_until(lambda: not http_worker(relay.server), 30, "the worker to exit")
    relay.set(http_port=port, http_address="localhost")
    wait_until(lambda: request(port, "/healthz"), 30, "the first port")


def test_worker_comes_back(relay, port):
    pid = http_worker(relay.server)
    os.kill(pid, signal.SIGTERM)

    wait_until(lambda: http_worker(relay.server) not in (None, pid), 30, "a new worker")
    assert relay.http("/healthz")[0] == 200


def test_busy_port_and_bad_address_are_logged_once(relay):
    server = relay.server
    port = free_port()
    with socket.create_server(("127.0.0.1", port)):
        relay.set(http_port=port)
        server.wait_log("could not listen for HTTP.*in use")
        for _ in range(3):
            relay.emit()
            server.reload()
            relay.flush()
    assert relay.http("/healthz")[0] == 200
    assert server.log().count("could not listen for HTTP") == 1

    relay.set(http_address="not an address")
    server.wait_log(r"(?s)not an IP address.*HINT: +Set pglsn_kafka.http_address")
    assert relay.stats()["state"] == "streaming"


def test_malformed_and_oversized_requests(relay, port):
    pid = http_worker(relay.server)
    for junk in [
        b"\x16\x03\x01\x02\x00\x01\x00\xff\r\n\r\n",
        b"GET /metrics HTTP/9.9\r\n\r\n",
        b"GET /" + b"a" * 100_000 + b" HTTP/1.1\r\n\r\n",
        b"GET /metrics HTTP/1.1\r\n" + b"X: y\r\n" * 20_000 + b"\r\n",
        b"POST /metrics HTTP/1.1\r\nHost: x\r\nContent-Length: 999999999999\r\n\r\n",
    ]:
        with connect(port) as client, suppress(ConnectionError):
            client.sendall(junk)
            assert b" 200 " not in client.recv(20)

    assert request(port, "/metrics").status == 200
    assert http_worker(relay.server) == pid


def test_crowd_holds_up_neither_scrapes_nor_events_nor_shutdown(relay, port):
    with ExitStack() as crowd:
        for _ in range(100):
            crowd.enter_context(connect(port)).sendall(b"GET /met")

        assert request(port, "/metrics").status == 200
        assert len(os.listdir(f"/proc/{http_worker(relay.server)}/fd")) < 50
        relay.emit()
        relay.flush()
        relay.server.stop("fast", timeout=4)


@pytest.mark.slow
def test_idle_and_dripping_clients_are_dropped(port):
    started = time.monotonic()
    with connect(port) as idle, connect(port) as dripping:
        idle.setblocking(False)
        dripping.setblocking(False)

        def drip_until_closed(client):
            with suppress(ConnectionError):
                dripping.send(b"G")
            return is_closed(client)

        wait_until(lambda: drip_until_closed(idle), 9, "the idle client to be dropped")
        assert not is_closed(dripping)
        wait_until(lambda: drip_until_closed(dripping), 9, "the slow client to be dropped")
    assert time.monotonic() - started > 9
