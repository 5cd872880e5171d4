"""The person's own skin colour, which keeps sleeves off hands and hands off hems.

Fingers are thin and seldom where the mesh has them, so depth cannot be relied on to tell them from what they touch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor

from nsf.geometry.mesh import smooth
from nsf.geometry.pixels import sample_image
from nsf.texture.contact import Contact
from nsf.texture.lighting import DARK
from nsf.texture.regions import Regions
from nsf.texture.settings import TextureSettings
from nsf.texture.visibility import Projection

_LEAST_EVIDENCE = 5.0  # Vertices' worth of full trust.
_SAME_SKIN = 1.5  # Of `unlikeness`.


@dataclass(frozen=True)
class Complexion:
    color: Tensor
    """(3,), with the light taken out."""
    bare: Tensor
    """(V,) bool: the hands, unless they wear gloves."""
    cuffs: Tensor
    """(V, 2) bool: the ends of the sleeves, where there are any."""


def find_complexion(
    projections: Sequence[Projection], contacts: Sequence[Contact], lights: Sequence[Tensor], regions: Regions,
    settings: TextureSettings,
) -> Complexion | None:  # fmt: skip
    """From the cheeks, or else the hands. None if neither shows a colour that skin can have."""

    def samples(region: Tensor) -> tuple[Tensor, ...]:
        """Colours, their weights, their metres from the wrist, and how free they are of other parts."""
        found = []
        for each, contact, light in zip(projections, contacts, lights, strict=True):
            chosen = region[each.seen].nonzero()[:, 0]
            vertex = each.seen[chosen]
            colors, trust = each.observe(each.places[vertex])
            weights = trust * each.quality[chosen].square()
            found.append((colors / light[vertex], weights, regions.from_wrist[vertex], contact.freedom[vertex]))
        return tuple(torch.cat(parts) for parts in zip(*found, strict=True))

    on_hands = [samples(hand) for hand in regions.hands.T]
    for colors, weights, *_ in (samples(regions.cheeks), *on_hands):
        red, green, blue = colors.T
        weights = weights * ((red > 1.05 * green) & (red > 1.1 * blue) & (green > 0.8 * blue) & (red < 2.5 * green))
        if weights.sum() > _LEAST_EVIDENCE:
            break
    else:
        return None
    color, bare, shown = _median(colors, weights), torch.zeros_like(regions.face), []
    cuffs = regions.arms & (regions.from_wrist < settings.cuff)[:, None]
    edges = torch.linspace(0, settings.cuff, 15, device="cpu")
    for side, (colors, weights, reach, freedom) in enumerate(on_hands):
        worn, shares, back, _ = samples(cuffs[:, side])
        of_cloth = shares * (1 - is_like(worn, color))
        edge = edges[((back >= edges[:, None]).float() @ (2 * of_cloth - shares)).flip(0).argmax().neg() - 1]
        edge = 0 * edge if regions.sleeved is not None and regions.sleeved[side] else edge
        cuffs[:, side] &= (regions.from_wrist >= edge) & (of_cloth.sum() > _LEAST_EVIDENCE)
        on_skin, fingers = weights * (unlikeness(colors, color, settings) < _SAME_SKIN), reach > settings.cuff
        if cuffs[:, side].any():  # A hand with the sleeve's colour that is never clear of the body is in a pocket.
            weights = weights * (1 - (1 - freedom) * is_like(colors, _median(worn, of_cloth)))
        if on_skin[fingers].sum() + _LEAST_EVIDENCE > settings.least_bare * weights[fingers].sum():
            bare |= regions.hands[:, side]
            shown.append((colors, on_skin))
    if (evidence := sum(float(weights.sum()) for _, weights in shown)) > _LEAST_EVIDENCE:
        of_hands = _median(*(torch.cat(parts) for parts in zip(*shown, strict=True)))
        color = color.lerp(of_hands, evidence / (evidence + 10 * _LEAST_EVIDENCE))
    return Complexion(color, bare, cuffs)


def without_strays(
    projection: Projection, light: Tensor, complexion: Complexion, regions: Regions, settings: TextureSettings
) -> Projection:
    """The projection, blind to all but skin on a bare hand, and to skin on its cuff and the clothes beside it."""
    seen, pixel = projection.seen, projection.pixel_size
    if not complexion.bare.any():
        return projection
    places, keep = projection.places[seen], torch.ones_like(projection.quality)
    near = torch.zeros_like(keep, dtype=torch.bool)
    for hand in (regions.hands & complexion.bare[:, None]).T:
        if hand.any():
            near |= (places - projection.places[hand].mean(0)).norm(dim=1) < settings.hand_reach / pixel
    on_hand = complexion.bare[seen]
    beside = near & regions.clothed[seen]
    expected = complexion.color * light[complexion.bare].mean(0)
    unlike = unlikeness(projection.image, expected, settings).numpy()
    # A pixel beside the edge of a finger is a mixture, and belongs to neither.
    most, least = cv2.blur(unlike, (3, 3)), cv2.erode(unlike, np.ones((5, 5), np.uint8))
    found = sample_image(
        torch.from_numpy(cv2.merge([most, least, cv2.dilate(most, np.ones((5, 5), np.uint8))])), places
    )
    # The alignment may yet move a photo, and a cuff's edge with it.
    on_skin = found[:, 0].where(regions.from_wrist[seen] > 1.2 * settings.cuff, found[:, 2])
    keep = torch.where(
        on_hand, 2 * (_SAME_SKIN - on_skin) + 0.5, torch.where(beside, 2 * (found[:, 1] - _SAME_SKIN) + 1, keep)
    )
    keep = keep.where(~complexion.cuffs.any(1)[seen], found[:, 0] + found[:, 1] - 2 * _SAME_SKIN + 0.5)
    return replace(projection, quality=projection.quality * keep.clamp(0, 1))


def with_unseen_skin(colors: Tensor, known: Tensor, complexion: Complexion, mean: Tensor) -> tuple[Tensor, Tensor]:
    """`colors` (V, 3) and where they are `known` (V,), with skin wherever little of a bare hand was seen nearby.

    What was not seen of a cuff beside the hand takes the sleeve's colour, and not the hand's.
    """
    beside = smooth(complexion.bare.float()[:, None], mean, 4)[:, 0] > 0
    for cuff in complexion.cuffs.T:
        if (cuff & known).any():
            lining = cuff & beside & ~known
            colors, known = colors.where(~lining[:, None], colors[cuff & known].median(0).values), known | lining
    unseen = complexion.bare & ~known & (smooth((known & complexion.bare).float()[:, None], mean, 8)[:, 0] < 0.1)
    return torch.where(unseen[:, None], complexion.color, colors), known | unseen


def is_like(colors: Tensor, skin: Tensor) -> Tensor:
    """From 0 to 1: that `colors` (..., 3) are of the `skin` (3,), in any light."""
    return (2 * (_SAME_SKIN - unlikeness(colors, skin, TextureSettings())) + 0.5).clamp(0, 1)


def unlikeness(colors: Tensor, skin: Tensor, settings: TextureSettings) -> Tensor:
    """How far `colors` (..., 3) are from `skin` (3,), in units of how much one person's skin varies."""
    red, green, blue = ((colors + DARK) / (skin + DARK)).log().unbind(-1)
    hue, brightness = settings.skin_spread
    chroma = ((red - (green + blue) / 2).square() + (green - blue).square()) / hue**2
    return (chroma + ((red + green + blue) / (3 * brightness)).square()).sqrt()


def _median(colors: Tensor, weights: Tensor) -> Tensor:
    ordered, order = colors.sort(0)
    return ordered.gather(0, (weights[order].cumsum(0) < weights.sum() / 2).sum(0, keepdim=True))[0]
