"""Motion files, and fitting them to an avatar's skeleton."""
