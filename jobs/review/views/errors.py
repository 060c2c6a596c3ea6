"""Whatever goes wrong is said: on a page, or as text to the script that asked."""

from flask import current_app, render_template, request
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from facereduce import FacereduceError


def as_sentence(text: str) -> str:
    is_plain_word = text.partition(" ")[0].isalpha()  # and not a file's name
    return (text[:1].upper() + text[1:] if is_plain_word else text).removesuffix(".") + "."


def answer_to(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, words = error.code or 500, error.description or error.name
    elif isinstance(error, FacereduceError | OSError):
        status, words = 409, str(error)
    elif isinstance(error, OverflowError):
        status, words = 400, "A number in the request is too large."
    else:
        current_app.logger.exception("A request failed")
        status, words = 500, "Something went wrong. The terminal that runs `facereduce library review` has the details."
    if request.method == "POST":
        return Response(as_sentence(words), status, mimetype="text/plain")
    return Response(render_template("error.html", words=as_sentence(words)), status, mimetype="text/html")
