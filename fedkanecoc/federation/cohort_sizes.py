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


ON_CPUS = CohortSizes(16, 2048)  # enough to keep the cores busy until the end
ON_GPUS = CohortSizes(2, 32_768)  # a GPU trains a cohort's clients at once
