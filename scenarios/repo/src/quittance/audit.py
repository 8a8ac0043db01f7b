"""A trail of who did what."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Event:
    at: datetime
    actor: str
    action: str
    subject: str


class AuditTrail:
    def __init__(self) -> None:
        self._events: list[Event] = []

    def record(self, actor: str, action: str, subject: str, *, now: datetime) -> None:
        self._events.append(Event(now, actor, action, subject))

    def about(self, subject: str) -> list[Event]:
        return [event for event in self._events if event.subject == subject]

    def expired(self, years: int, *, now: datetime) -> list[Event]:
        """Return the events whose calendar year ended more than this many years ago."""
        return [event for event in self._events if event.at.year + years < now.year]
