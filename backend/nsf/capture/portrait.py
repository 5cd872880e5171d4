"""A close-up of the person's face, taken with any camera."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ImageOps

from nsf.capture.formats.common import open_image, parsing
from nsf.capture.landmarks.networks import load_networks
from nsf.capture.landmarks.parts import find_face
from nsf.core.errors import NsfError

LONGEST_SIDE = 12_000  # Pixels: a camera of 100 million.
KEPT_SIDE = 2400  # The face is then about as large as in the largest texture.


@dataclass(frozen=True)
class Portrait:
    photo: np.ndarray
    """RGB uint8."""
    landmarks: np.ndarray
    """(468, 2) pixels."""


def read_portrait(path: str | Path) -> Portrait:
    """Of the largest face in it."""
    path = Path(path)
    with parsing(path, "a photo", "Give a JPEG or PNG file"), open_image(path, path, LONGEST_SIDE) as image:
        image.thumbnail((KEPT_SIDE, KEPT_SIDE))
        photo = np.array(ImageOps.exif_transpose(image).convert("RGB"))
    if (landmarks := find_face(load_networks(), photo)) is None:
        remedy = "Give an upright photo from the front, in which the face fills a fifth or more of the width."
        raise NsfError("shows no face.", remedy, file=path)
    return Portrait(photo, landmarks)
