"""Fitting the vote on out-of-fold predictions, and cross-fitting it so that its own score is honest."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import load

from lesion.ensemble.weights import best_weights, count_hits, mean_recall, weight_grid, weighted_vote
from lesion.pipeline.context import Context
from lesion.pipeline.folds import CrossValidated, cross_validate
from lesion.system import storage
from lesion.system.arrays import concatenate
from lesion.system.cache import Step
from lesion.system.shards import write_shard
from lesion.training.rows import Rows

TRIALS = 4


@dataclass(frozen=True)
class Voting:
    weights: dict[str, float]
    votes: dict[str, np.ndarray]  # by method, each row's from a vote fitted on the other folds
    vote: np.ndarray  # by the recipe's method
    image_only_vote: np.ndarray
    stacker: CrossValidated | None
    trials: pd.DataFrame | None  # the weights that were tried, best first, where there was a search


def _try_slice(probabilities: np.ndarray, labels: np.ndarray, folds: np.ndarray, trial: int) -> dict[str, Any]:
    """A trial scores a slice of the grid: without each fold, and then on all rows."""
    grid = np.array_split(weight_grid(probabilities.shape[1]), TRIALS)[trial]
    hits, count = count_hits(grid, probabilities, labels, folds), folds.max() + 1
    scores = [mean_recall(hits[:, np.arange(count) != fold], labels[folds != fold]) for fold in range(count + 1)]
    return {"balanced_accuracy": scores[-1].max(), "weights": grid, "scores": np.stack(scores, axis=1)}


def search_weights(
    context: Context, probabilities: np.ndarray, labels: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, pd.DataFrame | None]:
    """(folds + 1, members): the weights chosen without each fold, then on all rows. And the trials that chose them."""
    if probabilities.shape[1] == 1:
        return np.ones((folds.max() + 2, 1)), None
    file = Step.at(context.cache, "vote", 2, probabilities, labels, folds).file("trials.safetensors")
    if not storage.exists(file):
        trial = partial(_try_slice, probabilities, labels, folds)
        results = context.executor.search("Searching the vote's weights", trial, TRIALS)
        write_shard(file, concatenate([{name: result[name] for name in ("weights", "scores")} for result in results]))
    tried = load(storage.read_bytes(file))
    grid, scores = tried["weights"], tried["scores"].T
    table = pd.DataFrame(grid, columns=[f"weight:{name}" for name in context.recipe.voters])
    table = table.assign(balanced_accuracy=scores[-1], **{f"without_fold_{n}": s for n, s in enumerate(scores[:-1])})
    chosen = np.stack([best_weights(grid, own, context.recipe.vote.average_best) for own in scores])
    return chosen, table.sort_values("balanced_accuracy", ascending=False, kind="stable")


def fit_vote(context: Context, members: dict[str, CrossValidated], rows: Rows, classes: int, method: str) -> Voting:
    voters = [members[name] for name in context.recipe.voters]
    labels, folds = rows.columns["label"], rows.columns["fold"]
    informed = np.stack([voter.probabilities for voter in voters], axis=1)
    image_only = np.stack([voter.image_only_probabilities for voter in voters], axis=1)
    weights, stacker, trials = np.full(len(voters), 1 / len(voters)), None, None
    pairs = {"majority": [weighted_vote(probabilities, weights) for probabilities in (informed, image_only)]}
    if method != "majority":
        found, trials = search_weights(context, informed, labels, folds)
        pairs["weighted"] = [np.einsum("rmc,rm->rc", own, found[folds]) for own in (informed, image_only)]
        weights = found[-1] if method == "weighted" else weights
    if method == "stacking":
        rows = rows.with_columns({"member_probabilities": informed, "image_only_member_probabilities": image_only})
        rows = rows.with_stores([voter.masks for voter in voters if voter.masks])
        parts = {"stacking": context.recipe.vote.stacker}
        stacker = cross_validate(context, "the stacker", parts, rows, classes)["stacking"]
        pairs["stacking"] = [stacker.probabilities, stacker.image_only_probabilities]
    named = dict(zip(context.recipe.voters, weights.tolist(), strict=True))
    votes = {name: pair[0] for name, pair in pairs.items()}
    return Voting(named, votes, pairs[method][0], pairs[method][1], stacker, trials)
