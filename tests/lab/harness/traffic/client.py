"""A client that opens connections all the time, holds some of them open, and counts those that fail."""

import itertools
import socket
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from traffic.namespaces import CLIENT

INTERVAL_SECONDS = 0.1
HELD_EVERY = 4
HOLD_SECONDS = 3
TIMEOUT_SECONDS = 10


class Answer(NamedTuple):
    pod: str
    port: str
    peer: str  # the address that the pod saw
    proxied: str  # the address in the proxy protocol header, or "-"


def connect(address: str, port: int = 80, kind: int = socket.SOCK_STREAM) -> socket.socket:
    connection = socket.socket(type=kind)
    try:
        connection.settimeout(TIMEOUT_SECONDS)
        connection.bind((CLIENT, 0))
        connection.connect((address, port))
    except OSError:
        connection.close()
        raise
    return connection


def ping(connection: socket.socket) -> Answer:
    connection.sendall(b"ping\n")
    if not (reply := connection.recv(1024)):
        raise ConnectionAbortedError("closed without an answer")
    return Answer(*reply.decode().split())


def ask(address: str, port: int = 80, kind: int = socket.SOCK_STREAM) -> Answer | None:
    """Makes one request on a new connection, and returns None if it fails."""
    try:
        with connect(address, port, kind) as connection:
            return ping(connection)
    except OSError:
        return None


@dataclass
class Counts:
    """A failure is listed with its time and cause."""

    opened: int = 0
    held: int = 0
    lost: list[str] = field(default_factory=list)  # new connections that got no answer
    cut: list[str] = field(default_factory=list)  # held connections that failed after their first answer
    answers: Counter[Answer] = field(default_factory=Counter)


class Client:
    """It connects to each of a load balancer's addresses in turn, and never tries a connection again."""

    def __init__(self, addresses: list[str]) -> None:
        self.addresses, self.counts = addresses, Counts()
        self.lock, self.stopped = threading.Lock(), threading.Event()
        self.thread = threading.Thread(target=self.run)

    def __enter__(self) -> Self:
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stopped.set()
        self.thread.join()

    def run(self) -> None:
        threads, start = [], time.monotonic()
        for number, address in enumerate(itertools.cycle(self.addresses)):
            if self.stopped.wait(start + number * INTERVAL_SECONDS - time.monotonic()):
                break
            threads.append(threading.Thread(target=self.converse, args=(address, number % HELD_EVERY == 0)))
            threads[-1].start()
        for thread in threads:
            thread.join()
        self.counts.opened = len(threads)

    def converse(self, address: str, holds: bool) -> None:
        failures = self.counts.lost
        try:
            with connect(address) as connection:
                answer = ping(connection)
                with self.lock:
                    self.counts.answers[answer] += 1
                    self.counts.held += holds
                failures = self.counts.cut
                for _ in range(HOLD_SECONDS if holds else 0):
                    time.sleep(1)
                    ping(connection)
        except OSError as error:
            failures.append(f"{time.strftime('%H:%M:%S', time.gmtime())} {address}: {error}")
