"""One reader for each kind of recording. Each takes a path and the user's `Hints`, and returns a `Capture`."""
