"""A web server on the loopback address that serves a folder, and fails in the ways it is told."""

import itertools
import re
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

FAULTS = ("error", "hang up", "short", "busy")


class Served(NamedTuple):
    path: str
    query: str
    size: int


@dataclass
class Site:
    """What the server does. It can be changed while it runs."""

    folder: Path
    url: str = ""
    delay_s: float = 0
    fails_every: int = 0
    faults: tuple = FAULTS
    """Those that the failing requests have, in turn."""
    serves_ranges: bool = True
    has_tags: bool = True
    has_times: bool = True
    query: str | None = None
    """If it is set, a request with another query is refused."""
    authorization: str | None = None
    before: object = None
    """Called with the path of each request. It may return a status with which to refuse it."""
    served: list = field(default_factory=list)
    failed: int = 0

    @property
    def bytes_sent(self):
        return sum(request.size for request in self.served)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        site, number = self.server.site, next(self.server.numbers)
        path, _, query = self.path.partition("?")
        path, file = unquote(path), site.folder / unquote(path).lstrip("/")
        time.sleep(site.delay_s)
        fault = None
        if site.fails_every and number % site.fails_every == 0:
            fault = site.faults[number // site.fails_every % len(site.faults)]
            site.failed += 1
        is_denied = site.query not in (None, query)
        is_denied |= site.authorization not in (None, self.headers["Authorization"])
        status = (site.before and site.before(path)) or {"error": 500, "busy": 503}.get(fault)
        status = status or (403 if is_denied else None)
        status = status or (None if file.is_file() and ".." not in path else 404)
        if fault == "hang up":
            self.close_connection = True
        elif status:
            # Real servers quote the request too, signature and all.
            self.answer(status, f"<Error>{self.path}</Error>".encode())
        else:
            status, content, headers = self.read_file(file)
            site.served.append(Served(path, query, len(content)))
            self.answer(status, content, headers, is_short=fault == "short")

    def read_file(self, file):
        site, status = self.server.site, file.stat()
        start, stop, headers = 0, status.st_size, {}
        if site.has_tags:
            headers["ETag"] = f'"{status.st_mtime_ns}-{status.st_size}"'
        if site.has_times:
            headers["Last-Modified"] = formatdate(status.st_mtime, usegmt=True)
        wanted = site.serves_ranges and re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if wanted:
            start, stop = int(wanted[1]), min(int(wanted[2]) + 1, stop)
            if start >= stop:
                return 416, b"", {}
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{status.st_size}"
        with file.open("rb") as stream:
            stream.seek(start)
            return 206 if wanted else 200, stream.read(stop - start), headers

    def answer(self, status, content, headers=None, is_short=False):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.close_connection |= is_short
        content = content[: len(content) // 2] if is_short else content
        self.end_headers()
        self.wfile.write(content)

    def handle(self):
        with suppress(ConnectionError):  # The client has given up.
            super().handle()

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def serving(folder, **settings):
    """Yield the ``Site`` of a server that runs within the block."""
    with Server(("127.0.0.1", 0), Handler) as server:
        server.site = Site(folder, f"http://127.0.0.1:{server.server_port}", **settings)
        server.numbers = itertools.count(3)  # Even a job of three requests meets a fifth.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.site
        finally:
            server.shutdown()
