"""Answers the page's requests. One thread reads the run and another draws, so a slow plot delays no result."""

import asyncio
import base64
import hashlib
import logging
import secrets
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from html import escape
from importlib import resources
from string import Template
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from hone_ray.dashboard.details import details
from hone_ray.dashboard.follower import Follower
from hone_ray.dashboard.launch import Listener
from hone_ray.dashboard.listing import View, listing
from hone_ray.dashboard.overview import overview
from hone_ray.dashboard.painter import Painter
from hone_ray.errors import CheckpointError
from hone_ray.results import report, summary

_PAUSE, _LONGEST_PAUSE = 0.6, 10.0  # seconds between the page's requests
_SHARE = 0.1  # of a core, that following a run may take


def answer(run: Follower, listener: Listener) -> None:
    """Serve until Ctrl+C or SIGTERM. It takes over the process."""
    logging.getLogger("hone_ray").setLevel(logging.ERROR)  # each drawing would repeat its warnings
    sys.setswitchinterval(0.0005)  # or the reader waits 5 ms for the painter after each array operation
    web.run_app(
        application(run, listener.token), sock=listener.socket, print=None, access_log=None, shutdown_timeout=0.1
    )


def application(run: Follower, token: str) -> web.Application:
    painter, reading, drawing = Painter(run), ThreadPoolExecutor(1), ThreadPoolExecutor(1)
    html, policy = _page(run.title)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not secrets.compare_digest(request.query.get("token", "").encode(errors="replace"), token.encode()):
            raise web.HTTPForbidden(text="Open the whole URL that the dashboard printed, with its token.")
        return await handler(request)

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        private = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff"}
        response.headers.update({"Content-Security-Policy": policy, **private})

    async def page(request: web.Request) -> web.Response:
        return web.Response(body=html.encode(errors="replace"), content_type="text/html", charset="utf-8")

    async def state(request: web.Request) -> web.Response:
        found = await asyncio.wrap_future(reading.submit(_state, run, painter, _view(request)))
        return web.json_response(found | {"sections": _unseen(request, found["sections"])})

    async def plot(request: web.Request) -> web.Response:
        caption = request.query.get("caption", "")
        job = await asyncio.wrap_future(reading.submit(painter.job, caption, _view(request).id))
        return web.json_response(_unseen(request, {"plot": await asyncio.wrap_future(drawing.submit(job))}))

    app = web.Application(middlewares=[guard])
    app.on_response_prepare.append(add_headers)
    app.add_routes([web.get("/", page), web.get("/state", state), web.get("/plot", plot)])
    return app


def _page(title: str) -> tuple[str, str]:
    """The HTML, and a policy by which the browser runs only its script and asks no other server."""
    html, style, script = (
        (resources.files(__package__) / f"page.{end}").read_text("utf-8") for end in ("html", "css", "js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return Template(html).substitute(title=escape(title), style=report.STYLE + style, script=script), policy


def _view(request: web.Request) -> View:
    try:
        return View.model_validate(dict(request.query))
    except ValidationError as error:
        raise web.HTTPBadRequest(text="{loc[0]}: {msg}".format(**error.errors()[0])) from None


def _state(run: Follower, painter: Painter, view: View) -> dict[str, Any]:
    """The HTML of each section by its element's id, the plots' captions, and the seconds until the next request."""
    began, sections, problem = time.thread_time(), {}, ""
    was_open = run.has_run
    try:
        run.read()
        sections = overview(run) | {"listing": listing(run, view)}
        sections |= {} if view.id is None else details(run, view.id)
    except (CheckpointError, OSError) as error:
        waiting = "This is the run as it was last read." if run.has_run else "Waiting for the run."
        problem = f"{waiting} {summary.plain(str(error), 600)}"
    pause = min(max(_PAUSE, was_open * (time.thread_time() - began) / _SHARE), _LONGEST_PAUSE)
    return {
        "sections": sections,
        "plots": painter.captions(view.id) if sections else [],
        "problem": problem,
        "pause": pause,
    }


def _unseen(request: web.Request, sections: dict[str, str]) -> dict[str, tuple[str, str]]:
    """Each with its checksum, but for those whose checksums the page has sent."""
    seen = request.query.get("seen", "").split()
    sums = {name: f"{zlib.crc32((name + html).encode(errors='replace')):x}" for name, html in sections.items()}
    return {name: (sums[name], html) for name, html in sections.items() if sums[name] not in seen}
