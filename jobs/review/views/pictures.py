"""Photos, and the crops that no update has cut yet. The other crops are inside their page."""

from flask import Blueprint
from werkzeug import Response

from facereduce.jobs.review import pictures, tiles
from facereduce.jobs.review.views.shared import parsed, reading
from facereduce.models.core.errors import BadPhoto

views = Blueprint("pictures", __name__)


@views.get("/photos/<digest>/<any(small, large):size>.jpg")
def photo(digest: str, size: str) -> Response:
    with reading() as store:
        return _answer(pictures.of_photo(store, digest, pictures.SIZES[size]), caching="private, max-age=3600")


@views.get("/faces/<key>.jpg")
def face(key: str) -> Response:
    parsed(tiles.id_in, key)
    with reading() as store:
        return _answer(pictures.of_face(store, key), caching="no-store")


def _answer(jpeg: bytes | BadPhoto, caching: str) -> Response:
    if isinstance(jpeg, BadPhoto):
        return Response(str(jpeg), 404, mimetype="text/plain")
    return Response(jpeg, mimetype="image/jpeg", headers={"Cache-Control": caching})
