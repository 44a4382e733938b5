"""The words for a value that is missing."""

MISSING = frozenset({"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "?"})

# Among text these may be categories, as in a test result of - or a medication of none.
MISSING_AMONG_NUMBERS = MISSING | {
    *("-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "...", "??", "none", "nil"),
    *("missing", "unknown", "unk", "nd", "n.d.", "n/d", "n.a", "nk", "pending", "refused"),
    *(f"not {word}" for word in ("applicable", "available", "done", "known", "measured")),
    *("not recorded", "not tested", "no data", "#div/0!", "#null!", "#num!", "#ref!", "#value!"),
}


def is_missing_number(cell: str) -> bool:
    return cell.lower() in MISSING_AMONG_NUMBERS
