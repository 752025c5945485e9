"""Flags and sweeps choose these parts by name. A new one is its own code, and a line here.

Each is imported only when it is chosen, since the supervisor lists them and must not load torch.
"""

import pkgutil
from collections.abc import Mapping
from typing import Any

APPO = "APPO"  # the default, for which the envs' presets are tuned
BEST_ALGORITHM = "auto"  # whichever wins on the env
REPLAY = "replay"  # as an option's `only_for`: every algorithm that has a replay buffer
ALGORITHMS = {
    APPO: "sf_brax.algorithms.ppo",
    "SAC": "sf_brax.algorithms.sac",
    "DISTILL": "sf_brax.algorithms.distillation",
}
ACTIVATIONS = {
    "elu": "sf_brax.nn.layers.elu:Elu",
    "relu": "sf_brax.nn.layers.relu:Relu",
    "tanh": "sf_brax.nn.layers.tanh:Tanh",
    "swish": "sf_brax.nn.layers.swish:Swish",
}
NORM_LAYERS = {
    "layer_norm": "sf_brax.nn.layers.layer_norm:LayerNorm",
}
CORES = {
    "gru": "sf_brax.nn.layers.recurrent:Gru",
    "lstm": "sf_brax.nn.layers.recurrent:Lstm",
}
TRAINERS = {  # what a sweep can run, by the module that its manifest names
    "sf_brax.train": "sf_brax.tools.cluster.trainers:POLICY_TRAINER",
    "sf_brax.world_model": "sf_brax.world_model.launching:TRAINER",
}


def chosen(registry: Mapping[str, str], name: str) -> Any:
    return pkgutil.resolve_name(registry[name])
