"""Exoscale's load balancer API on 127.0.0.1, held to the OpenAPI description in Exoscale's Python package.

A request or reply that the description does not allow, or a bad signature, is noted in `violations`.
"""

import base64
import hmac
import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from typing import Any

from openapi_schema_validator import OAS30Validator, oas30_format_checker

from exoscale_zone import Refusal, Row, Zone

KEY, SECRET, ZONE = "EXOlab", "a-secret-that-no-output-may-show", "ch-gva-2"
SPEC = json.loads(resources.files("exoscale").joinpath("openapi.json").read_text())
AUTHORIZATION = re.compile(r"EXO2-HMAC-SHA256 credential=([^,]+),expires=(\d+),signature=(\S+)")


def closed(schema: Any) -> Any:
    """The description allows unknown fields, so that a misspelt one would pass. This copy does not."""
    if not isinstance(schema, dict):
        return schema
    copy = {key: closed(value) for key, value in schema.items()}
    return {"additionalProperties": False, **copy} if "type" in copy and "properties" in copy else copy


COMPONENTS = closed(SPEC["components"])


def objections(value: Any, schema: Row) -> list[str]:
    validator = OAS30Validator({**closed(schema), "components": COMPONENTS}, format_checker=oas30_format_checker)
    return [f"{error.json_path}: {error.message}" for error in validator.iter_errors(value)]


def body_schema(part: Row) -> Row:
    return part["content"]["application/json"]["schema"]


def route(method: str, path: str) -> tuple[Row, list[str]]:
    """The operation that the description has at this path, and its path parameters in order."""
    for template, operations in SPEC["paths"].items():
        pattern = re.sub(r"\{([\w-]+)\}", "([^/]+)", "/v2" + template)
        if (match := re.fullmatch(pattern, path)) and (operation := operations.get(method.lower())):
            values = dict(zip(re.findall(r"\{([\w-]+)\}", template), match.groups(), strict=True))
            declared = [p for p in operation["parameters"] if p["in"] == "path"]
            if not any(objections(values[p["name"]], p["schema"]) for p in declared):
                return operation, list(values.values())
    raise Refusal(404, f"the description has no {method} {path}")


def check_signature(method: str, path: str, body: bytes, header: str) -> None:
    if not (match := AUTHORIZATION.fullmatch(header)):
        raise Refusal(403, "Missing or malformed Authorization header")
    key, expires, signature = match.groups()
    message = b"\n".join([f"{method} {path}".encode(), body, b"", b"", expires.encode()])
    expected = base64.b64encode(hmac.digest(SECRET.encode(), message, "sha256")).decode()
    if key != KEY or signature != expected or not time.time() < int(expires) <= time.time() + 600:
        raise Refusal(403, "Invalid key or request signature")


@dataclass
class Fault:
    """What the next calls of one operation meet: an HTTP status, or an operation that ends badly."""

    operation: str
    times: int = 1
    status: int | None = None
    state: str = "success"
    reason: str | None = None
    # Whether the write takes effect all the same.
    lands: bool = False


@dataclass
class Api:
    zone: Zone = field(default_factory=Zone)
    faults: list[Fault] = field(default_factory=list)
    # The id of each operation called, with the status of its reply.
    calls: list[tuple[str, int]] = field(default_factory=list)
    violations: list[str] = field(default_factory=list)
    operations: dict[str, Row] = field(default_factory=dict)
    url: str = ""

    def writes(self) -> list[str]:
        return [name for name, _ in self.calls if not name.startswith(("get-", "list-"))]

    def answer(self, method: str, path: str, body: bytes, authorization: str) -> tuple[int, Row]:
        try:
            operation, arguments = self.admit(method, path, body, authorization)
        except Refusal as refusal:
            self.violations.append(f"{method} {path}: {refusal.message}")
            return refusal.status, {"message": refusal.message}
        name = operation["operationId"]
        try:
            status, reply = 200, self.read(name, arguments) if method == "GET" else self.write(name, arguments)
            found = objections(reply, body_schema(operation["responses"]["200"]))
            self.violations += [f"the reply to {name}: {objection}" for objection in found]
        except Refusal as refusal:
            status, reply = refusal.status, {"message": refusal.message}
        self.calls.append((name, status))
        return status, reply

    def admit(self, method: str, path: str, body: bytes, authorization: str) -> tuple[Row, list[Any]]:
        operation, arguments = route(method, path)
        if operation["operationId"] != "list-zones":
            check_signature(method, path, body, authorization)
        if "requestBody" not in operation:
            if body:
                raise Refusal(400, "it takes no body")
            return operation, arguments
        value = json.loads(body or "null")
        if found := objections(value, body_schema(operation["requestBody"])):
            raise Refusal(400, "; ".join(found))
        return operation, [*arguments, value]

    def fault(self, name: str) -> Fault | None:
        fault = next((fault for fault in self.faults if fault.operation == name and fault.times), None)
        if fault:
            fault.times -= 1
        return fault

    def perform(self, name: str, arguments: list[Any]) -> Any:
        if not (handler := getattr(self.zone, name.replace("-", "_"), None)):
            raise Refusal(501, f"the lab does not emulate {name}")
        return handler(*arguments)

    def read(self, name: str, arguments: list[Any]) -> Row:
        if (fault := self.fault(name)) and fault.status:
            raise Refusal(fault.status, "injected fault")
        if name == "list-zones":
            return {"zones": [{"name": ZONE, "api-endpoint": self.url}]}
        if name == "get-operation":
            return self.zone.find(self.operations, *arguments)
        return self.perform(name, arguments)

    def write(self, name: str, arguments: list[Any]) -> Row:
        """Answers `pending`. The first poll tells how the operation ended."""
        fault = self.fault(name) or Fault(name, lands=True)
        operation: Row = {"id": self.zone.new_id()}
        if fault.lands:
            operation["reference"] = {"id": self.perform(name, arguments), "command": "get-load-balancer"}
        if fault.status:
            raise Refusal(fault.status, "injected fault")
        reason = {"reason": fault.reason, "message": "injected fault"} if fault.reason else {}
        self.operations[operation["id"]] = {**operation, "state": fault.state, **reason}
        return {**operation, "state": "pending"}


def serve(api: Api) -> ThreadingHTTPServer:
    """Serves on a free port until `shutdown`, and sets `api.url`."""
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def respond(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with lock:
                status, reply = api.answer(self.command, self.path, body, self.headers.get("Authorization", ""))
                text = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(text)))
            if status == 429:
                self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(text)

        do_GET = do_POST = do_PUT = do_DELETE = respond

        def log_message(self, *_: Any) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    api.url = f"http://127.0.0.1:{server.server_port}/v2"
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    return server
