"""Payment terms."""

import calendar
from dataclasses import dataclass
from datetime import date, timedelta


@dataclass(frozen=True)
class Terms:
    days: int = 30
    end_of_month: bool = False

    def due(self, issued: date) -> date:
        start = issued
        if self.end_of_month:
            start = issued.replace(day=calendar.monthrange(issued.year, issued.month)[1])
        return start + timedelta(days=self.days)


NET_30 = Terms(30)
