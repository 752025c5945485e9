"""Worker processes begin here. The heavy imports happen inside, so that spawning is quick."""

import errno
import logging
import os
import pickle
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

from sf_brax.config.settings import Config
from sf_brax.envs import own_presets
from sf_brax.envs.defaults import defaults_of
from sf_brax.envs.libraries import do_without_warp
from sf_brax.envs.names import may_use_warp
from sf_brax.envs.prepare import prepare
from sf_brax.envs.shape import EnvShape
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import KernelMismatch, NumbersError, RankLost, UsageError
from sf_brax.hardware.cuda import out_of_memory, unavailable
from sf_brax.hardware.garbage import rare_collections
from sf_brax.hardware.system import keep_freed_memory
from sf_brax.kernel.target import Target
from sf_brax.nn.layout import Layout
from sf_brax.processes.shared_file import SharedFile
from sf_brax.settings.algorithm import learner_class
from sf_brax.workers.channel import Channel
from sf_brax.workers.heartbeat import Board, Phase, busiest
from sf_brax.workers.job import Job
from sf_brax.workers.messages import Cause, Failure, PreflightResult
from sf_brax.workers.topology import ProcessSpec

COMPILER, PREFLIGHT = "Compiler", "Preflight"
_CAUSES = {
    UsageError: Cause.USAGE,
    NumbersError: Cause.NUMBERS,
    KernelMismatch: Cause.KERNEL,
    RankLost: Cause.RANK,
}


def _spare_imports(spec: EnvSpec) -> None:
    if not may_use_warp(spec.name, spec.pipeline):
        do_without_warp()


def compile_env(
    channel: Channel, board: Board, spec: EnvSpec, engine: str, target: Target, gpu: str | None
) -> None:
    """Prepare the env. Only Warp needs the GPU. `gpu` is this run's share of the visible ones."""
    if not (spec.pipeline == "warp" and target.is_cuda):
        os.environ["JAX_PLATFORMS"] = "cpu"
    elif gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    _spare_imports(spec)
    board.heartbeat(COMPILER).enter(Phase.COMPILING)
    channel.send(prepare(spec, engine, target, channel.send))


@rare_collections()
def try_own_code(channel: Channel, board: Board, config: Config, shape: EnvShape) -> None:
    board.heartbeat(PREFLIGHT).enter(Phase.COMPILING)
    learner_class(config).try_own_code(config, shape)
    channel.send(PreflightResult(Layout.of(config.model, shape).shapes()))


def _begin_reading(board: Board, spec: EnvSpec, is_dry: bool) -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"
    sys.dont_write_bytecode |= is_dry  # beside a user's files
    _spare_imports(spec)
    board.heartbeat(PREFLIGHT).enter(Phase.COMPILING)


@rare_collections()
def read_preset(channel: Channel, board: Board, spec: EnvSpec, is_dry: bool) -> None:
    """Then wait for the arguments of `compile_env`, which would import the same libraries."""
    _begin_reading(board, spec, is_dry)
    channel.send(PreflightResult(own_presets.read(spec, may_cache=not is_dry)))
    board.heartbeat(PREFLIGHT).enter(Phase.WAITING)
    compile_env(channel, board, *channel.request())


@rare_collections()
def read_defaults(channel: Channel, board: Board, spec: EnvSpec) -> None:
    _begin_reading(board, spec, is_dry=True)
    channel.send(PreflightResult(defaults_of(spec)))


def train(channel: Channel, board: Board, job: Job, *args: Any) -> None:
    """Set up the environment that the libraries read as they load, then call `run_process`."""
    for library in ("OMP", "MKL", "OPENBLAS"):  # their pools would hold on to the cores
        os.environ[f"{library}_NUM_THREADS"] = "1"
    os.environ["VECLIB_MAXIMUM_THREADS"] = "1"
    keep_freed_memory()
    _spare_imports(job.env.spec)
    if not job.on_gpu:
        os.environ["JAX_PLATFORMS"] = "cpu"
    elif job.gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = job.gpu
    with rare_collections():
        from sf_brax.workers.wiring import run_process

    run_process(channel, board, job, *args)


class Arguments:
    """Arguments are pickled into shared memory while a process is spawned, for it to `load`."""

    def __init__(self, args: tuple[Any, ...], file: SharedFile | None = None) -> None:
        self._args, self._file = args, file or SharedFile()

    def __reduce__(self) -> tuple[Any, ...]:
        with open(self._file.descriptor, "wb", closefd=False) as stream:
            ForkingPickler(stream).dump(self._args)
        return Arguments, ((), self._file)

    def load(self) -> tuple[Any, ...]:
        return tuple(pickle.loads(self._file.read()))

    def close(self) -> None:
        self._file.close()


def _explain(error: BaseException, who: str) -> Failure:
    for kind, cause in _CAUSES.items():
        if isinstance(error, kind):
            return Failure(cause, str(error))
    text = str(error)
    if any(f"{source} out of memory" in text for source in ("CUDA", "CUDA error:")) or (
        "CUBLAS_STATUS_ALLOC_FAILED" in text
    ):
        return Failure(Cause.USAGE, str(out_of_memory(f"in {who}")))
    if "busy or unavailable" in text:
        return Failure(Cause.USAGE, str(unavailable(f"in {who}")))
    short = isinstance(error, MemoryError) or "can't allocate memory" in text
    short = short or (isinstance(error, OSError) and error.errno in (errno.ENOMEM, errno.ENOSPC))
    what = "ran out of memory (try fewer --env_agents)" if short else "failed"
    return Failure(Cause.CRASH, f"{who} {what}:\n{traceback.format_exc().rstrip()}")


def main(
    connection: Connection,
    board: Board,
    process: ProcessSpec,
    work: Callable[..., None],
    args: Arguments,
) -> NoReturn:
    """Call `work(channel, board, *args)`, and report how that fails."""
    channel = Channel(connection)
    logger = logging.getLogger("sf_brax")
    logger.handlers, logger.propagate = [channel.log_handler()], False
    logger.setLevel(logging.INFO)
    status = 0
    try:
        work(channel, board, *args.load())
    except BaseException as error:
        who = ", ".join(busiest({name: board.pulse(name) for name in process.components}))
        channel.send(_explain(error, who))
        status = 1
    channel.flush()
    sys.stderr.flush()
    os._exit(status)  # tearing down torch and JAX takes a second and can hang
