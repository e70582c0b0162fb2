"""The web server of `microgrid play`. It serves only a browser on the same machine."""

import contextlib
import socket
import sys
import threading
import webbrowser
from collections.abc import Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import PurePath
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import urlencode

from microgrid.playground import page
from microgrid.playground.worker import Worker

MOST_BYTES = 200_000  # in a request
MOST_SECONDS = 10.0  # to send a request, and again to answer it

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".json": "application/json",
}


def serve(
    values: Mapping[str, str], formula: str = "", port: int = 0, no_browser: bool = False
) -> None:
    """Serve the playground until Ctrl+C. If a formula is given, the page opens on it."""
    try:
        server = Server(port)
    except (OSError, OverflowError) as error:
        raise RuntimeError(f"cannot listen on port {port}: {error}") from None
    with server:
        lesson = {"f": formula} | {f".{name}": text for name, text in values.items()}
        url = f"{server.url}#{urlencode(lesson)}" if formula else server.url
        print(f"The playground is at {url}  (Ctrl+C stops it)", flush=True)
        if not no_browser:  # which waits, for some browsers, until they close
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        server.serve_forever()


class Server(ThreadingTCPServer):
    """The playground's server, on 127.0.0.1. Port 0 takes any free port.

    It does not extend HTTPServer, which looks up the host's name and can be slow to start.
    """

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # there, it would share a port that is in use

    def __init__(self, port: int = 0, seconds: float = MOST_SECONDS) -> None:
        self.files, self.seconds, self.worker = page.files(), seconds, Worker(seconds)
        super().__init__(("127.0.0.1", port), _Handler)
        self.server_port = self.server_address[1]
        suffix = "" if self.server_port == 80 else f":{self.server_port}"  # as browsers write it
        self.hosts = [f"127.0.0.1{suffix}", f"localhost{suffix}"]
        self.url = f"http://{self.hosts[0]}/"

    def server_close(self) -> None:
        self.worker.stop()
        super().server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Report an error in a request, unless the browser merely closed the connection."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    """Serves the page's files on GET, and answers on POST /answer."""

    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # or each answer would wait 40 ms for an acknowledgement

    def handle_one_request(self) -> None:
        """Handle a request, and hang up if it takes too long to arrive."""
        # A socket's own timeout starts afresh with each byte, so it bounds nothing.
        self._deadline = threading.Timer(self.server.seconds, self._hang_up)
        self._deadline.daemon = True
        self._deadline.start()
        try:
            super().handle_one_request()
        finally:
            self._deadline.cancel()

    def do_GET(self) -> None:
        name = self.path.partition("?")[0].removeprefix("/") or "index.html"
        if not self._is_own_page():
            self.send_error(HTTPStatus.FORBIDDEN, explain=f"Open {self.server.url}")
        elif name not in self.server.files:
            self.send_error(HTTPStatus.NOT_FOUND)
        else:
            self._send(self.server.files[name], _TYPES[PurePath(name).suffix])

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not self._is_own_page():
            self.send_error(HTTPStatus.FORBIDDEN)
        elif self.path != "/answer":
            self.send_error(HTTPStatus.NOT_FOUND)
        elif not length.isdecimal():
            self.send_error(HTTPStatus.LENGTH_REQUIRED)
        elif float(length) > MOST_BYTES:
            self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        else:
            request = self.rfile.read(int(float(length))).decode(errors="replace")
            self._deadline.cancel()
            self._send(self.server.worker.answer(request), _TYPES[".json"])

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since dragging a slider would fill the terminal with requests."""

    def _is_own_page(self) -> bool:
        """Whether the request comes from the playground's own page.

        The Host header guards against DNS rebinding, and Origin against requests from other sites.
        """
        host, origin = self.headers.get("Host"), self.headers.get("Origin")
        is_own_origin = origin == f"http://{host}" or (origin is None and self.command == "GET")
        return is_own_origin and host in self.server.hosts

    def _hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)

    def _send(self, text: str, kind: str) -> None:
        body = text.encode()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("X-Frame-Options", "DENY")
        self.end_headers()
        self.wfile.write(body)
