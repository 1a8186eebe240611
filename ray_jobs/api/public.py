"""`lesion.train` and its like: the commands' own functions, each in a process of its own if it may start Ray."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from inspect import signature
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from lesion.data.keywords import refuse_unknown, sources_of
from ray_jobs.api import describing, held_out, own_process, training
from ray_jobs.api.comparing import compare
from ray_jobs.api.describing import inspect
from ray_jobs.api.outputs import refuse_doomed_outputs

if TYPE_CHECKING:
    from lesion.evaluation.saved import Evaluation
    from lesion.inference.model import Model

__all__ = ["ablate", "calibrate", "compare", "evaluate", "features", "inspect", "train", "tune"]
P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


def _to_send(name: str, value: Any) -> Any:
    """A run or a model goes as its folder."""
    if name == "data":
        return sources_of(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return dict(value) if isinstance(value, Mapping) else list(value) if isinstance(value, Iterator) else value


def _in_own_process(function: Callable[P, R], then: Callable[[R], T]) -> Callable[P, T]:
    @wraps(function)
    def called(*arguments: P.args, **keywords: P.kwargs) -> T:
        refuse_unknown(function, keywords)
        given = signature(function).bind(*arguments, **keywords).arguments
        refuse_doomed_outputs(given)
        return then(own_process.call(function, {name: _to_send(name, value) for name, value in given.items()}))

    called.__signature__ = signature(function).replace(return_annotation=signature(function).empty)  # type: ignore[attr-defined]
    return called


def _as_it_is(outcome: R) -> R:
    return outcome


def _with_warning(evaluation: "Evaluation") -> "Evaluation":
    """The command prints it among its closing lines, which a script never sees."""
    from lesion.system.progress import say

    if warning := evaluation.metrics.get("shift_warning"):
        say(warning)
    return evaluation


def _model(folder: str) -> "Model":
    from lesion.inference.model import load

    return load(folder)


train = _in_own_process(training.train, _as_it_is)
tune = _in_own_process(training.tune, _as_it_is)
ablate = _in_own_process(training.ablate, _as_it_is)
evaluate = _in_own_process(held_out.evaluate, _with_warning)
calibrate = _in_own_process(held_out.calibrate, _model)
features = _in_own_process(describing.features, describing.Features.read)
