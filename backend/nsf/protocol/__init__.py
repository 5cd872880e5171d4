"""The messages between Blender and `nsf serve`. Blender imports this package, so it needs only NumPy.

Each request is answered by any number of `Status` and `Note` messages, then by its reply or a `Failure`. Geometry is
in Blender's frame: metres, z up, the rest pose facing -y.
"""

# A message can be received once its class has been defined.
from nsf.protocol import avatars, captures, cloth, common, exports, motions, videos  # noqa: F401
