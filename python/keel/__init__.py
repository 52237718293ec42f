"""Runs language models, and computations of your own, on any mix of devices."""

from keel._errors import (
    BadDataError,
    Error,
    InvalidArgumentError,
    IoError,
    NotFoundError,
    OutOfMemoryError,
    OutOfRangeError,
    PermissionDeniedError,
    UnavailableError,
    UnsupportedError,
)
from keel._keel import (
    VERSION,
    Array,
    Device,
    DeviceInfo,
    Graph,
    GraphBuilder,
    Program,
    Value,
    devices,
    from_dlpack,
    zeros,
)
from keel._messages import CallDelta, Delta
from keel._model import ContextFullWarning, Model, TokenCounts

__version__ = VERSION

__all__ = [
    "Array",
    "BadDataError",
    "CallDelta",
    "ContextFullWarning",
    "Delta",
    "Device",
    "DeviceInfo",
    "Error",
    "Graph",
    "GraphBuilder",
    "InvalidArgumentError",
    "IoError",
    "Model",
    "NotFoundError",
    "OutOfMemoryError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "Program",
    "TokenCounts",
    "UnavailableError",
    "UnsupportedError",
    "Value",
    "devices",
    "from_dlpack",
    "zeros",
]
