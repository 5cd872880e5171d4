"""Meshes and avatars as GLB, OBJ and PLY."""
