"""Sorts clients' errors into those that a fault may cause, and the rest."""

from typing import Self

LOST, SILENT = "connection lost", "no answer"
CONFLICT, STORAGE, CANCELED, TIMED_OUT = "conflict", "storage", "canceled", "timed out"
# With SQLSTATE and MySQL's numbers.
_KINDS = {
    LOST: ("2003", "2006", "2013"),
    "engine or registry unavailable": ("08S01", "08004", "1053"),
    "session gone": ("HY010", "4031"),
    CONFLICT: ("40001", "1213"),
    STORAGE: ("58030", "1030"),
    CANCELED: ("HY008", "1317"),
    TIMED_OUT: ("HYT00", "3024"),
}


class Failure(Exception):
    def __init__(self, kind: str, message: str) -> None:
        super().__init__(f"{kind}: {message}")
        self.kind = kind

    @classmethod
    def coded(cls, code: object, message: str) -> Self:
        return cls(next((it for it, codes in _KINDS.items() if str(code) in codes), f"code {code}"), message)

    @classmethod
    def of_connection(cls, error: Exception) -> Self:
        return cls(SILENT if "timed out" in str(error) or "timeout" in str(error) else LOST, repr(error))

    @property
    def is_excused(self) -> bool:
        return self.kind in _KINDS and self.kind != TIMED_OUT

    @property
    def did_nothing(self) -> bool:
        return self.kind in (CONFLICT, STORAGE, CANCELED) and "took effect" not in str(self)
