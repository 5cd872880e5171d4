"""Depth captures made from meshes, with their ground truth, and the sample that the demo fits."""
