import json

import pytest

from sf_brax.inspect_run import main


@pytest.fixture
def inspect(capsys):
    """Runs the command, and returns what it printed: its report, or else its error."""

    def run(*argv, code=0):
        status = main([str(word) for word in argv])
        printed = capsys.readouterr()
        assert status == code, printed.err
        return printed.err if code else printed.out

    return run


@pytest.fixture
def report(inspect):
    """The JSON report on a folder, which must be strict JSON."""
    return lambda path, *argv: json.loads(
        inspect("--run", path, "--json", *argv), parse_constant=pytest.fail
    )
