"""Poses, body shape and joints from depth."""
