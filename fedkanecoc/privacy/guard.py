"""A client's own decision on whether to help unmask a total."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from filelock import FileLock

from fedkanecoc.errors import RunError
from fedkanecoc.privacy.disclosure import (
    Content,
    Policy,
    Question,
    Statement,
    check_contributors,
    check_noise,
    check_rows,
    strictest,
)
from fedkanecoc.privacy.masking import Note
from fedkanecoc.privacy.ring import Ring
from fedkanecoc.storage import write_once, write_whole

SingleReplies = Literal["none", "scores", "updates", "all"]

_ALLOWED: dict[SingleReplies, tuple[Content, ...]] = {
    "none": ("hidden",),
    "scores": ("hidden", "counts"),
    "updates": ("hidden", "counts", "update"),
    "all": ("hidden", "counts", "update", "sums", "subset"),
}
_ASKED_TWICE = (
    "it has given such a total with other clients before, and the difference would be theirs alone"
)


@dataclass
class Pledges:
    """What a client has agreed to. With a `folder`, that outlasts a crash and the run."""

    folder: Path | None = None
    _in_memory: dict[str, str] = field(default_factory=dict)

    def keep(self, subject: str, value: str) -> bool:
        """Whether this is the value that was first pledged on that subject."""
        if not self.folder:
            return self._in_memory.setdefault(subject, value) == value
        self.folder.mkdir(0o700, exist_ok=True)
        path = self.folder / _digest(subject.encode())
        with FileLock(self.folder / "lock"):
            return write_once(path, value) == value


@dataclass
class Guard:
    """The defaults are a simulated client's.

    Attributes:
        policy: Its owner's.
        single_replies: What it sends outside a total, as in the node config.
        peers: The keys of the only clients that it takes part with, if they are pinned.
        run: What it knows the run by.
        pledges: Of all runs.
        census: Where it keeps the most rows of each class that a total of this run has had.
    """

    policy: Policy = field(default_factory=Policy)
    single_replies: SingleReplies = "all"
    peers: frozenset[bytes] = frozenset()
    run: str = ""
    pledges: Pledges = field(default_factory=Pledges)
    census: Path | None = None

    def allows_single(self, content: Content) -> bool:
        return content in _ALLOWED[self.single_replies]

    def check_single(self, content: Content) -> None:
        if not self.allows_single(content):
            least = next(consent for consent, allowed in _ALLOWED.items() if content in allowed)
            raise RunError(
                f'it sends that without masks only if its node config has single-replies="{least}"'
            )

    def join(self, question: Question, ring: Ring) -> None:
        """Raises unless it may send its masked sums to that ring."""
        if self.peers and not self.peers.issuperset(ring.keys):
            raise RunError("one of the other clients' keys is not among its peers")
        if self.run and not ring.is_complete:  # it could not tell who else has answered
            raise RunError("a deployed node exchanges masks with all others")
        check_noise(question, self.policy, len(ring.keys), len(self.peers or ring.keys))
        # Within one ring, any two groups that can unmask have a member in common.
        self._pledge(self._subjects(question), "ring", _digest(*ring.keys))

    def approve(
        self,
        question: Question,
        ring: Ring,
        contributors: Collection[int],
        notes: Mapping[int, Note],
        session: bytes,
    ) -> None:
        """Raises unless the total may be seen. Otherwise no total will be that it could be
        subtracted from."""
        statements = [Statement.from_bytes(note.attachment) for note in notes.values()]
        policy = strictest([self.policy, *(statement.policy for statement in statements)])
        check_contributors(policy, len(contributors))
        check_noise(question, policy, len(contributors), len(self.peers or ring.keys))
        if question.content != "hidden":
            outcomes = np.sum([statement.outcomes for statement in statements], axis=0)
            most = self._most_seen(outcomes)
            if question.content == "update":  # whose clients may have few rows of a common class
                outcomes = most * outcomes.any(axis=0)
            check_rows(question, policy, sum(each.rows for each in statements), outcomes)

        who = _digest(*(ring.keys[party] for party in sorted(contributors)))
        self._pledge(self._subjects(question), "contributors", who)
        shares = _digest(*(note.shares.tobytes() for note in notes.values()))
        self._pledge([f"{self.run} {session.hex()}"], "shares", shares)

    def _subjects(self, question: Question) -> list[str]:
        """Two totals with a subject in common must be of the same clients."""
        subjects = [f"{self.run} {question.digest}"]
        if question.unknowns:  # such totals give rows away even if the questions differ a little
            subjects += [f"{self.run} products", question.digest]
        if self.peers and question.content == "sums":
            subjects.append(_digest(*sorted(self.peers)))
        return subjects

    def _pledge(self, subjects: list[str], aspect: str, value: str) -> None:
        if not all(self.pledges.keep(f"{aspect} {subject}", value) for subject in subjects):
            raise RunError(_ASKED_TWICE)

    def _most_seen(self, counts: np.ndarray) -> np.ndarray:
        if not self.census:
            return counts
        seen = json.loads(self.census.read_text()) if self.census.exists() else 0
        most = np.maximum(counts, seen)
        if not np.array_equal(most, seen):
            write_whole(self.census, json.dumps(most.tolist()).encode())
        return most


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()
