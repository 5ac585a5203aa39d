"""Makes a picture fit the API: upright, small enough, and in parts if it is long."""

import io
from math import ceil
from typing import TYPE_CHECKING

from agent_core.errors import Problem
from agent_core.util.language import tr

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

MAX_PIXELS = 120_000_000
LONGEST_SIDE = 2000  # the API's limit once a conversation holds many pictures
MAX_BYTES = 2**20  # each picture is sent again with every later request
#: A picture that is this many times as long as wide is cut into parts. One phone screen is not.
LONG = 2.5
MAX_PARTS, PART_WIDTH, OVERLAP = 12, 1400, 60
PART_PIXELS, PART_LENGTH = 1_150_000, 1560  # the API shrinks what is larger, for some models
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP")  # that the API takes


def shown(data: bytes) -> tuple[str, list[tuple[str, bytes]]]:
    """A caption, and the media type and bytes of the picture or of each of its parts."""
    from pi_heif import register_heif_opener
    from PIL import ExifTags, Image, ImageOps

    register_heif_opener(thumbnails=False, decode_threads=1)
    Image.MAX_IMAGE_PIXELS = None  # checked below, with a better message
    with Image.open(io.BytesIO(data), formats=(*_FORMATS, "BMP", "TIFF", "AVIF", "HEIF")) as opened:
        if opened.width * opened.height > MAX_PIXELS:
            limit = MAX_PIXELS // 10**6
            raise Problem(tr("It has over {most} megapixels. Send a smaller copy.", most=limit))
        kind, about = str(opened.format), f"A picture of {opened.width} by {opened.height} pixels"
        width, length = sorted(opened.size)
        in_parts = length > max(LONGEST_SIDE, LONG * width)
        side = _length_in_parts(width, length) if in_parts else LONGEST_SIDE
        opened.thumbnail((side, side))
        opened.load()
        fits = length <= LONGEST_SIDE and len(data) <= MAX_BYTES and kind in _FORMATS
        if fits and opened.getexif().get(ExifTags.Base.Orientation, 1) == 1:
            return f"{about}.", [(f"image/{kind.lower()}", data)]
        upright = ImageOps.exif_transpose(opened).convert("RGBA")
    picture = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
    parts = _cut(picture) if in_parts else [picture]
    if len(parts) > 1:
        about += f", shown in {len(parts)} parts that overlap a little"
    most = min(MAX_BYTES, 4 * MAX_BYTES // len(parts))
    return f"{about}.", [("image/jpeg", _jpeg(part, most)) for part in parts]


def _step(width: int) -> int:
    """From the start of one part to that of the next."""
    return min(PART_LENGTH, PART_PIXELS // max(width, 1)) - OVERLAP


def _length_in_parts(width: int, length: int) -> int:
    """The length to shrink a long picture to: the greatest that MAX_PARTS can hold."""
    scale = min(1, PART_WIDTH / width)
    while length * scale > MAX_PARTS * _step(ceil(width * scale)):
        scale *= 0.97
    return int(length * scale)


def _cut(picture: "Picture") -> list["Picture"]:
    width, length = sorted(picture.size)
    step, tall = _step(width), picture.height > picture.width
    spans = [(at, min(at + step + OVERLAP, length)) for at in range(0, length - OVERLAP, step)]
    return [picture.crop((0, a, width, b) if tall else (a, 0, b, width)) for a, b in spans]


def _jpeg(picture: "Picture", most: int) -> bytes:
    for quality in (85, 60, 30, 10):
        picture.convert("RGB").save(saved := io.BytesIO(), "JPEG", quality=quality)
        if saved.tell() <= most:
            break
    return saved.getvalue()
