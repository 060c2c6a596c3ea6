from dataclasses import dataclass

from facereduce.models.core.errors import ModelError

LEAST_PIXELS = 12  # P-Net's window: for less, photos would have to be enlarged


@dataclass(frozen=True)
class MinFace:
    """The smallest face to look for: so many pixels, or that share of a photo's shorter side if it is more."""

    least: float = 20
    share: float = 0

    @classmethod
    def parse(cls, text: str | float) -> "MinFace":
        try:
            number = float(str(text).strip().removesuffix("%"))
        except ValueError:
            number = 0
        if str(text).strip().endswith("%") and 0 < number <= 100:
            return cls(LEAST_PIXELS, number / 100)
        if "%" not in str(text) and LEAST_PIXELS <= number < 1e6:
            return cls(number)
        raise ModelError(f"--min-face takes {LEAST_PIXELS} or more pixels, or a share such as 2%, not {text!r}")

    def pixels(self, shorter_side: int) -> float:
        return max(self.least, self.share * shorter_side)
