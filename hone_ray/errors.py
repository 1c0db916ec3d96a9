"""The exceptions that users catch or raise."""

import difflib
from collections.abc import Iterable


class InfeasibleSearchSpace(ValueError):
    """The constraints leave nothing to search, or too little to find."""


class ExhaustedSearchSpaceError(RuntimeError):
    """Every point has been handed out."""


class EvaluationFailed(Exception):
    """Raise this in an objective for a point that has no value. It makes a failed row and is never taken for a bug."""


class ObjectiveError(RuntimeError):
    """The objective keeps raising, or never succeeded. The message holds its traceback."""


class CheckpointError(ValueError):
    """A stored run cannot be read, written or continued."""


def suggest(word: object, known: Iterable[str]) -> str:
    """The end of an error message about an unknown name: the nearest right one, or all of them."""
    names = list(known)
    nearest = difflib.get_close_matches(str(word), names, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Known: {', '.join(names[:30])}."
