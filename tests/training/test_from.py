"""What `--from` takes of another model, and what a fit's key holds."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from lesion.inference.manifest import read_manifest
from lesion.pipeline.cohort import build_cohort
from lesion.pipeline.ensemble import extract_features
from lesion.pipeline.folds import plan_fits, starting_point
from lesion.system.compute import Compute
from lesion.training.fit import START
from lesion.training.trainer import run_fit
from tests.support import set_up

STILL = {"training": {"epochs": 1, "learning_rate": 1e-9}, "segmenter": {"kind": "classical"}}


@pytest.fixture(scope="module")
def plan(tiny_run, unseen, tmp_path_factory):
    """Plans a member's first fit on other images, from `tiny_run`. Its weights will hardly move."""
    context, labelled = set_up(unseen, tmp_path_factory.mktemp("cache"), STILL, start=read_manifest(str(tiny_run)))
    rows = extract_features(context, build_cohort(context, labelled, skip_bad=False)).rows
    return lambda name, **changes: plan_fits(
        context, name, context.recipe.members[name].model_copy(update=changes), rows, 4
    )[0]


def trained(fit):
    run_fit(fit, Compute(threads=1))
    return load_file(fit.step.file(START))


def test_weights_transfer_but_for_those_tied_to_classes_and_sites(plan, tiny_run):
    theirs, ours = load_file(tiny_run / "model/members/cnn/start.safetensors"), trained(plan("cnn"))
    weights = [name for name in theirs if name.endswith("weight")]
    differing = {
        name
        for name in weights
        if ours[name].shape != theirs[name].shape or not torch.allclose(ours[name], theirs[name], atol=1e-6)
    }
    assert len(weights) > 10
    assert differing == {"fuser.classifier.weight", "fuser.side.0.weight"}


def test_a_head_takes_its_hidden_layer_and_keeps_its_own_statistics(plan, tiny_run):
    fit = plan("head", hidden=8)
    assert fit.start
    alone = trained(replace(fit, start=None))
    other = replace(fit, start=None, seed=1, rows=fit.rows.subset(slice(8)))
    theirs, ours = trained(other), trained(replace(fit, start=other.step.file(START)))
    for name in ("standardise.mean", "standardise.scale"):
        assert torch.equal(ours[name], alone[name])
        assert not torch.allclose(ours[name], theirs[name])
    name = "fuser.hidden.0.weight"
    assert torch.allclose(ours[name], theirs[name], atol=1e-6)
    assert not torch.allclose(ours[name], alone[name], atol=1e-3)


@pytest.mark.parametrize(
    ("changes", "transfers"),
    [
        ({}, True),
        ({"trunks.tiny.size": 96}, False),
        ({"trunks.tiny.blocks": [2, 1]}, False),
        ({"trunks.tiny.view": "crop", "segmenter": {"kind": "classical"}}, False),
        ({"trunks.other": {"backbone": "test_resnet", "pretrained": False}, "members.head.trunks": ["other"]}, False),
    ],
)
def test_a_head_transfers_only_onto_the_same_trunks(tiny_run, unseen, tmp_path, changes, transfers):
    context, _ = set_up(unseen, tmp_path, changes, start=read_manifest(str(tiny_run)))
    assert ("start" in starting_point(context, "head", context.recipe.members["head"])) == transfers


def test_an_svm_keeps_its_own_landmarks(plan):
    from lesion.recipes.schema import SvmMember
    from lesion.training.fit import declared_inputs

    part = SvmMember(kind="svm", size=2)
    fit = replace(plan("cnn"), part=part, inputs=declared_inputs(part), start=None)
    other = replace(fit, rows=fit.rows.subset(slice(1, None)))
    theirs, alone, ours = trained(other), trained(fit), trained(replace(fit, start=other.step.file(START)))
    assert not torch.equal(theirs["support"], alone["support"])
    torch.testing.assert_close(ours, alone, atol=0, rtol=0)


def test_a_fit_trains_in_the_precision_that_its_key_holds(plan):
    fit = plan("head")
    assert fit.precision
    fits = [replace(fit, precision=name) for name in ("float32", "bfloat16")]
    assert fits[0].step != fits[1].step
    for one in fits:
        trained(one)
    exact, half = (one.step.result()["history"][0]["loss"] for one in fits)
    assert 0 < abs(exact - half) < 0.05
