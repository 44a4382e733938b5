"""Gathering all that is wrong with a table, so that it can be mended in one go."""

from collections.abc import Sequence

from fedkanecoc.errors import RunError

_MOST_SHOWN, _PLACES_SHOWN = 50, 5


class Faults:
    def __init__(self) -> None:
        self.texts: list[str] = []

    def add(self, text: str) -> None:
        self.texts.append(text)

    def add_cells(self, places: Sequence[str], column: str, problem: str) -> None:
        """`problem` is that of the first of these rows. The others have one of its kind."""
        first, *others = places
        text = f"{first}, column {column!r}: {problem}"
        if others:
            more = len(others) - _PLACES_SHOWN
            text += f"; likewise {', '.join(others[:_PLACES_SHOWN])}"
            text += f" and {more:,} more" if more > 0 else ""
        self.add(text)

    def check(self) -> None:
        if len(self.texts) == 1:
            raise RunError(self.texts[0])
        if self.texts:
            shown = "".join(f"\n- {text}" for text in self.texts[:_MOST_SHOWN])
            raise RunError(f"it has {len(self.texts):,} faults:{shown}")
