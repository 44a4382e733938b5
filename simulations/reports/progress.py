"""What a run tells while it trains."""


class Reporter:
    """Says nothing. Subclasses show a bar or write a log."""

    def step(self, unit: str, done: float, total: int, score: float | None) -> None:
        """`done` of `total` rounds, epochs, clients or cells, and the validation score if any."""

    def note(self, text: str) -> None:
        """Something to know that does not end the run."""
