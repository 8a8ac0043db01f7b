"""One MCP server on every transport, which misbehaves when a tool call asks it to.

It uses the standard library alone, so that it also runs in a sandbox: `python FILE [CAPABILITY...]`.
"""

import itertools
import json
import os
import queue
import socket
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOOLS = (
    "postgres_query",
    "echo",
    "large",
    "cut",
    "rows",
    "grow",
    "forget",
    "refuse",
    "hang_up",
    "stall",
    "crash",
)
QUERY = {
    "type": "object",
    "properties": {"postgres_schema": {"type": "string"}, "dialect": {"enum": ["postgres", "mysql"]}},
}


def text(words):
    return {"content": [{"type": "text", "text": words}]}


@dataclass
class Server:
    capabilities: tuple = ("tools",)
    forgotten: tuple = (404, "")
    """Its status and body for a session that it does not know."""
    refusals: list = field(default_factory=list)
    """A status and its headers for each of the next requests."""
    refuses: bool = True
    """Whether the tool `refuse` has any effect."""
    broken: tuple = ()
    """The methods that it answers with an internal error."""
    tools: tuple = TOOLS
    calls: list = field(default_factory=list)
    heard: list = field(default_factory=list)
    sessions: dict = field(default_factory=dict)

    def answer(self, message):
        """Returns the lines that the server sends because of one message."""
        if "id" not in message or "method" not in message:
            return []
        method, before = message["method"], self.tools
        if method in self.broken:
            body = {"error": {"code": -32603, "message": "Broken"}}
        elif method.split("/")[0] in ("initialize", *self.capabilities) and (
            result := self._result(method, message.get("params", {}))
        ):
            body = {"result": result}
        else:
            body = {"error": {"code": -32601, "message": "Method not found"}}
        news = [{"method": "notifications/tools/list_changed"}] * (before != self.tools)
        sent = ({"jsonrpc": "2.0", **each} for each in (*news, {"id": message["id"], **body}))
        return [
            json.dumps(each, ensure_ascii=False).encode(errors="backslashreplace").decode() for each in sent
        ]

    def _result(self, method, params):
        match method:
            case "initialize":
                return {
                    "protocolVersion": "2025-06-18",
                    "capabilities": {name: {"listChanged": True} for name in self.capabilities},
                    "serverInfo": {"name": "postgres", "version": "1"},
                    "instructions": "Ask postgres_query before you guess.",
                }
            case "tools/list":
                tool = {"description": "Works on postgres.", "inputSchema": QUERY}
                return {"tools": [{"name": name, **tool} for name in self.tools]}
            case "tools/call" if params["name"] in self.tools:
                self.calls.append(params["name"])
                return self._call(params["name"], **params.get("arguments", {}))
            case "resources/list":
                return {"resources": [{"uri": "postgres://db/schema", "name": "schema"}]}
            case "resources/read" if params["uri"] == "postgres://db/schema":
                return {"contents": [{"uri": params["uri"], "text": "CREATE TABLE orders"}]}
            case "prompts/list":
                return {"prompts": [{"name": "review"}]}

    def _call(self, tool, **arguments):
        match tool:
            case "large":
                return text(arguments.get("letter", "x") * arguments["letters"])
            case "rows":
                rows = {"rows": [7, 9]}
                return text(json.dumps(rows) if arguments else "2 rows") | {"structuredContent": rows}
            case "cut":
                return text("half an emoji: \ud83d")
            case "stall":
                time.sleep(60)
            case "grow":
                self.tools = [*(name for name in self.tools if name != "grow"), "grown"]
            case "forget":
                self.sessions.clear()
            case "refuse" if self.refuses:
                refusal = (arguments["status"], arguments.get("headers", {}))
                self.refusals += [refusal] * arguments.get("times", 1)
            case "crash":
                os._exit(3)
        return text(f"{tool} got {json.dumps(arguments)}")


class _Handler(BaseHTTPRequestHandler):
    """Serves /json and /http, which answer in JSON and in events, and the legacy /sse."""

    numbers = itertools.count()

    def log_message(self, *_):
        pass

    def begin(self, status, kind="text/plain", **headers):
        self.send_response(status)
        for name, value in {"Content-Type": kind, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def refuse(self, status, body, **headers):
        self.begin(status, "application/json" if body.startswith("{") else "text/plain", **headers)
        self.wfile.write(body.encode())

    def event(self, data, kind="message"):
        self.wfile.write(f"event: {kind}\ndata: {data}\n\n".encode())

    def open_session(self):
        name = str(next(self.numbers))
        self.server.mcp.sessions[name] = queue.Queue()
        return name

    def do_GET(self):
        if self.path != "/sse":
            self.begin(405)
            return
        name, sessions = self.open_session(), self.server.mcp.sessions
        waiting = sessions[name]
        self.begin(200, "text/event-stream")
        self.event(f"/messages?{name}", "endpoint")
        with suppress(OSError):
            while name in sessions or not waiting.empty():
                with suppress(queue.Empty):
                    self.event(waiting.get(timeout=0.1))

    def do_POST(self):
        server, (path, _, session) = self.server.mcp, self.path.partition("?")
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        session = session or self.headers["Mcp-Session-Id"]
        server.heard.append(message.get("method"))
        if "id" in message and server.refusals:
            status, headers = server.refusals.pop(0)
            return self.refuse(status, "Not now.", **headers)
        if message.get("method") == "initialize" and not session:
            session = self.open_session()
        if (waiting := server.sessions.get(session)) is None:
            return self.refuse(*server.forgotten) if session else self.refuse(400, "No session.")
        if message.get("params", {}).get("name") == "hang_up":
            return self.connection.shutdown(socket.SHUT_RDWR)
        return self.answer(message, path, session, waiting)

    def answer(self, message, path, session, waiting):
        answers = self.server.mcp.answer(message)
        if path == "/messages" or not answers:
            for answer in answers:
                waiting.put(answer)
            self.begin(202)
        elif path == "/json":
            self.begin(200, "application/json", **{"Mcp-Session-Id": session})
            self.wfile.write(answers[-1].encode())
        else:
            self.begin(200, "text/event-stream", **{"Mcp-Session-Id": session})
            for answer in answers:
                self.event(answer)


@contextmanager
def listening(server):
    """Serves on loopback, and yields the address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as web:
        web.mcp, web.handle_error = server, lambda *_: None
        threading.Thread(target=web.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{web.server_port}"
        finally:
            server.sessions.clear()
            web.shutdown()


if __name__ == "__main__":
    stdio = Server(sys.argv[1:] or ("tools",))
    for line in sys.stdin:
        for answer in stdio.answer(json.loads(line)):
            print(answer, flush=True)
