"""Invoice numbers."""

from quittance.errors import InvoiceError


class NumberSeries:
    def __init__(self, prefix: str, year: int) -> None:
        self._stem = f"{prefix}-{year}"
        self._issued: list[str] = []
        self._void: set[str] = set()

    def take(self) -> str:
        number = f"{self._stem}-{len(self._issued) + 1:05d}"
        self._issued.append(number)
        return number

    def void(self, number: str) -> None:
        if number not in self._issued:
            raise InvoiceError(f"{number} is not from this series")
        self._void.add(number)

    def is_void(self, number: str) -> bool:
        return number in self._void
