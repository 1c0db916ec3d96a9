"""Errors that say where in a file they are."""

import contextlib
from collections.abc import Iterator

from hone_ray.errors import CheckpointError


@contextlib.contextmanager
def about(place: object) -> Iterator[None]:
    """Put a key, a file or a line in front of whatever is wrong with it, and raise that as a ValueError."""
    try:
        yield
    except CheckpointError as error:
        raise ValueError(f"{place}: {error}") from None
    except OSError as error:
        file = "it" if str(error.filename) == str(place) else error.filename
        raise ValueError(f"{place}: cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise ValueError(f"{place}: {error}. Save it as UTF-8") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"{place}: {error}") from None
