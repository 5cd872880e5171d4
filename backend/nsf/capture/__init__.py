"""Recordings in, oriented points of the person out."""
