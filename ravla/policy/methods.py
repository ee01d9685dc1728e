"""The table of methods. The command line, the checks and docs/architecture.md take their list from it."""

from collections.abc import Sequence
from typing import NamedTuple

from ravla.config import PRETRAINED
from ravla.core.errors import ConfigError
from ravla.core.files import suggest
from ravla.policy.aligners import Aligner, LearnedAligner, StateAligner
from ravla.policy.refiners import Refiner, aimed, blended, copied, primed, prompted, refined, sampled
from ravla.policy.retrievals import Retrieval, followed, nearest, nothing, top_k


class Method(NamedTuple):
    retrieval: Retrieval
    aligner: type[Aligner]
    refiner: Refiner
    # To use the expert or the comparer, it needs one of these trainings: an `expert.context`, or PRETRAINED.
    # A method that needs none works for any robot, and is a baseline in the offline scores.
    needs: tuple[str, ...] = ()


# An expert's default is the first method that names its training first.
METHODS = {
    "ravla": Method(followed, LearnedAligner, refined, ("aimed",)),
    "track": Method(followed, StateAligner, aimed),
    "replay": Method(nearest, Aligner, copied),
    "primed": Method(followed, StateAligner, primed, (PRETRAINED,)),
    "vanilla": Method(nothing, Aligner, sampled, ("none", "aimed", PRETRAINED)),
    "paper": Method(top_k, Aligner, refined, ("retrieved",)),
    "ricl": Method(top_k, Aligner, blended, ("prompt",)),
    "raea": Method(top_k, Aligner, prompted, ("prompt",)),
}


def require_method(name: str) -> None:
    if name not in METHODS:
        raise ConfigError(f"Unknown method {name!r}. {suggest(str(name), list(METHODS))}")


def allowed_methods(trainings: Sequence[str]) -> list[str]:
    """For an expert with these `trainings`, the latest first. The default comes first."""
    retrieves = "none" not in trainings  # such a checkpoint's retriever is untrained
    names = [name for name, row in METHODS.items() if set(row.needs) & set(trainings) or (retrieves and not row.needs)]
    return sorted(names, key=lambda name: METHODS[name].needs[:1] != tuple(trainings[:1]))
