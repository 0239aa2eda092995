"""The error of a check that cannot start."""


class VerifyError(Exception):
    """The interpreter, the device or the command that was asked for cannot be used."""
