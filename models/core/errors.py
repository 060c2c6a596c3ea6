class ModelError(Exception):
    """A device, weights file or gallery that cannot be used. The message is written for the user."""


class BadPhoto(Exception):
    """Bytes that are not a usable photo."""


class DeviceError(RuntimeError):
    """The card failed while a photo was being decoded, which is no fault of the photo."""
