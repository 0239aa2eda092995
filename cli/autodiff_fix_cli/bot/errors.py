"""What can stop the bot."""


class BotError(Exception):
    """The run cannot go on. The message says why, and what to do."""


class Forbidden(BotError):
    """The token may not do this."""


class Rejected(BotError):
    """The host refused the content of a request, and kept none of it."""


class Superseded(BotError):
    """The pull request has moved on from the commit that this job is about."""
