"""The machine's engine behind TLS on loopback, with an authority of its own and client certificates."""

import asyncio
import contextlib
import ssl
import threading
from dataclasses import dataclass
from pathlib import Path

import trustme

from harness.sandbox.container.endpoint import find_endpoint
from harness.sandbox.container.transport import Dialer


def write_certificates(folder):
    """Writes a client's files as Docker names them, and returns the settings of a server that wants them."""
    authority = trustme.CA()
    client = authority.issue_cert("client")
    folder.mkdir(parents=True, exist_ok=True)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    client.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    client.private_key_pem.write_to_path(folder / "key.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    return context


@dataclass
class Front:
    certificates: Path
    port: int = 0
    is_silent: bool = False
    """While this is set, nothing passes and nothing is closed, as when a network drops."""

    @property
    def env(self):
        host = f"tcp://127.0.0.1:{self.port}"
        return {"DOCKER_HOST": host, "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(self.certificates)}

    async def carry(self, reader, writer):
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 18):
                while self.is_silent:
                    await asyncio.sleep(0.02)
                writer.write(data)
                await writer.drain()
        writer.close()


@contextlib.contextmanager
def tls_front(certificates):
    front, dialer, loop = Front(certificates), Dialer(find_endpoint()), asyncio.new_event_loop()
    context, ending = write_certificates(certificates), asyncio.Event()

    async def connected(reader, writer):
        tls = dialer.endpoint.tls
        name = dialer.endpoint.address.hostname if tls else None
        source, sink = await asyncio.open_connection(sock=dialer.dial(), ssl=tls, server_hostname=name)
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(front.carry(reader, sink), front.carry(source, writer))

    def serve():
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(ending.wait())
            server.close()

    server = loop.run_until_complete(asyncio.start_server(connected, "127.0.0.1", 0, ssl=context))
    front.port = server.sockets[0].getsockname()[1]
    (thread := threading.Thread(target=serve)).start()
    try:
        yield front
    finally:
        loop.call_soon_threadsafe(ending.set)
        thread.join()
        dialer.close()
