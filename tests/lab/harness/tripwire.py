"""Stands between lbctl and the lab, so that a test can act right after each of lbctl's writes."""

import contextlib
import http.client
import os
import ssl
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml

from estate import ENDPOINT

# Told a write's method, path and body once it has landed, and before lbctl hears of that.
Watcher = Callable[[str, str, str], None]


class Tripwire:
    """Give lbctl `env`. Writes pass one at a time."""

    def __init__(self, directory: Path, watcher: Watcher) -> None:
        config = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
        real = config["clusters"][0]["cluster"]
        trust = ssl.create_default_context(cafile=real["certificate-authority"])
        self.watcher, self.turn = watcher, threading.Lock()
        self.servers: list[ThreadingHTTPServer] = []
        kube = self._front(lambda: http.client.HTTPSConnection(real["server"].removeprefix("https://"), context=trust))
        aws = self._front(lambda: http.client.HTTPConnection(ENDPOINT.removeprefix("http://")))
        config["clusters"][0]["cluster"] = {"server": kube}
        (directory / "tripwire.yaml").write_text(yaml.safe_dump(config))
        self.env = {"KUBECONFIG": str(directory / "tripwire.yaml"), "AWS_ENDPOINT_URL": aws}

    def _front(self, connect: Callable[[], http.client.HTTPConnection]) -> str:
        wire = self

        class Handler(BaseHTTPRequestHandler):
            def handle(self) -> None:
                with contextlib.suppress(ConnectionError):  # the watcher may have killed lbctl
                    super().handle()

            def relay(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                with wire.turn:
                    (upstream := connect()).request(self.command, self.path, body, dict(self.headers))
                    answer = (reply := upstream.getresponse()).read()
                    upstream.close()
                    if is_write(self.command, self.path, body.decode()):
                        wire.watcher(self.command, self.path.partition("?")[0], body.decode())
                self.send_response(reply.status)
                self.send_header("Content-Type", reply.getheader("Content-Type", ""))
                self.send_header("Content-Length", str(len(answer)))
                self.end_headers()
                self.wfile.write(answer)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

            def log_message(self, *_: object) -> None:
                """The call log has it all."""

        self.servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    def close(self) -> None:
        for server in self.servers:
            server.shutdown()
            server.server_close()


def is_write(method: str, path: str, body: str) -> bool:
    """The ledger's Lease does not count. AWS takes every call as a POST to its root."""
    if path == "/":
        return body.startswith("Action=") and not body.startswith(("Action=Describe", "Action=Get"))
    return method != "GET" and "/leases" not in path
