"""An output that has no stored form, such as a model, on its way from a worker to the script."""

from __future__ import annotations

import contextlib
import pickle
from typing import Any

_UNREAD = object()


class Kept:
    """It is pickled once, and unpickled only if the script asks for it. It never reaches a checkpoint."""

    def __init__(self, value: Any = _UNREAD) -> None:
        self._value, self._pickled = value, b""

    def get(self) -> Any:
        """Raises if the object could not be pickled, or cannot be unpickled here."""
        if self._value is _UNREAD:
            if not self._pickled:
                raise pickle.PicklingError("it cannot be pickled")
            self._value, self._pickled = pickle.loads(self._pickled), b""
        return self._value

    def __reduce__(self) -> Any:
        import cloudpickle

        for dumps in pickle.dumps, cloudpickle.dumps:  # by name first, so that the script's classes stay its own
            if self._value is not _UNREAD and not self._pickled:
                with contextlib.suppress(Exception):
                    self._pickled = dumps(self._value)
        return Kept, (), {"_pickled": self._pickled}
