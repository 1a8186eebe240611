"""What the cached steps' keys cover, and what the vote's search and `ablate` report."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

from lesion.ensemble.weights import best_weights
from lesion.inference import runtime
from lesion.inference.manifest import read_manifest
from lesion.inference.stages import Segment
from lesion.pipeline.ablation import ablate
from lesion.pipeline.cohort import build_cohort
from lesion.pipeline.ensemble import extract_features
from lesion.pipeline.voting import search_weights
from lesion.recipes.loading import load_recipe
from tests.support import TINY, SerialExecutor, set_up

CROPPED = {"backbone": "test_resnet", "pretrained": False, "size": 32, "blocks": [1], "view": "crop"}
THREE_TRUNKS = {"trunks.near": CROPPED, "trunks.far": CROPPED | {"size": 48}}
THREE_TRUNKS["members.head.trunks"] = ["tiny", "near", "far"]


@pytest.fixture
def cache(tiny_run, tmp_path):
    return shutil.copytree(tiny_run / "cache", tmp_path / "cache")


@pytest.fixture
def images_run(monkeypatch):
    """The number of images that each graph has run on."""
    counts, load = {}, runtime.Runtime.graph

    def graph(self, name, *arguments, **keywords):
        def counted(batch):
            counts[name] = counts.get(name, 0) + len(batch["pixels"])
            return load(self, name, *arguments, **keywords)(batch)

        return counted

    monkeypatch.setattr(runtime.Runtime, "graph", graph)
    return counts


def features_of(drawn, cache, changes):
    context, labelled = set_up(drawn, cache, changes)
    return extract_features(context, build_cohort(context, labelled, False))


def test_each_trunk_runs_once_an_image_and_a_change_reruns_only_that_one(drawn, cache, images_run):
    for step in cache.glob("segment-*"):
        shutil.rmtree(step)
    found = features_of(drawn, cache, THREE_TRUNKS)
    images = len(found.rows) + found.rows.columns["copied"].sum()
    assert images > len(found.rows)
    assert {images_run[trunk.graph] for trunk in found.trunks.values()} == {images}

    images_run.clear()
    changed = features_of(drawn, cache, THREE_TRUNKS | {"trunks.near": CROPPED | {"size": 40}})
    assert images_run == {changed.trunks["near"].graph: images}

    rows = found.rows.subset(found.segmenter.unseen)
    stage = Segment(
        found.segmenter.entry, found.trunks, found.trunks, runtime.Runtime(str(cache), SerialExecutor.compute)
    )
    predicted = stage(**rows.take(["pixels", "raw"]))
    for name in ("mask", "texture", *(f"features/{trunk}" for trunk in found.trunks)):
        np.testing.assert_array_equal(rows.take([name])[name], predicted[name])


def test_a_finished_run_keeps_no_tokens_and_its_rerun_needs_none(drawn, cache, images_run):
    assert not list(cache.rglob("tokens*"))
    features_of(drawn, cache, {"members.head.hidden": 8})
    assert images_run == {}

    found = features_of(drawn, cache, {"segmenter.training.epochs": 1})
    images, trunk = len(found.rows) + found.rows.columns["copied"].sum(), found.trunks["tiny"].graph
    assert images_run.pop(trunk) == images
    features_of(drawn, cache, {"segmenter.training.epochs": 2})  # as a sweep's next trial
    assert images_run[trunk] == images - len(found.segmenter.unaltered)


def test_another_precision_reruns_the_graphs(drawn, cache, images_run, monkeypatch):
    classical = {"segmenter": {"kind": "classical"}}
    features_of(drawn, cache, classical)
    first = dict(images_run)
    features_of(drawn, cache, classical)
    assert images_run == first != {}
    monkeypatch.setattr(SerialExecutor, "precision", "tf32")
    features_of(drawn, cache, classical)
    assert images_run == {name: 2 * count for name, count in first.items()}


def test_the_table_of_trials_holds_true_scores_and_gives_the_weights(drawn, tmp_path):
    random, folds = np.random.default_rng(0), np.arange(300) % 3
    labels = random.integers(0, 4, 300)
    probabilities = random.dirichlet(np.ones(4), (300, 2)) + np.eye(4)[labels][:, None] * np.array([[0.2], [0.1]])
    context, _ = set_up(drawn, tmp_path, {"vote.average_best": 0})
    chosen, table = search_weights(context, probabilities, labels, folds)
    tried = table[["weight:head", "weight:cnn"]].to_numpy()
    assert len(table) == 11**2 - 1 and table["balanced_accuracy"].is_monotonic_decreasing
    for fold, column in enumerate([*(f"without_fold_{fold}" for fold in range(3)), "balanced_accuracy"]):

        def score(weights, rows=folds != fold):
            return balanced_accuracy_score(labels[rows], np.einsum("rmc,m->rc", probabilities[rows], weights).argmax(1))

        assert table[column].tolist() == pytest.approx([score(weights) for weights in tried])
        assert score(chosen[fold]) == pytest.approx(table[column].max())


def test_a_run_keeps_the_trials_that_chose_its_weights(tiny_run):
    table, members = pd.read_csv(tiny_run / "vote-trials.csv"), read_manifest(str(tiny_run))[1].members
    tried = table[[f"weight:{name}" for name in members]].to_numpy(np.float32)
    share = load_recipe(TINY).vote.average_best
    chosen = best_weights(tried, table["balanced_accuracy"].to_numpy(), share)
    assert chosen.tolist() == pytest.approx([member.weight for member in members.values()])


def test_ablate_scores_each_variant_as_a_run_of_it_would(drawn, tiny_run, cache):
    context, labelled = set_up(drawn, cache)
    table = ablate(context, labelled, ["vote"]).set_index("variant")
    run = pd.read_csv(tiny_run / "oof.csv")

    def score(prefix):
        return balanced_accuracy_score(prefix + run["label"], run.filter(like=prefix).idxmax(axis=1))

    expected = {"recipe tiny": score("vote:"), "member: head": score("head:"), "member: cnn": score("cnn:")}
    assert table["balanced_accuracy"][list(expected)].to_dict() == pytest.approx(expected)
    assert table["difference"].tolist() == pytest.approx(table["balanced_accuracy"] - expected["recipe tiny"])
    assert (table["low"] <= table["difference"]).all() and (table["difference"] <= table["high"]).all()
    assert {"vote: majority", "vote: weighted", "vote: stacking"} < set(table.index)


@pytest.mark.slow
def test_ablate_fits_each_variant_anew_and_never_on_test_rows(drawn, tiny_run, cache):
    context, labelled = set_up(drawn, cache)
    table = ablate(context, labelled, ["side", "split", "hair"]).set_index("variant")
    score, difference, low, high = table.loc["image + metadata + texture"]
    assert (score, difference) == (table.loc["recipe tiny", "balanced_accuracy"], 0)
    assert low < 0 < high  # Agreeing on these cases does not show two models equal.
    fits = context.executor.fitted
    # Two members and two folds, for three other sides, the other split and the other hair setting with its segmenter.
    assert len({fit.step.key for fit in fits}) == len(fits) == 5 * 4 + 1
    sides = {(fit.inputs.texture, fit.inputs.metadata) for fit in fits[:12]}
    assert sides == {(False, False), (False, True), (True, False)}
    cases = build_cohort(context, labelled, False).cases
    assert not set(cases["row"][cases["fold"] < 0]) & {row for fit in fits for row in fit.rows.ids}
