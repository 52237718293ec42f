"""One running batch, shared by any number of streams and threads."""

import threading
import warnings
from collections import deque
from collections.abc import Iterator, Sequence

from keel import _keel
from keel._errors import error_type
from keel._progress import Observer, observing

_CONTEXT_FULL = 4


class ContextFullWarning(UserWarning):
    """Generation stopped only because the context is full."""


class Batch:
    """A stream that needs more text steps the shared generator, and queues the other streams' output."""

    def __init__(self, model: _keel.Model, length: int, sequences: int, observer: Observer | None) -> None:
        """A length of 0 means the model's own context length, shrunk to fit in memory."""
        self.length = length or model.context_length
        self.sequences = sequences
        with observing(observer) as report:
            self._generator = _keel.Generator.create(model, length, sequences, report)
        self._observer = observer
        self._turn = threading.Lock()
        self._news: list[tuple[int, str, int, int]] = []
        self._unread: dict[int, deque[tuple[str, int, int]]] = {}
        # The garbage collector may drop a stream at any moment, even on a thread that holds the lock.
        self._dropped: deque[int] = deque()

    def add(self, request: _keel.Request, prompt: Sequence[int]) -> int:
        request.prompt = prompt
        with self._turn:
            number = self._generator.add(request)
            self._unread[number] = deque()
        return number

    def drop(self, request: int) -> None:
        self._dropped.append(request)

    def read(self, request: int) -> Iterator[str]:
        finish = 0
        while not finish:
            text, finish, status = self._next(request)
            if status:
                raise error_type(status)(text)
            if text:
                yield text
        if finish == _CONTEXT_FULL:
            message = f"the text ends because the context of {self._generator.length} tokens is full"
            warnings.warn(message, ContextFullWarning, stacklevel=3)

    def _next(self, request: int) -> tuple[str, int, int]:
        while True:
            with self._turn:
                self._sort_news()
                if self._unread[request]:
                    return self._unread[request].popleft()
                with observing(self._observer) as report:
                    self._generator.step(self._news, report)

    def _sort_news(self) -> None:
        while self._dropped:
            request = self._dropped.popleft()
            self._generator.cancel(request)
            self._unread.pop(request, None)
        while self._news:
            request, text, finish, status = self._news.pop(0)
            if request in self._unread:
                self._unread[request].append((text, finish, status))
