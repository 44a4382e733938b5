"""Which totals may be seen. A data owner sets a policy, and each node that helps to unmask a total
holds it to the strictest policy of those who have contributed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from fedkanecoc.errors import RunError
from fedkanecoc.shares import FEWEST_MASKED, count_share

# What a query's reply holds, from the least telling to the most:
#   hidden    only what is masked or differentially private
#   counts    rows by class, or scores on held-out rows
#   update    a model that was trained on the client's rows
#   sums      of those rows' values
#   subset    products of some of those rows, which may be few
Content = Literal["hidden", "counts", "update", "sums", "subset"]


class Policy(NamedTuple):
    """As the keys of a node config with the same names. These defaults are a simulated client's."""

    min_nodes: int = FEWEST_MASKED
    min_rows: int = 0
    rows_per_unknown: float = 0
    dp_colluders: float = 0


def strictest(policies: Sequence[Policy]) -> Policy:
    nodes, rows, rows_per_unknown, colluders = np.max(policies, axis=0).tolist()
    return Policy(int(nodes), int(rows), rows_per_unknown, colluders)


@dataclass(frozen=True)
class Question:
    """What a masked sum is about. Each client works it out from the query that it was sent."""

    digest: str  # of the query and the model
    content: Content
    unknowns: int  # the columns of its products of rows, if it has any
    noise_sharers: int  # the clients whose noise makes up a whole one, if it has any


class Statement(NamedTuple):
    """What a contributor tells the others about a sum, and not the server."""

    policy: Policy
    rows: int
    outcomes: np.ndarray  # as `count_outcomes` gives them

    def to_bytes(self) -> bytes:
        return np.array([*self.policy, self.rows, *self.outcomes.flat], "<f8").tobytes()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Statement":
        policy, [rows], counts = np.split(np.frombuffer(content, "<f8"), [_FIELDS, _FIELDS + 1])
        return cls(Policy(*policy), int(rows), counts.reshape(2, -1))


_FIELDS = len(Policy._fields)


def count_outcomes(counts: np.ndarray, known: np.ndarray) -> np.ndarray:
    """2 x findings: the rows with each, and without it. For classes, which have no `known`, both
    are the class's rows."""
    return np.stack([counts, known - counts if len(known) else counts])


def rare_classes(outcomes: np.ndarray, policy: Policy) -> list[int]:
    """Those whose sum would be too nearly a single row."""
    return np.flatnonzero(outcomes.any(axis=0) & (outcomes.min(axis=0) < policy.min_rows)).tolist()


def check_noise(question: Question, policy: Policy, contributors: int, members: int) -> None:
    """`members` is the number of clients of which a share may collude."""
    honest = max(1, contributors - count_share(members, policy.dp_colluders))
    if question.noise_sharers > honest:
        raise RunError(
            f"the noise was shared among {question.noise_sharers} clients, and under the nodes' "
            f"dp-colluders only {honest} count"
        )


def check_contributors(policy: Policy, contributors: int) -> None:
    if contributors < policy.min_nodes:
        raise RunError(
            f"a total of {contributors} clients would say too much about each, and the nodes' "
            f"min-nodes is {policy.min_nodes}"
        )


def check_rows(question: Question, policy: Policy, rows: int, outcomes: np.ndarray) -> None:
    if question.content == "subset" and policy.rows_per_unknown:
        raise RunError("the products of only some rows could give those away")
    if question.content != "counts" and rare_classes(outcomes, policy):
        raise RunError(f"a class has fewer rows than the nodes' min-rows, {policy.min_rows}")
    if question.unknowns * policy.rows_per_unknown > rows:
        raise RunError(
            f"the products of {question.unknowns:,} columns would give its {rows:,} rows away; "
            f"the nodes' rows-per-unknown is {policy.rows_per_unknown:g}"
        )
