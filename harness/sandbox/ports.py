"""Finds the ports on `localhost` that a command and its variables name."""

import re
from collections.abc import Iterable, Mapping

_HOST = r"(?<![\w.-])(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]|::1)(?![\w.-])"
_NUMBER = r"(\d{1,5})(?!\w|\.\d)"
_AFTER_HOST = re.compile(rf"{_HOST}(?::|[\s\"',]+(?:-p\s*)?){_NUMBER}", re.IGNORECASE)
_SETTING = re.compile(rf"(?:(?i:(?<![a-z])(?:pg)?port)|Port)[\s\"'=:]+{_NUMBER}")
_BARE_URL = re.compile(rf"\b([a-z]+)(?:\+\w+)?://(?:[^/\s]*@)?{_HOST}(?![:@])", re.IGNORECASE)
_USUAL = {
    "http": 80,
    "https": 443,
    "mysql": 3306,
    "postgres": 5432,
    "postgresql": 5432,
    "amqp": 5672,
    "redis": 6379,
    "mongodb": 27017,
}


def named_ports(words: Iterable[str], env: Mapping[str, str]) -> frozenset[int]:
    """Reads `localhost:5432`, `-h localhost -p 5432`, `--port 5432`, `PGPORT=5432`, `postgres://localhost`."""
    settings = (f"{name}={value}" for name, value in env.items() if name.lower() != "no_proxy")
    text = " ".join([*words, *settings])
    usual = (_USUAL.get(scheme.lower()) for scheme in _BARE_URL.findall(text))
    return frozenset(map(int, [*_AFTER_HOST.findall(text), *_SETTING.findall(text), *filter(None, usual)]))
