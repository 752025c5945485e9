"""The user's own encoder (`--custom_encoder`) keeps its weights in the flat vector."""

import torch
from torch import Tensor, nn

from sf_brax.config import reference
from sf_brax.config.learning import ModelSettings
from sf_brax.errors import UsageError
from sf_brax.nn.layers.layer import Layer, Shapes

FLAG = "--custom_encoder"
_TRIAL_ROWS = 5


def built(settings: ModelSettings, obs_size: int, seed: int = 0) -> nn.Module:
    """Returns the encoder in evaluation mode for good: the policy that learns must be the actor."""
    maker = reference.load(FLAG, settings.custom_encoder or "")
    call = f"{getattr(maker, '__name__', maker)}({obs_size})"
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            module = maker(obs_size)
    except Exception as error:
        raise UsageError(
            f"{FLAG}: {call} failed with {reference.described(error)}. It must take one argument, "
            "the size of an observation."
        ) from error
    if not isinstance(module, nn.Module):
        raise UsageError(f"{FLAG}: {call} must be a torch.nn.Module, not {type(module).__name__}.")
    return module.eval()


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Returns a module's parameters and floating-point buffers. Shared ones come once."""
    named = [*module.named_parameters(), *module.named_buffers()]
    return {name: tensor for name, tensor in named if tensor.is_floating_point()}


def outline(settings: ModelSettings, obs_size: int) -> tuple[dict[str, tuple[int, ...]], int]:
    """Returns the encoder's weights' shapes and its output's size, from a trial that checks it."""
    module, generator = built(settings, obs_size), torch.Generator().manual_seed(0)
    obs = torch.randn(_TRIAL_ROWS, obs_size, generator=generator)
    try:
        with torch.no_grad():
            whole, again, alone = (module(x.clone()) for x in (obs, obs, obs[:1]))
    except Exception as error:
        raise UsageError(
            f"{FLAG}: on observations of shape [batch, {obs_size}], it failed with "
            f"{reference.described(error)}."
        ) from error
    for output, rows in ((whole, _TRIAL_ROWS), (alone, 1)):
        is_matrix = isinstance(output, Tensor) and output.ndim == 2 and output.numel() > 0
        if not (is_matrix and len(output) == rows and output.dtype == torch.float32):
            raise UsageError(
                f"{FLAG}: for observations of shape [{rows}, {obs_size}], it must return a float32 "
                f"tensor of shape [{rows}, features], not {what(output)}."
            )
    if not whole.isfinite().all():
        raise UsageError(f"{FLAG}: it returns NaN or infinity for standard normal observations.")
    if not (torch.equal(whole, again) and torch.allclose(whole[:1], alone, 1e-3, 1e-4)):
        raise UsageError(
            f"{FLAG}: an observation's features must depend on it alone, and not on random "
            "numbers, earlier calls or the rest of the batch. For memory, pass --use_rnn."
        )
    for name, tensor in tensors_of(module).items():
        if tensor.dtype != torch.float32:
            raise UsageError(f"{FLAG}: {name} must be float32, not {tensor.dtype}.")
    return {name: tuple(x.shape) for name, x in tensors_of(module).items()}, whole.shape[1]


def what(value: object) -> str:
    """Describes a wrong result, for a message."""
    if isinstance(value, Tensor):
        return f"a {str(value.dtype).removeprefix('torch.')} tensor of shape {list(value.shape)}"
    return f"a {type(value).__name__}"


class Encoding:
    """An encoding is the form of the user's encoder."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module

    def __call__(self, obs: Tensor) -> Tensor:
        features: Tensor = self.module(obs.clone(memory_format=torch.contiguous_format))
        return features


class OwnEncoder(Layer):
    def __init__(self, name: str, inputs: int, offset: int, settings: ModelSettings) -> None:
        shapes, outputs = outline(settings, inputs)
        super().__init__(name, inputs, outputs, offset)
        self._settings, self._shapes = settings, {f"{name}.{k}": x for k, x in shapes.items()}

    def shapes(self) -> Shapes:
        return self._shapes

    def initialise(self, flat: Tensor, rng: torch.Generator) -> bool:
        """The weights start as the encoder's constructor leaves them."""
        module = built(self._settings, self.inputs, int(torch.randint(2**62, (), generator=rng)))
        for view, weight in zip(self._views(flat), tensors_of(module).values(), strict=True):
            view.copy_(weight.detach())
        return True

    def form(self, weights: dict[str, Tensor]) -> Encoding:
        """Returns a module on the memory of `weights`, whose tensors take their places there."""
        example = next(iter(weights.values()))  # every tower has a head
        module = built(self._settings, self.inputs).to(example.device)
        for name, tensor in zip(self._shapes, tensors_of(module).values(), strict=True):
            tensor.data = weights[name].detach()
            tensor.requires_grad_(tensor.requires_grad and weights[name].requires_grad)
            weights[name] = tensor
        return Encoding(module)
