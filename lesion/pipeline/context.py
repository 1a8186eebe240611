"""What every step of a run can draw on."""

from dataclasses import dataclass, field

from lesion.pipeline.executor import Executor
from lesion.pipeline.origins import Origins
from lesion.recipes.schema import Recipe


@dataclass(frozen=True)
class Context:
    recipe: Recipe  # as the user asked for it. What the data allows of it is the `MaskPlan`'s to say.
    cache: str
    executor: Executor
    origins: Origins = field(default_factory=Origins)
    strata: tuple[str, ...] = ()  # the user's columns that the report scores apart
    hold_out: str | None = None  # the column that names the clinics to hold out in turn

    def in_cache(self, location: str) -> str:
        return location.removeprefix(self.cache + "/")
