"""Why a session could not continue, and what an error from the API means for it."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Literal

from harness.campaign.api_variables import CREDENTIALS
from harness.common.value import parse_object
from harness.gateway.windows import Window, binding, windows_in

ProblemKind = Literal[
    "cost-cap", "ceiling", "window", "fatal", "outage", "context", "rejected", "declined", "other-model"
]

# An agent may give up on a request after ten minutes.
LONGEST_WAIT_SECONDS = 300

_NO_MONEY = re.compile(r"credit balance|spend(ing)?[ _](limit|cap)|usage limits?|out of (extra )?usage", re.I)
_TOO_LONG = re.compile(
    r"prompt is too long|input is too long|exceeds? (the )?(available )?context (limit|window|size)", re.I
)
_NO_MODEL = re.compile(
    r"(invalid|unknown|unsupported|no such) model|model( \S+)? (not found|does not exist)", re.I
)
_NO_WORKSPACE = re.compile(r"anthropic-workspace-id", re.I)
_NO_ACCOUNT = re.compile(
    r"(organization|account|workspace) (has been|is|was) (disabled|suspended|archived)", re.I
)
_STATUS_OF_EVENT = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}


@dataclass(frozen=True)
class ApiProblem:
    kind: ProblemKind
    detail: str

    @property
    def final(self) -> bool:
        """Whether it ends the session. The agent may recover from the other kinds."""
        return self.kind not in ("outage", "context", "rejected")

    @property
    def stops_run(self) -> bool:
        """Whether it is the run's problem and not the session's, so that the session is not recorded."""
        return self.kind in ("fatal", "ceiling", "window")


class Halt(Exception):
    """The request is not forwarded, and the session ends."""

    def __init__(self, kind: ProblemKind, detail: str) -> None:
        super().__init__(detail)
        self.problem = ApiProblem(kind, detail)


@dataclass(frozen=True)
class ErrorResponse:
    """An error status or an error event, with the key already taken out of its body."""

    status: int
    headers: Mapping[str, str]
    body: bytes

    @classmethod
    def from_event(cls, data: bytes) -> "ErrorResponse":
        return cls(_STATUS_OF_EVENT.get(_error_field(data, "type"), 500), {}, data)

    @property
    def message(self) -> str:
        text = _error_field(self.body, "message") or self.body.decode(errors="replace")
        return " ".join(text.encode(errors="replace").decode().split())[:500]

    @property
    def busy(self) -> bool:
        """Whether the same request may succeed after a short wait."""
        return self.status in (429, 529) and not self._exhausted and not self.closed_window

    @property
    def may_be_billed(self) -> bool:
        """Whether a server on the way gave up waiting, while the API behind it may have gone on."""
        return self.status in (502, 504, 520, 524) and (parse_object(self.body) or {}).get("type") != "error"

    @property
    def closed_window(self) -> Window | None:
        """The subscription's window for which the API turned the request away."""
        now = time.time()
        window = binding(windows_in(self.status, self.headers, now), now) if self.status == 429 else None
        return window if window and window.utilization >= 1 and not window.overage else None

    @property
    def _exhausted(self) -> bool:
        if self.status == 429 and (seconds_asked(self.headers) or 0) > LONGEST_WAIT_SECONDS:
            return True
        return self.status == 402 or (self.status in (400, 403, 429) and bool(_NO_MONEY.search(self.message)))

    def problem(self, model: str, *, main_model: bool, from_agent: bool) -> ApiProblem | None:
        """Says what the error means for the session. It is None for a side request, which can be done
        without."""
        said = f"The API answered {self.status}: {self.message}"
        if closed := self.closed_window:
            return ApiProblem("window", closed.used)
        if advice := self._advice(model, main_model):
            return ApiProblem("fatal", f"{advice} {said}")
        if self.status == 413 or (self.status == 400 and _TOO_LONG.search(self.message)):
            return ApiProblem("context", said)
        if self.status in (408, 409, 429) or self.status >= 500:
            return ApiProblem("outage", said)
        return ApiProblem("rejected", said) if from_agent and self.status not in (403, 404) else None

    def _advice(self, model: str, main_model: bool) -> str | None:
        if self.status < 500 and _NO_WORKSPACE.search(self.message):
            return "The key must name its workspace. Set ANTHROPIC_WORKSPACE_ID to that workspace's id."
        if self._exhausted:
            wait = seconds_asked(self.headers)
            when = (
                f"in {wait / 60:.0f} minutes"
                if wait
                else "once the account has credit or its limit is lifted"
            )
            return f"The account's balance is empty or its limit is reached. Run the same command {when}."
        if self.status == 401:
            return f"The API key was not accepted. Check whichever of {', '.join(CREDENTIALS)} you have set."
        if self.status in (400, 403) and _NO_ACCOUNT.search(self.message):
            return "The key's account cannot be used. Set another key."
        if self.status < 400 or self.status in (405, 407):
            return "The address does not serve the Messages API. Check ANTHROPIC_BASE_URL and the proxy."
        if self.status == 403 and main_model:
            return f"The key is not allowed to call {model}. Check its permissions."
        if main_model and (self.status == 404 or (self.status == 400 and _NO_MODEL.search(self.message))):
            return f"The model {model} is unknown. Check `agent.model` and ANTHROPIC_BASE_URL."
        return None


def seconds_asked(headers: Mapping[str, str]) -> float | None:
    """Returns the wait that a response asks for. `retry-after` holds seconds or a date."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def _error_field(body: bytes, name: str) -> str:
    try:
        return str(json.loads(body)["error"][name])
    except (ValueError, LookupError, TypeError):
        return ""
