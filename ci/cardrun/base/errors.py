"""One error class for each exit code. Sessions and tasks catch them and print the message alone."""


class CardrunError(Exception):
    """An expected error. Its message says what happened, to which thing, and what to do next."""

    code: int


class Failed(CardrunError):
    """The project's fault: the build or a test failed, or a gate was missed."""

    code = 1


class BuildFailed(Failed):
    """The project's build gave no usable wheel."""


class InstallFailed(Failed):
    """The project's wheel or its requirements cannot be installed."""


class SetupFailed(Failed):
    """A command of the setting `setup` failed."""


class NoTests(Failed):
    """A job found nothing to run."""


class UsageError(CardrunError):
    """Wrong options or settings."""

    code = 2


class Unavailable(CardrunError):
    """cardrun could not judge, because an input, the cards or the store is unavailable."""

    code = 3


class Damaged(Unavailable):
    """A stored file is not what was stored. Whoever can make it again should do so."""


class NotRun(Unavailable):
    """A job that the setting `after` names did not pass."""


class NodeLost(Unavailable):
    """One of a job's nodes has died, was taken away, or never came."""


class Unfinished(Unavailable):
    """This stands as a job's error from its start, and remains if cardrun is killed."""


class Cancelled(BaseException):
    """SIGINT or SIGTERM arrived. Like KeyboardInterrupt, `except Exception` does not catch it."""

    def __init__(self, signum: int) -> None:
        super().__init__("cancelled")
        self.code = 128 + signum


def describe_os_error(error: OSError) -> str:
    return f"{error.filename or 'cardrun'}: {error.strerror or error}."
