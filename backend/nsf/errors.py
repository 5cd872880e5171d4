"""The two ways in which work stops without a bug being the cause."""


class NsfError(Exception):
    """Something the user can put right. The message is one line: the file, the cause and the remedy."""


class Cancelled(Exception):
    """Raised by a progress listener to stop the work."""
