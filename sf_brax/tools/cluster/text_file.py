"""`read_text` reads a file that a person wrote."""

import json
from pathlib import Path

from sf_brax.errors import UsageError

MAX_BYTES = 1 << 20


def read_text(path: Path) -> str:
    """Return the text, with Unix line ends, from UTF-8, UTF-16 or UTF-32."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is too large: the limit is {MAX_BYTES:,} bytes.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 at byte {error.start}. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
