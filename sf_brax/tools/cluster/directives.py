"""The `#SBATCH` options that ask for one resource in different words, and so exclude each other."""

import re
from collections.abc import Iterable

_VALUE = r"""(?:"[^"]*"|'[^']*'|\S+)"""
# By the launcher's own option. A repeat of that one replaces it, so it needs no entry.
_RIVALS = {
    "--cpus-per-task": rf"--cpus-per-gpu(?:=|\s+){_VALUE}",
    "--gres": rf"(?:--gpus(?:-per-(?:node|socket|task))?(?:=|\s+)|-G\s*){_VALUE}",
    "--mem": rf"--mem-per-(?:cpu|gpu)(?:=|\s+){_VALUE}",
}


def _rivals(option: str) -> re.Pattern[str]:
    return re.compile(rf"\s{_RIVALS.get(option.partition('=')[0], '(?!)')}")


def has_rival(directives: Iterable[str], option: str) -> bool:
    return any(_rivals(option).search(re.sub(r"\s#.*", "", line)) for line in directives)


def without_rivals(line: str, options: Iterable[str]) -> str:
    for option in options:
        line = _rivals(option).sub("", line)
    return line
