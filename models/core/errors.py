class ModelError(Exception):
    """A device, weights file or gallery that cannot be used. The message is written for the user."""


class BadPhoto(Exception):
    """Bytes that are not a usable photo."""
