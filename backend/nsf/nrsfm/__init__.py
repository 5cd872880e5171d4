"""A deforming mesh with shape keys from 2D tracks or a video: neural non-rigid structure from motion.

`fit.reconstruct_video` gives a `model.DeformingMesh`; `frozen`, `plot` and `glb` take one.
"""
