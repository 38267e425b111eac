"""The carrier of Pillow's images.

Their own pickling would read a lazy image, and forget its file, its format and its frames.
"""

import io
from typing import Any

from PIL import Image

from ...carry.api import Packing, blank, rebuilder
from ...carry.reducer_helpers import TableCarrier, built, by_attributes


def _reduce_pixels(core: Any, packing: Packing) -> Any:
    return _pixels, (Image.Image()._new(core).__getstate__(),)


@rebuilder("PIL.pixels")
def _pixels(state: Any) -> Any:
    image = Image.Image()
    image.__setstate__(state)
    image.load()  # which gives the pixels their palette
    return image.im


def _reduce_drawing(drawing: Any, packing: Packing) -> Any:
    return built(blank, (type(drawing),), {**vars(drawing), "draw": None}, _finish_drawing)


@rebuilder("PIL.finish_drawing")
def _finish_drawing(drawing: Any, state: dict[str, Any]) -> None:
    blends = int(state["mode"] != state["im"].mode)
    vars(drawing).update(state, draw=Image.core.draw(state["im"], blends))


def _reduce_font(font: Any, packing: Packing) -> Any:
    """Reduce a font that was read from a stream by its bytes, since the stream is used up."""
    if not hasattr(font, "font_bytes"):
        return NotImplemented
    return type(font), (io.BytesIO(font.font_bytes), font.size, font.index, font.encoding, font.layout_engine)


CARRIER = TableCarrier(
    {
        "PIL.Image": by_attributes,
        "builtins.ImagingCore": _reduce_pixels,
        "PIL.ImageDraw": _reduce_drawing,
        "PIL.FreeTypeFont": _reduce_font,
    }
)
