"""Runs an `async def` objective."""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_loops = threading.local()  # a thread keeps its loop, since sessions and semaphores are bound to one


def result_of(awaitable: Awaitable[Any]) -> Any:
    if not hasattr(_loops, "loop") or _loops.loop.is_running():
        _loops.loop = asyncio.new_event_loop()
    loop = _loops.loop
    task = asyncio.ensure_future(awaitable, loop=loop)
    try:
        _finish(loop, task)
    finally:
        if not task.done():  # a signal came, and its `finally` blocks have yet to run
            loop.call_soon_threadsafe(task.cancel)
            _finish(loop, task)
    return task.result()


def _finish(loop: asyncio.AbstractEventLoop, task: asyncio.Future[Any]) -> None:
    with contextlib.suppress(RuntimeError):
        asyncio.get_running_loop()
        # A notebook's thread runs a loop already, and cannot run a second.
        with ThreadPoolExecutor(1) as helper:
            try:
                return helper.submit(_finish, loop, task).result()
            finally:
                loop.call_soon_threadsafe(task.cancel)
    loop.run_until_complete(asyncio.wait([task]))
