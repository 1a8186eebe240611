"""A sweep's search space: a YAML file that maps a recipe's keys to a list of choices or to a range."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError, model_validator

import lesion.recipes
from lesion.errors import LesionError, suggest
from lesion.recipes.loading import change_recipe, parse_yaml
from lesion.recipes.schema import Recipe, Settings
from lesion.system import storage

SHIPPED = {path.stem: path for path in sorted(Path(lesion.recipes.__file__).with_name("spaces").glob("*.yaml"))}
# Trials that differed in these would be scored on different cases, or on each other's test rows.
_FIXED = ("seed", "folds", "test_fraction", "sample", "data", "split")
_FOR_THE_WHOLE_SWEEP = ("gpus_per_fold", "workers_per_fold")


class Range(Settings):
    low: float
    high: float
    log: bool = False
    whole: bool = False  # set from the type of the recipe's setting

    @model_validator(mode="after")
    def _ascend(self) -> Self:
        if not (0 if self.log else -math.inf) < self.low < self.high:
            raise ValueError("low must be below high, and above 0 on a log scale.")
        return self


def _label(choice: Any) -> Any:
    """Optuna, the logs and the table take plain values only."""
    return choice if isinstance(choice, bool | int | float | str) else json.dumps(choice, default=str)


@dataclass(frozen=True)
class Space:
    settings: dict[str, list[Any] | Range]

    def distributions(self) -> dict[str, Any]:
        from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

        def one(values: list[Any] | Range) -> Any:
            if isinstance(values, list):
                return CategoricalDistribution([_label(choice) for choice in values])
            if values.whole:
                return IntDistribution(int(values.low), int(values.high), log=values.log)
            return FloatDistribution(values.low, values.high, log=values.log)

        return {key: one(values) for key, values in self.settings.items()}

    def changes(self, point: dict[str, Any]) -> dict[str, Any]:
        """The changes to the recipe that a point of `distributions` stands for."""
        return {
            key: next(c for c in values if _label(c) == point[key]) if isinstance(values, list) else point[key]
            for key, values in self.settings.items()
        }


def load_space(name: str | None, recipe: Recipe) -> Space:
    """Tries every choice and both ends of every range on the recipe, so that a mistake shows before any trial."""
    name = name or (recipe.name if recipe.name in SHIPPED else "laptop" if recipe.name == "thorough" else "general")
    location = str(SHIPPED.get(name, name))
    if not storage.exists(location) or storage.is_folder(location):
        raise LesionError(f'There is no search space or file "{name}". {suggest(name, SHIPPED)}')
    given = parse_yaml(storage.read_bytes(location), name)
    if not isinstance(given, dict) or not given:
        raise LesionError(f"{name} must map a recipe's keys to values, as in `training.batch_size: [16, 32]`.")
    try:
        return Space({str(key): _checked(str(key), values, recipe) for key, values in given.items()})
    except LesionError as error:
        raise LesionError(f"Search space {name}: {error}") from None


def _checked(key: str, given: Any, recipe: Recipe) -> list[Any] | Range:
    try:
        values: list[Any] | Range = given if isinstance(given, list) and given else Range.model_validate(given)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ") if isinstance(given, dict) else ""
        raise LesionError(
            f"{key} needs a list of choices, or a range such as {{low: 0.1, high: 1.0}}. {reason}"
        ) from None
    for value in values if isinstance(values, list) else (values.low, values.high):
        changed = change_recipe(recipe, {key: value})
        if name := next((name for name in _FIXED if getattr(changed, name) != getattr(recipe, name)), None):
            raise LesionError(f"{key} cannot be searched: {name} changes the split or the classes. Use --set.")
        if any(getattr(changed, name) != getattr(recipe, name) for name in _FOR_THE_WHOLE_SWEEP):
            raise LesionError(f"{key} cannot be searched: it holds for the whole sweep. Use --set.")
    return values if isinstance(values, list) else values.model_copy(update={"whole": _is_whole(key, values, recipe)})


def _is_whole(key: str, values: Range, recipe: Recipe) -> bool:
    """Whether the recipe refuses a fraction, so that `{low: 0, high: 1}` suits a rate as well as a count."""
    try:
        change_recipe(recipe, {key: values.low + min(values.high - values.low, 1) / 2})
    except LesionError:
        return True
    return False
