"""The manual's own examples."""

import re
from pathlib import Path


def snippet(number):
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    return re.findall(r"```python\n(.*?)```", page, re.DOTALL)[number]
