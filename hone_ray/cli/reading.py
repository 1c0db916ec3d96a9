"""What reading a study file and reading a CSV file share."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def about(place: object) -> Iterator[None]:
    """Put a key, a file or a line in front of whatever is wrong with it."""
    try:
        yield
    except OSError as error:
        file = "it" if str(error.filename) == str(place) else error.filename
        raise ValueError(f"{place}: cannot read {file}: {error.strerror}") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"{place}: {error}") from None


def decode(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8 text. Save the file as UTF-8") from None
