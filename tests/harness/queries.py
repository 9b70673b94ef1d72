"""The query helpers that sessions on every kind of database share."""

import itertools
from typing import Any, Self

Row = tuple[Any, ...]
_numbers = itertools.count(1)


def unique_name(prefix: str) -> str:
    """A name that this process has not used before, for a database or a role."""
    return f"{prefix}_{next(_numbers)}"


class Queries:
    """A connection in autocommit mode. Without parameters, `sql` may be a script, and `%` means itself."""

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        """The rows of the last statement."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def run(self, sql: str, *parameters: object) -> None:
        self.rows(sql, *parameters)

    def column(self, sql: str, *parameters: object) -> list[Any]:
        """The values of the only column."""
        return [value for (value,) in self.rows(sql, *parameters)]

    def value(self, sql: str, *parameters: object) -> Any:
        """The only value of the only row."""
        (value,) = self.column(sql, *parameters)
        return value

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
