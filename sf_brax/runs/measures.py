"""The summaries have these tags for the episodes that ended, and for the task's own measures."""

from sf_brax.envs.shape import EnvShape, Figure

FALLS, LENGTH = "episodes/falls", "episodes/length"
SUCCESS = "success"
_PREFIX = "measures/"
_LEAST_SUCCESS = 0.5


def tag_of(measure: Figure) -> str:
    return _PREFIX + measure.name


def is_measure(tag: str) -> bool:
    return tag.startswith(_PREFIX)


def is_success(name: str) -> bool:
    return name in (SUCCESS, f"reward/{SUCCESS}")  # the second is Playground's


def measures_of(shape: EnvShape) -> list[Figure]:
    """Return the declared measures. An env's metric of success counts too, but sets no goal."""
    declared = [
        x._replace(at_least=_LEAST_SUCCESS) if x.name == SUCCESS and x.at_least is None else x
        for x in shape.figures
    ]
    names = {x.name for x in declared}
    others = [name for name in shape.metrics if is_success(name) and name not in names]
    return declared + [Figure(name, "last", "") for name in others]
