"""An exception for each of Keel's statuses."""


class Error(Exception):
    """Any failure that Keel reports."""


class InvalidArgumentError(Error, ValueError):
    """The caller asked for something that makes no sense."""


class OutOfRangeError(Error, ValueError):
    """A size or an index is beyond a limit."""


class NotFoundError(Error, FileNotFoundError):
    """A file, device or model does not exist."""


class BadDataError(Error, ValueError):
    """A file is damaged, or is not what it claims to be."""


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but Keel or the device does not implement it."""


class OutOfMemoryError(Error, MemoryError):
    """The host or a device is short of memory. Nothing was lost."""


class IoError(Error, OSError):
    """The disk or the network failed."""


class UnavailableError(Error, ConnectionError):
    """A device cannot be reached, or is lost."""


class PermissionDeniedError(Error, PermissionError):
    """A secret is missing or wrong."""


_BY_STATUS: dict[int, type[Error]] = {
    1: InvalidArgumentError,
    2: OutOfRangeError,
    3: NotFoundError,
    4: BadDataError,
    5: UnsupportedError,
    6: OutOfMemoryError,
    7: IoError,
    10: UnavailableError,
    11: PermissionDeniedError,
}


def error_type(status: int) -> type[Error]:
    return _BY_STATUS.get(status, Error)
