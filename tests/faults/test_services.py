"""Children that answer calls: how they fail, and that none outlives its parent."""

import concurrent.futures
import contextlib
import subprocess
import sys

import psutil
import pytest

from sf_brax.errors import Abandoned, Failed
from sf_brax.processes.service import Service


def test_it_outlives_errors_and_its_first_caller_and_comes_back_after_a_death():
    with contextlib.closing(Service("os")) as service:
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            pid = pool.submit(service.call, "getpid").result()
        with pytest.raises(Failed, match="FileNotFoundError"):
            service.call("stat", "/no/such/file")
        assert service.call("getpid") == pid
        with pytest.raises(Failed, match="ended with status 7"):
            service.call("_exit", 7)
        assert service.call("getpid") != pid


def test_a_call_that_hangs_is_abandoned_with_its_process():
    service = Service("signal")
    with pytest.raises(Abandoned, match="No answer"):
        service.call("pause", seconds=0.2)
    assert "signal" not in [child.name() for child in psutil.Process().children()]
    service.kill()
    with pytest.raises(Abandoned, match="stopped"):
        service.call("pause")


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_a_script_without_a_guard_ends_and_takes_its_service_along(ending, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os\nfrom sf_brax.processes.service import Service\n"
        f"service = Service('os')\nprint(service.call('getpid'), flush=True)\n{ending}\n"
    )
    (pid,) = subprocess.run([sys.executable, script], stdout=subprocess.PIPE).stdout.split()
    with contextlib.suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
        psutil.Process(int(pid)).wait(2)
    with contextlib.suppress(psutil.NoSuchProcess):
        assert psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
