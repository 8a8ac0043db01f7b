"""Connections to an engine, over a Unix socket, TCP, TLS or ssh, and the SDK's client on top of them.

The SDK's own transports let REQUESTS_CA_BUNDLE and proxies redirect them, and ignore most of ssh's settings.
"""

import shlex
import socket
import subprocess
import tempfile
import threading
from contextlib import ExitStack, suppress
from typing import Any
from urllib.parse import unquote

import docker
from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

from harness.sandbox.container.endpoint import Endpoint

CONNECT_SECONDS = 20
_LOGINS_AT_ONCE = 8  # sshd starts to drop them at 10.


class Dialer:
    """Opens connections to an endpoint, from any thread."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        address = endpoint.address
        self.host, self.prefix = (address.netloc, address.path) if address.scheme == "tcp" else ("docker", "")
        self._logins = threading.Semaphore(_LOGINS_AT_ONCE)
        self._tunnels: set[subprocess.Popen[bytes]] = set()

    def dial(self) -> socket.socket:
        """Returns a connection on which TLS has not begun."""
        address = self.endpoint.address
        if address.scheme == "ssh":
            with self._logins:
                return self._through_ssh()
        if address.scheme == "tcp":
            connection = socket.create_connection((address.hostname, address.port or 0), CONNECT_SECONDS)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            return connection
        with ExitStack() as on_failure:
            connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(CONNECT_SECONDS)
            connection.connect(address.path)
            on_failure.pop_all()
        return connection

    def close(self) -> None:
        while self._tunnels:
            tunnel = self._tunnels.pop()
            tunnel.kill()
            tunnel.wait()

    def _through_ssh(self) -> socket.socket:
        """Runs the user's `ssh` as `docker` does. It ends with its connection, and not with Ctrl-C."""
        self._tunnels -= {tunnel for tunnel in self._tunnels.copy() if tunnel.poll() is not None}
        ours, theirs = socket.socketpair()
        with tempfile.TemporaryFile() as said, ExitStack() as on_failure:
            on_failure.enter_context(ours)
            with theirs:
                end = theirs.fileno()
                tunnel = subprocess.Popen(
                    self._ssh_command(), stdin=end, stdout=end, stderr=said, start_new_session=True
                )
            self._tunnels.add(tunnel)
            if not _answers(ours):
                tunnel.kill()
                tunnel.wait()
                said.seek(0)
                reason = said.read().decode(errors="replace").strip()[-1000:]
                raise OSError(f"ssh failed: {reason or f'no answer in {CONNECT_SECONDS} seconds'}")
            on_failure.pop_all()
        return ours

    def _ssh_command(self) -> list[str]:
        address = self.endpoint.address
        user = ["-l", unquote(address.username)] if address.username else []
        port = ["-p", str(address.port)] if address.port else []
        # `hostname` would be in lower case, which a `Host` line of ssh's might not match.
        host = address.netloc.rpartition("@")[2].removesuffix(f":{address.port}").strip("[]")
        there = ["--host", f"unix://{address.path}"] if address.path.strip("/") else []
        return ["ssh", "-T", *user, *port, "--", host, shlex.join(["docker", *there, "system", "dial-stdio"])]


def _answers(connection: socket.socket) -> bool:
    connection.settimeout(CONNECT_SECONDS)
    reply = b""
    with suppress(OSError):
        connection.sendall(b"HEAD /_ping HTTP/1.1\r\nHost: docker\r\n\r\n")
        while not reply.endswith(b"\r\n\r\n") and (more := connection.recv(4096)):
            reply += more
    return reply.endswith(b"\r\n\r\n")


class _Connection(HTTPConnection):
    def __init__(self, *args: Any, dialer: Dialer, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._dialer = dialer

    def connect(self) -> None:
        connection, endpoint = self._dialer.dial(), self._dialer.endpoint
        if endpoint.tls:
            connection = endpoint.tls.wrap_socket(connection, server_hostname=endpoint.address.hostname)
        connection.settimeout(self.timeout)
        self.sock = connection


class _DialedPool(HTTPConnectionPool):
    ConnectionCls = _Connection


class _Adapter(HTTPAdapter):
    def __init__(self, dialer: Dialer, seconds: float, connections: int) -> None:
        super().__init__()
        self._dialer, self._seconds = dialer, seconds
        self._pool = _DialedPool("docker", maxsize=connections, dialer=dialer)

    def send(self, request: PreparedRequest, *args: Any, **kwargs: Any) -> Response:
        request.headers["Host"] = self._dialer.host
        # The SDK asks for some calls, such as a pull, to have no deadline.
        kwargs["timeout"] = kwargs.get("timeout") or self._seconds
        return super().send(request, *args, **kwargs)

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> HTTPConnectionPool:
        return self._pool

    def request_url(self, request: PreparedRequest, proxies: Any) -> str:
        return self._dialer.prefix + request.path_url

    def close(self) -> None:
        self._pool.close()


class EngineClient(docker.APIClient):
    """The SDK's client, for one version of the API. A call fails when the engine is silent for `seconds`."""

    def __init__(self, dialer: Dialer, seconds: int, version: str, connections: int = 1) -> None:
        # The address is never used. With any other kind, the SDK would set up a transport of its own.
        super().__init__("unix://engine", version, seconds)
        self.trust_env = False
        self._adapter = _Adapter(dialer, seconds, connections)

    def get_adapter(self, url: str) -> HTTPAdapter:
        return self._adapter

    def close(self) -> None:
        self._adapter.close()
