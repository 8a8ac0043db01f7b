"""How this machine reaches the Messages API: the address, credentials, headers, proxy and certificates."""

import re
import ssl
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from harness.campaign import api_variables as names
from harness.campaign.conditions import HOSTED, is_loopback, origin
from harness.common.errors import Refused
from harness.gateway.key_helper import KeyHelper
from harness.workspace.secrets import credentials_in, unmistakable_credentials

_OAUTH_BETA = "oauth-2025-04-20"
_SUBSCRIPTION_PREFIX = "sk-ant-oat"
_EXTRA_AUTHORITIES = "NODE_EXTRA_CA_CERTS"
_OTHER_PROVIDERS = {
    "CLAUDE_CODE_USE_BEDROCK": "Amazon Bedrock",
    "CLAUDE_CODE_USE_MANTLE": "Amazon Bedrock",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": "Claude Platform on AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "Claude Platform on Google Cloud",
    "CLAUDE_CODE_USE_VERTEX": "Google Vertex AI",
    "CLAUDE_CODE_USE_FOUNDRY": "Microsoft Foundry",
}
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9a-z-]+")
# These describe the body and the connection, so only the gateway may set them.
_OWN_HEADERS = ("content-length", "content-type", "content-encoding", "transfer-encoding", "connection")


@dataclass(frozen=True, repr=False)
class Access:
    url: str
    source: str
    """The name of the credential, for messages."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """The credentials and the user's own headers."""
    betas: tuple[str, ...] = ()
    subscription: bool = False
    helper: KeyHelper | None = None
    proxy: str | None = None
    tls: ssl.SSLContext | None = None
    secrets: frozenset[str] = frozenset()
    """What no error may show."""
    unmistakable_secrets: frozenset[str] = frozenset()
    """Those that are hidden in the model's replies too, because they cannot be its own words."""
    takes_subscriptions: bool = True

    def require_allowed(self, source: str, credential: str) -> None:
        if not self.takes_subscriptions and (
            source == names.SUBSCRIPTION_TOKEN or _SUBSCRIPTION_PREFIX in credential
        ):
            raise Refused(
                f"{source} holds a subscription token, which is for Claude Code alone. "
                f"Set {names.API_KEY} to an API key for this agent."
            )

    def beta_header(self, asked: str) -> str:
        """Returns the agent's beta features with the user's. One of them must match the credential."""
        betas = [*(beta for beta in _listed(asked) if beta != _OAUTH_BETA), *self.betas]
        return ",".join(dict.fromkeys([*betas, *[_OAUTH_BETA] * self.subscription]))


def access_from(environ: Mapping[str, str], *, mocks: Collection[str] = (), subscriptions: bool) -> Access:
    """Reads the environment as Claude Code would. A mock needs no credential. This opens no connection."""
    variables = names.api_variables(environ)
    _refuse_other_providers(variables)
    url = variables.get(names.BASE_URL, HOSTED)
    address = _address(url)
    helper = KeyHelper.from_variables(variables)
    chosen = _chosen_credentials(variables, has_helper=helper is not None)
    if not (chosen or helper or origin(url) in mocks):
        raise Refused(
            f"A live run needs a key. Set {names.API_KEY}, {names.BEARER_TOKEN} or "
            f"{names.SUBSCRIPTION_TOKEN}, or leave out --live. If Claude Code's settings hold yours, "
            f"set {names.SETTINGS_FILE} to that file. A local server needs none once it is under `mocks:`."
        )
    token = next((name for name, value in chosen.items() if _is_subscription(name, value)), None)
    access = Access(
        url=url.rstrip("/"),
        source=token or " and ".join([*chosen, *([names.KEY_HELPER] if helper else [])]) or "no key",
        headers=_credential_headers(chosen, token) | _own_headers(variables),
        betas=_listed(variables.get("ANTHROPIC_BETAS", "")),
        subscription=token is not None,
        helper=helper,
        proxy=_proxy(address, variables),
        tls=_tls(variables),
        secrets=frozenset(credentials_in(variables)),
        unmistakable_secrets=frozenset(unmistakable_credentials(variables)),
        takes_subscriptions=subscriptions,
    )
    for name in (*chosen, names.CUSTOM_HEADERS):
        access.require_allowed(name, variables.get(name, ""))
    return access


def _refuse_other_providers(variables: Mapping[str, str]) -> None:
    for name, provider in _OTHER_PROVIDERS.items():
        if variables.get(name, "").lower() in ("1", "true", "yes", "on"):
            raise Refused(
                f"{name} is set, and headwater probe cannot call {provider} yet. It needs the Messages API: "
                f"unset {name}, and use a key for that API or for a gateway that serves it."
            )


def _chosen_credentials(variables: Mapping[str, str], *, has_helper: bool) -> dict[str, str]:
    """Returns the key and the bearer token, which Claude Code sends together, or else the subscription's."""
    chosen = {name: variables[name] for name in names.CREDENTIALS if name in variables}
    if len(chosen) > 1 or has_helper:
        chosen.pop(names.SUBSCRIPTION_TOKEN, None)
    for name, value in chosen.items():
        if not (value.isascii() and value.isprintable()):
            raise Refused(f"{name} holds a line break or a character that no key has. Set it again.")
    return chosen


def _is_subscription(name: str, value: str) -> bool:
    return name == names.SUBSCRIPTION_TOKEN or value.startswith(_SUBSCRIPTION_PREFIX)


def _credential_headers(chosen: Mapping[str, str], subscription: str | None) -> dict[str, str]:
    key = None if subscription else chosen.get(names.API_KEY)
    bearer = chosen.get(subscription or names.BEARER_TOKEN)
    return ({"x-api-key": key} if key else {}) | ({"authorization": f"Bearer {bearer}"} if bearer else {})


def _own_headers(variables: Mapping[str, str]) -> dict[str, str]:
    workspace = variables.get("ANTHROPIC_WORKSPACE_ID")
    headers = ({"anthropic-workspace-id": workspace} if workspace else {}) | names.custom_headers(variables)
    for number, (name, value) in enumerate(names.custom_headers(variables).items(), 1):
        if not _HEADER_NAME.fullmatch(name) or name in _OWN_HEADERS or not value.isprintable():
            raise Refused(
                f"Header {number} of {names.CUSTOM_HEADERS} cannot be sent. "
                "Give one `Name: value` on each line, and none that describes the body."
            )
    # Claude Code sets this one from ANTHROPIC_BETAS alone.
    return {name: value for name, value in headers.items() if name != "anthropic-beta"}


def _listed(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


def _address(url: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url)
        plain = not (parts.username or parts.password or parts.query or parts.fragment)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and plain:
            return parts
    raise Refused(f"{names.BASE_URL} is not of the form https://HOST[:PORT][/PATH]. Correct it or unset it.")


def _proxy(address: SplitResult, variables: Mapping[str, str]) -> str | None:
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    order = (f"{address.scheme}_proxy", "https_proxy", "http_proxy")
    name = next((form for name in order for form in (name, name.upper()) if form in variables), None)
    exempt = ",".join(_listed(variables.get("no_proxy") or variables.get("NO_PROXY", "")))
    if not name or is_loopback(address.hostname or ""):
        return None
    if proxy_bypass_environment(address.netloc, {"no": exempt}):
        return None
    proxy = variables[name] if "://" in variables[name] else f"http://{variables[name]}"
    if origin(proxy) is None:
        raise Refused(
            f"{name} is not of the form http://[USER:PASSWORD@]HOST[:PORT]. SOCKS is not supported."
        )
    return proxy


def _tls(variables: Mapping[str, str]) -> ssl.SSLContext | None:
    """Returns the system's trust with the user's certificates added, or None if the user has none."""
    files = {
        name: Path(variables[name]).expanduser()
        for name in (_EXTRA_AUTHORITIES, names.CLIENT_CERTIFICATE, names.CLIENT_KEY)
        if name in variables
    }
    if not files:
        return None
    context = ssl.create_default_context()
    # Claude Code does not apply the strict checks, and many companies' own authorities fail them.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if authorities := files.get(_EXTRA_AUTHORITIES):
        try:
            context.load_verify_locations(authorities)
        except OSError as error:
            raise Refused(f"{_EXTRA_AUTHORITIES} must name a file of PEM certificates: {error}.") from None
    if certificate := files.get(names.CLIENT_CERTIFICATE):
        try:
            # Without a password, OpenSSL would ask for one on the terminal.
            password = variables.get(names.CLIENT_KEY_PASSPHRASE, "")
            context.load_cert_chain(certificate, files.get(names.CLIENT_KEY), password)
        except OSError as error:
            raise Refused(
                f"The client certificate cannot be loaded: {error}. Check {names.CLIENT_CERTIFICATE}, "
                f"{names.CLIENT_KEY} and {names.CLIENT_KEY_PASSPHRASE}."
            ) from None
    return context
