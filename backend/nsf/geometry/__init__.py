"""Rotations, meshes, nearest neighbours and rasterising: nothing here knows about people."""
