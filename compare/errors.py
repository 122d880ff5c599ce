"""The errors that users see as one line, without a traceback."""

import difflib
import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(Exception):
    """Something the user gave cannot be used. The message names the cause and the fix. Exit status 2."""


class Unsupported(Exception):
    """A back end cannot run this case by design. Its row is `skipped`, with this reason."""


class StepFailed(Exception):
    """A back end tried and could not. Its row is `failed`, with this reason."""


class StepTimeout(StepFailed):
    """A step ran past `--timeout`. Its row is `timeout`."""


def is_full_disk(error: BaseException) -> bool:
    """It ends the run and fails no back end, so that --resume measures the case once there is room."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def naming_file(path: object) -> Iterator[None]:
    """A failed write does not say which file it was for."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def unknown(what: str, given: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the known ones, with the nearest as a suggestion."""
    names = list(known)
    by_lower_case = {name.lower(): name for name in names}
    nearest = difflib.get_close_matches(given.lower(), by_lower_case, n=1)
    suggestion = f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""
    choices = f"Choose from: {', '.join(names)}." if names else "There are none to choose from."
    return InputError(f"unknown {what} {given!r}.{suggestion} {choices}")
