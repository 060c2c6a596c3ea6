"""An image whose pixels lie in an array, so that a decoder can write where they are needed."""

import numpy as np
from PIL import Image


class ArrayImage(Image.Image):
    """RGB, over int32 [height, width]. As in Pillow's own memory, a pixel's fourth byte is unused."""

    def __init__(self, pixels: np.ndarray) -> None:
        super().__init__()
        self._mode, self._size = "RGB", (pixels.shape[1], pixels.shape[0])
        # `frombuffer` maps the same memory, but as RGBX, which few of Pillow's functions take.
        self.im = Image.core.map_buffer(pixels, self.size, "raw", 0, ("RGB", 0, 1))

    @staticmethod
    def blank(width: int, height: int) -> "ArrayImage":
        """NumPy asks the system for large pages and Pillow does not, which is a fifth of decoding a camera's JPEG."""
        return ArrayImage(np.zeros((height, width), np.int32))
