"""`library review`: the app, and its server on loopback."""

import logging
import socket
import sys
import threading
import webbrowser
from base64 import b64encode
from contextlib import closing
from datetime import datetime

from flask import Flask
from jinja2 import StrictUndefined
from waitress import create_server

from facereduce import FacereduceError
from facereduce.jobs.library.wording import action_in_words, plural
from facereduce.jobs.review.guard import Guard
from facereduce.jobs.review.services import Services
from facereduce.jobs.review.views import errors, faces, groups, history, people, photos, pictures, state
from facereduce.jobs.review.views.shared import link
from facereduce.models.pipeline.catalogue import Path
from facereduce.toolkit import printable

THREADS = 12  # a browser asks for six pictures at once


class Server:
    def __init__(self, folder: Path, port: int = 0) -> None:
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise FacereduceError(f"port {port} cannot be used: {error.strerror}. Give another --port.") from None
        self.port, self.services = listener.getsockname()[1], Services(folder)
        prefix = f"/{self.services.library.identity}"
        self.app = _app(self.services, prefix)
        self._guard = Guard(self.app, prefix, self.port)
        self._server = create_server(
            self.app, sockets=[listener], threads=THREADS, max_request_body_size=photos.MOST_UPLOAD_BYTES + 1
        )
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)

    def address(self, for_one_use: bool = False) -> str:
        return f"http://127.0.0.1:{self.port}/?token={self._guard.new_ticket() if for_one_use else self._guard.token}"

    def run(self) -> None:
        """Until it is interrupted."""
        self._server.run()

    def close(self) -> None:
        self._server.close()
        self.services.close()


def serve(folder: Path, port: int = 0, opens_browser: bool = True) -> None:
    with closing(Server(folder, port)) as server:
        print(server.address(), flush=True)
        print("Open that address to review the library. Ctrl-C ends it.", file=sys.stderr)
        if opens_browser:
            threading.Thread(target=webbrowser.open, args=[server.address(for_one_use=True)], daemon=True).start()
        server.run()


def _app(services: Services, prefix: str) -> Flask:
    app = Flask(str(__package__), static_url_path=f"{prefix}/static")
    app.config["SEND_FILE_MAX_AGE_DEFAULT"] = 300  # seconds, for scripts and styles
    app.extensions["services"] = services
    app.jinja_options = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.globals |= {"library_name": printable(services.library.location.name), "link": link}
    app.jinja_env.filters |= {
        "of": plural,
        "thousands": "{:,}".format,
        "in_words": action_in_words,
        "sentence": errors.as_sentence,
        "base64": lambda data: b64encode(data).decode(),
        "clock": lambda seconds: f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M}",
    }
    for module in faces, groups, history, people, photos, pictures, state:
        app.register_blueprint(module.views, url_prefix=prefix)
    app.register_error_handler(Exception, errors.answer_to)
    return app
