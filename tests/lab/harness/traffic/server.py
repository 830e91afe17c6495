"""The program of every pod in the traffic lab.

Usage: python server.py NAME PROTOCOL/PORT... It prints a line once it listens. It answers each `ping` with
its name, the port and the client's address, and an HTTP request with status 200. With PROXY_PROTOCOL set it
requires a header of proxy protocol v2, and reports the address in it as well.
On SIGTERM it stops accepting at once, and exits when its open connections have ended.
"""

import contextlib
import os
import select
import signal
import socket
import sys
import threading

SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"
HEADER_BYTES = 28 if "PROXY_PROTOCOL" in os.environ else 0


def answer(header: bytes, request: bytes, port: int, peer: str) -> bytes:
    """Returns nothing for a request that it does not understand."""
    if HEADER_BYTES and not header.startswith(SIGNATURE):
        return b""
    if request.startswith(b"GET "):
        return b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
    if request != b"ping\n":
        return b""
    return f"{sys.argv[1]} {port} {peer} {socket.inet_ntoa(header[16:20]) if header else '-'}\n".encode()


def converse(connection: socket.socket, peer: str) -> None:
    with contextlib.suppress(OSError), connection, connection.makefile("rb") as stream:
        header = stream.read(HEADER_BYTES)
        while reply := answer(header, stream.readline(), connection.getsockname()[1], peer):
            connection.sendall(reply)


def listen(protocol: str, port: str) -> socket.socket:
    if protocol == "TCP":
        return socket.create_server(("", int(port)))
    made = socket.socket(type=socket.SOCK_DGRAM)
    made.bind(("", int(port)))
    return made


def serve(ready: socket.socket) -> None:
    if ready.type == socket.SOCK_STREAM:
        connection, peer = ready.accept()
        threading.Thread(target=converse, args=(connection, peer[0])).start()
    else:
        data, peer = ready.recvfrom(65536)
        if reply := answer(data[:HEADER_BYTES], data[HEADER_BYTES:], ready.getsockname()[1], peer[0]):
            ready.sendto(reply, peer)


def main() -> None:
    signalled, notifier = socket.socketpair()
    signal.signal(signal.SIGTERM, lambda *_: notifier.close())
    sockets = [listen(*argument.split("/")) for argument in sys.argv[2:]]
    print("listening", flush=True)
    while signalled not in (ready := select.select([signalled, *sockets], [], [])[0]):
        for each in ready:
            with contextlib.suppress(OSError):
                serve(each)
    for each in sockets:
        each.close()


if __name__ == "__main__":
    main()
