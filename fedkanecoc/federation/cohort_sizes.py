"""How many rows make a cohort."""

from typing import NamedTuple


class CohortSizes(NamedTuple):
    wanted: int  # so many cohorts share the rows
    most_rows: int  # at which a cohort is full, however many that makes
    fewest_rows: int = 0

    def doubled(self) -> "CohortSizes":
        """Where making and adding a cohort's sums costs much, beside the work on its rows."""
        return self._replace(wanted=max(self.wanted // 2, 1), most_rows=2 * self.most_rows)

    def rows_of_each(self, all_rows: int) -> float:
        return max(self.fewest_rows, min(all_rows / self.wanted, self.most_rows))


USUAL = CohortSizes(16, 2048)  # enough to keep the cores busy until the end
_SIDE_BY_SIDE = CohortSizes(4, 32_768)
_FEWEST_SIDE_BY_SIDE = 64  # clients of a round; fewer gain more from being spread over the workers


def sizes_on_gpus(clients_per_round: int) -> CohortSizes:
    """A GPU trains a large cohort's clients at once."""
    return _SIDE_BY_SIDE if clients_per_round >= _FEWEST_SIDE_BY_SIDE else USUAL
