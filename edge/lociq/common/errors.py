"""The two ways in which input from outside can be wrong."""


class LociqError(Exception):
    """A mistake that the user can mend. The message is one line: the cause, then the remedy."""


class MalformedError(LociqError):
    """Bytes that are not the frame or the file that they claim to be."""
