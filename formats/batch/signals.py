"""Deferring SIGINT (Ctrl-C) and SIGTERM until the current work can be saved."""

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Self

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


class SignalDeferrer:
    """A context manager in which `signals` only set `pending_signal`.

    A second signal raises `KeyboardInterrupt` at once, unless `should_defer_repeats`. Outside the
    main thread it has no effect.
    """

    def __init__(
        self, signals: Iterable[signal.Signals] = STOP_SIGNALS, should_defer_repeats: bool = False
    ) -> None:
        self.pending_signal: int | None = None
        self._signals = signals
        self._should_defer_repeats = should_defer_repeats
        self._is_interruptible = False

    def __enter__(self) -> Self:
        # Python runs signal handlers only in the main thread.
        is_main_thread = threading.current_thread() is threading.main_thread()
        self._previous_handlers = {
            number: signal.signal(number, self._handle_signal)
            for number in self._signals
            if is_main_thread
        }
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    @contextmanager
    def allow_interrupt(self) -> Iterator[None]:
        """Let the first signal end the block, for code that may wait indefinitely."""
        with suppress(KeyboardInterrupt):
            try:
                self._is_interruptible = True
                yield
            finally:
                self._is_interruptible = False

    @contextmanager
    def defer_broken_pipe(self) -> Iterator[None]:
        """Turn a `BrokenPipeError` in the block into a pending SIGPIPE."""
        try:
            yield
        except BrokenPipeError:
            self.pending_signal = self.pending_signal or signal.SIGPIPE

    def raise_pending_signal(self) -> None:
        """Deliver the pending signal, if any, by its previous handler or as an exception."""
        if self.pending_signal == signal.SIGPIPE:
            raise BrokenPipeError
        if self.pending_signal:
            if callable(handler := self._previous_handlers[signal.Signals(self.pending_signal)]):
                handler(self.pending_signal, None)
            raise KeyboardInterrupt

    def _handle_signal(self, number: int, frame: FrameType | None) -> None:
        earlier_signal, self.pending_signal = self.pending_signal, number
        if self._is_interruptible or (earlier_signal and not self._should_defer_repeats):
            raise KeyboardInterrupt


@contextmanager
def defer_stop_signals() -> Iterator[SignalDeferrer]:
    """Yield a `SignalDeferrer`, and deliver its pending signal when the block ends.

    Repeated signals are deferred too, since torchrun repeats each Ctrl-C.
    """
    signals = [number for number in STOP_SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
    with SignalDeferrer(signals, should_defer_repeats=True) as deferrer:
        yield deferrer
    deferrer.raise_pending_signal()
