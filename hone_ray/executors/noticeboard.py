"""Where workers leave news for one another. On Ray it is an actor that travels by value, so it imports none of ours."""

import os

Bookmark = tuple[bytes | None, int]  # a board's name, and how many of its notices have been read


class Noticeboard:
    def __init__(self) -> None:
        self._name = os.urandom(8)  # differs after a restart
        self._notices: list[tuple[bytes, bytes]] = []

    def swap(self, sender: bytes, news: bytes | None, read: Bookmark | None) -> tuple[bytes, int, list[bytes]] | None:
        """Leave news, if any. Given a bookmark, returns a new one and the others' news since."""
        if news:
            self._notices.append((sender, news))
        if read is None:
            return None
        first = read[1] if read[0] == self._name else 0
        unread = self._notices[first:]
        return self._name, first + len(unread), [news for author, news in unread if author != sender]
