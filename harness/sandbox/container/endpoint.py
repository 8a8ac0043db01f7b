"""Finds the engine that the `docker` command would use, by that command's rules.

The SDK's own differ. It takes an unknown context for the default one, and drops TLS from a context that has
no client certificate.
"""

import hashlib
import json
import os
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

from harness.common.errors import Refused

_LOCAL_SOCKET = "/var/run/docker.sock"
_PLAIN_PORT, _TLS_PORT = 2375, 2376


@dataclass(frozen=True)
class Endpoint:
    address: SplitResult
    """A `unix`, `tcp` or `ssh` address."""
    tls: ssl.SSLContext | None
    origin: str
    """The setting that chose it."""

    def __str__(self) -> str:
        return f"{self.address.scheme}://{self.address.netloc}{self.address.path} ({self.origin})"


def find_endpoint() -> Endpoint:
    """Returns the engine of DOCKER_HOST, or else of DOCKER_CONTEXT, or else of the saved context."""
    folder = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
    if host := os.environ.get("DOCKER_HOST"):
        return _from_variables(host, folder, "from DOCKER_HOST")
    if name := os.environ.get("DOCKER_CONTEXT"):
        origin = f"the context {name}, from DOCKER_CONTEXT"
    else:
        name = str(_read(folder / "config.json").get("currentContext") or "default")
        origin = f"the context {name}"
    return _from_variables("", folder, origin) if name == "default" else _from_context(name, folder, origin)


def _from_variables(host: str, folder: Path, origin: str) -> Endpoint:
    verify = bool(os.environ.get("DOCKER_TLS_VERIFY"))
    encrypt = verify or bool(os.environ.get("DOCKER_TLS"))
    address = _address(host or (f"tcp://localhost:{_TLS_PORT}" if encrypt else "unix://"), origin)
    if not encrypt or address.scheme != "tcp":
        return Endpoint(address, None, origin)
    certificates = Path(os.environ.get("DOCKER_CERT_PATH") or folder)
    if verify and not (certificates / "ca.pem").exists():
        raise Refused(
            f"DOCKER_TLS_VERIFY is set, and {certificates / 'ca.pem'} is missing. "
            "Set DOCKER_CERT_PATH to the folder of the engine's certificates."
        )
    return Endpoint(address, _tls(certificates, verify), origin)


def _from_context(name: str, folder: Path, origin: str) -> Endpoint:
    key = hashlib.sha256(os.fsencode(name)).hexdigest()
    match _read(folder / "contexts/meta" / key / "meta.json"):
        case {"Endpoints": {"docker": {"Host": str(host)} as settings}}:
            address, certificates = _address(host, origin), folder / "contexts/tls" / key / "docker"
            verify = not settings.get("SkipTLSVerify")
            encrypt = address.scheme == "tcp" and (not verify or any(certificates.glob("*.pem")))
            return Endpoint(address, _tls(certificates, verify) if encrypt else None, origin)
    raise Refused(f"Docker cannot find {origin} in {folder}. Choose one that `docker context ls` lists.")


def _read(path: Path) -> dict[str, Any]:
    """Reads one of Docker's files. A broken one is refused, since it may have named another engine."""
    try:
        found = json.loads(path.read_bytes().strip() or b"{}")
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise Refused(f"Cannot read {path}: {error}. Fix it, or set DOCKER_HOST.") from error
    return found if isinstance(found, dict) else {}


def _address(host: str, origin: str) -> SplitResult:
    host = host.strip()
    if host.startswith("unix://"):
        return SplitResult("unix", "", host.removeprefix("unix://") or _LOCAL_SOCKET, "", "")
    try:
        address = urlsplit(host if "://" in host else f"tcp://{host}")
        port = address.port
    except ValueError as error:
        raise Refused(f"Docker's address ({origin}) is not valid: {error}.") from error
    if address.scheme == "tcp":
        name = address.hostname or "localhost"
        netloc = f"{f'[{name}]' if ':' in name else name}:{port or _PLAIN_PORT}"
        return SplitResult("tcp", netloc, address.path.rstrip("/"), "", "")
    if address.scheme == "ssh" and address.hostname and not address.password:
        return address
    raise Refused(
        f"Docker's address ({origin}) is not valid. Use unix://PATH, tcp://HOST:PORT or ssh://USER@HOST, "
        "with no password."
    )


def _tls(folder: Path, verify: bool) -> ssl.SSLContext:
    """Trusts the engine's own authority and no other, if it has one."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if not verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif (folder / "ca.pem").exists():
            context.load_verify_locations(folder / "ca.pem")
        else:
            context.load_default_certs()
        if (folder / "cert.pem").exists() and (folder / "key.pem").exists():
            context.load_cert_chain(folder / "cert.pem", folder / "key.pem", password="")
    except OSError as error:
        raise Refused(
            f"Cannot use Docker's certificates in {folder}: {error}\n"
            "ca.pem, cert.pem and key.pem must be readable PEM files, and the key must have no password."
        ) from error
    return context
