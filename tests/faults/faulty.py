"""`sf_brax.train` with a fault planted in its workers, which import this module as they start.

FAULT is JSON: the `place`, the `action`, the `call` of that place from which it strikes, and
optionally a `marker` file that makes it strike only once in the whole run.
"""

import ctypes
import functools
import itertools
import json
import os
import pkgutil
import sys
import time
from pathlib import Path

PLACES = {
    "env": ("sf_brax.trainer.sampler:Sampler", "step"),
    "inference": ("sf_brax.nn.actor:Actor", "act"),
    "batcher": ("sf_brax.trainer.assembler:BatchAssembler", "take"),
    "learner": ("sf_brax.algorithms.ppo.algorithm:PPO", "update"),
    "optimiser": ("sf_brax.nn.optimiser:Adam", "step"),
    "signal": ("sf_brax.workers.batcher:Batcher", "on_slot_filled"),
    "start": ("sf_brax.trainer.sampler:Sampler", "__init__"),
}


def spin_here(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def fail(error):
    raise error


def long_update(learner):
    learner.gradients._threads.run(lambda thread, task: spin_here(0.1), 80)


ACTIONS = {
    "raise": lambda *args: fail(RuntimeError("planted fault")),
    "run out of memory": lambda *args: bytearray(1 << 60),
    "segfault": lambda *args: ctypes.string_at(0),
    "exit": lambda *args: os._exit(0),
    "sleep": lambda *args: time.sleep(1000),
    "spin": lambda *args: spin_here(1000),
    "compile slowly": lambda *args: spin_here(5),
    "update slowly": long_update,
    "nan in one agent": lambda sampler, slot, t: sampler.envs.state[4:, 0].fill_(0x7FC00000),
    "nan in all agents": lambda sampler, slot, t: sampler.envs.state[4:].fill_(0x7FC00000),
    "nan gradient": lambda adam, *args: adam.gradient[0].fill_(float("nan")),
    "nan weights": lambda learner: learner.model.params[20].fill_(float("nan")),
}


def plant(place, action, call=1, marker=None):
    owner, name = pkgutil.resolve_name(PLACES[place][0]), PLACES[place][1]
    original, calls = getattr(owner, name), itertools.count(1)

    @functools.wraps(original)
    def faulty(*args):
        if next(calls) >= call and not (marker and Path(marker).exists()):
            if marker:
                Path(marker).touch()
            if action == "drop":
                return None
            ACTIONS[action](*args)
        return original(*args)

    setattr(owner, name, faulty)


if __name__ == "__main__":
    from sf_brax.train import main

    sys.exit(main())
elif __name__ == "__mp_main__":
    plant(**json.loads(os.environ["FAULT"]))
