"""Images. Their own pickling would read a lazy one, and forget its file, its format and its frames."""

from typing import Any

from PIL import Image

from ..carrier import Packing, rebuilder
from ..resources import TableCarrier, by_attributes


def _reduce_pixels(core: Any, packing: Packing) -> Any:
    return _pixels, (Image.Image()._new(core).__getstate__(),)


@rebuilder("PIL.pixels")
def _pixels(state: Any) -> Any:
    image = Image.Image()
    image.__setstate__(state)
    image.load()  # which gives the pixels their palette
    return image.im


CARRIER = TableCarrier({"PIL.Image": by_attributes, "builtins.ImagingCore": _reduce_pixels})
