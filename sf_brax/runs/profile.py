"""A profile says where a component's time went, as Sample Factory's profile tree."""

import contextlib
import time
from collections.abc import Iterator


class Profile:
    def __init__(self) -> None:
        self.seconds = 0.0
        self.parts: dict[str, Profile] = {}
        self._open: list[Profile] = []

    def add(self, name: str, seconds: float) -> None:
        self.parts.setdefault(name, Profile()).seconds += seconds

    @contextlib.contextmanager
    def time(self, name: str) -> Iterator[None]:
        parent = self._open[-1] if self._open else self
        part = parent.parts.setdefault(name, Profile())
        self._open.append(part)
        started = time.perf_counter()
        try:
            yield
        finally:
            part.seconds += time.perf_counter() - started
            self._open.pop()

    def _lines(self) -> list[str]:
        labels = {name: f"{name}: {part.seconds:.4f}" for name, part in self.parts.items()}
        leaves = [labels[name] for name, part in self.parts.items() if not part.parts]
        lines = [", ".join(leaves)] if leaves else []
        for name, part in self.parts.items():
            if part.parts:
                lines += [labels[name], *(f"  {line}" for line in part._lines())]
        return lines

    def tree(self, title: str) -> str:
        return "\n".join([f"{title} profile tree view:", *self._lines()])
