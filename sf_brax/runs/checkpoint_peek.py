"""A checkpoint is verified and outlined here, without torch and without running its pickle."""

import collections
import io
import pickle
import zipfile
from dataclasses import dataclass
from typing import Any

from sf_brax.runs.formats import OWN_KEY


class Damaged(Exception):
    """The bytes are not a whole checkpoint."""


@dataclass(frozen=True)
class Contents:
    env_steps: int
    shapes: dict[str, tuple[int, ...]]
    own: dict[str, Any]  # empty for Sample Factory's


class _Inert:
    """A stand-in for any object that the pickle would build."""

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        pass


class _Outliner(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if module.partition(".")[0] not in ("torch", "numpy", "_codecs"):
            raise Damaged(f"it holds a {module}.{name}, which is neither a tensor nor a number")
        return _Inert

    def persistent_load(self, identifier: Any) -> None:
        return None


def peek(data: bytes) -> Contents:
    """Outline a checkpoint. Unlike `torch.load`, check the checksums, to notice flipped bits."""
    if not data:
        raise Damaged("it is empty")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if archive.testzip():
                raise Damaged("a checksum does not match")
            (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            outline = _Outliner(io.BytesIO(archive.read(name))).load()
        if missing := {"train_step", "env_steps", "model", "optimizer"} - outline.keys():
            raise Damaged(f"it has no {min(missing)!r}")
        shapes = {name: tuple(tensor.args[2]) for name, tensor in outline["model"].items()}
        return Contents(int(outline["env_steps"]), shapes, dict(outline.get(OWN_KEY, {})))
    except Damaged:
        raise
    except Exception as error:  # arbitrary bytes fail in arbitrary ways
        raise Damaged("it is cut short, or is not a checkpoint") from error
