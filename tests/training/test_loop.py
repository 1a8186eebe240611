import copy
import itertools
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.utils.class_weight import compute_sample_weight

from lesion import LesionError
from lesion.models.network import Network
from lesion.recipes.loading import load_recipe
from lesion.recipes.schema import Augmentation, FusionMember, Stacker, Training
from lesion.training.augmentation import NOISE_WIDTH, augment
from lesion.training.examples import Examples, as_network_inputs, class_weights, epoch_batches
from lesion.training.export import export_graph
from lesion.training.fit import declared_inputs
from lesion.training.loop import Loop
from lesion.training.optimisers import OPTIMISERS
from lesion.training.rows import Rows
from lesion.training.trainer import build_network

CPU = torch.device("cpu")
SMALL = FusionMember(kind="fusion", backbone="test_resnet", pretrained=False, size=32, side_width=4, hidden=0)


def examples_for(member, count=16, seed=0):
    random = np.random.default_rng(seed)
    columns = {
        "pixels": random.integers(256, size=(count, member.size, member.size, 3), dtype=np.uint8),
        "scaled_texture": random.random((count, 21), np.float32),
        "metadata": random.random((count, 15), np.float32),
        "label": np.arange(count) % 2,
    }
    return Examples(Rows(np.arange(count), (), columns), declared_inputs(member), frozenset(columns), "weights")


def network_for(member, examples):
    torch.manual_seed(0)
    return build_network(member, as_network_inputs(examples[np.arange(2)]), classes=2)


def changed(network, before):
    return {name for name, values in network.state_dict().items() if not torch.equal(values, before[name])}


@pytest.mark.parametrize(("name", "width"), [("b4", 1792), ("b5", 2048), ("b6", 2304), ("b7", 2560)])
def test_the_papers_backbones_build_and_take_a_step(name, width):
    member = load_recipe("texture-fusion", {"members.*.size": 64}).members[name]
    examples = examples_for(member, count=2)
    network = network_for(member, examples)
    assert network.fuser.hidden[0].in_features == width + 512
    before = copy.deepcopy(network.state_dict())
    Loop(network, member.training.model_copy(update={"frozen_epochs": 0, "epochs": 1}), 0, CPU).run(examples)
    moved = changed(network, before)
    assert {"backbone.conv_head.weight", "backbone.blocks.0.0.conv_dw.weight", "fuser.classifier.weight"} <= moved
    assert not any(name.startswith(("backbone.conv_stem", "backbone.bn1")) for name in moved)


def test_frozen_epochs_leave_the_backbone_and_its_batch_norm_alone():
    examples = examples_for(SMALL)
    network = network_for(SMALL, examples)
    before = copy.deepcopy(network.state_dict())
    Loop(network, Training(frozen_epochs=2, epochs=0, batch_size=8), 0, CPU).run(examples)
    assert {name.split(".")[0] for name in changed(network, before)} == {"norm", "fuser"}


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_each_optimiser_lowers_the_loss(optimiser):
    examples = examples_for(SMALL)
    settings = Training(epochs=12, optimiser=optimiser, learning_rate=0.01, augmentation=Augmentation(flip="none"))
    loop = Loop(network_for(SMALL, examples), settings, 0, CPU)
    loop.run(examples)
    assert loop.record.history[-1]["loss"] < 0.7 * loop.record.history[0]["loss"]


def test_a_run_resumed_after_any_step_is_the_run_that_it_would_have_been():
    examples, checkpoints = examples_for(SMALL), []
    settings = Training(
        frozen_epochs=1, epochs=2, batch_size=8, weight_averaging=0.5, layer_decay=0.9, early_stopping=3
    )
    whole = Loop(network_for(SMALL, examples), settings, 0, CPU)
    whole.run(examples, examples, lambda metrics, checkpoint: checkpoints.append(checkpoint), seconds=0)
    assert len(checkpoints) == 6
    for done, checkpoint in enumerate(checkpoints, start=1):
        resumed, reports = Loop(network_for(SMALL, examples), settings, 0, CPU), []
        resumed.run(examples, examples, lambda *report, to=reports: to.append(report), 0, checkpoint)
        assert len(reports) == 6 - done
        assert not changed(resumed.result, whole.result.state_dict())
        assert resumed.record.history == whole.record.history


def test_checkpoints_follow_the_clock_and_take_a_twentieth_of_it(monkeypatch):
    examples, clock, saved = examples_for(SMALL), SimpleNamespace(now=0), []
    monkeypatch.setattr("lesion.training.loop.time", SimpleNamespace(monotonic=lambda: clock.now))
    network = network_for(SMALL, examples)
    network.register_forward_hook(lambda *_: setattr(clock, "now", clock.now + 2))

    def report(metrics, checkpoint):
        if checkpoint:
            saved.append(clock.now)
            clock.now += 1

    Loop(network, Training(epochs=1, fewest_steps=32, batch_size=2), 0, CPU).run(examples, None, report, seconds=5)
    assert saved == [6, 31, 56]


def test_fine_tuning_starts_without_the_frozen_epochs_plateaus(monkeypatch):
    examples, rising = examples_for(SMALL), itertools.count()
    settings = Training(frozen_epochs=4, epochs=9, schedule="plateau", plateau_patience=1, early_stopping=2)
    loop = Loop(network_for(SMALL, examples), settings, 0, CPU)
    monkeypatch.setattr(loop, "_validate", lambda examples: {"validation_loss": next(rising)})
    loop.run(examples, examples)
    assert [1000 * epoch["learning_rate"] for epoch in loop.record.history] == [1, 1, 0.5, 0.25, 1, 1, 0.5]


@pytest.mark.parametrize("backbone", ["test_vit", "test_convnext", "eva02_tiny_patch14_224", "test_efficientnet"])
def test_recomputing_activations_keeps_fewer_and_changes_no_update(backbone):
    """With dropout, dropped paths and batch norm, whose statistics must count each batch once."""
    member = SMALL.model_copy(update={"backbone": backbone, "size": 112, "drop_path": 0.3})
    examples, states, kept = examples_for(member, count=8), [], []
    for recompute in (False, True):
        loop = Loop(network_for(member, examples), Training(epochs=2), 0, CPU, precision="float32", recompute=recompute)
        loop.kernels = nullcontext  # As on a GPU, which alone recomputes. The CPU's own gradients round otherwise.
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t, to=sizes: to.append(t.nbytes) or t, lambda t: t):
            states.append(loop.run(examples).state_dict())
        kept.append(sum(sizes))
    torch.testing.assert_close(*states, atol=0, rtol=0)
    assert kept[1] < kept[0] / 2


def test_an_export_that_answers_otherwise_is_refused():
    class Untraceable(Network):
        def forward(self, inputs):
            return {"summary": inputs["pixels"].mean(dim=(2, 3)) + float(inputs["pixels"].max())}

    with pytest.raises(LesionError, match="summary is off by"):
        export_graph(Untraceable(), {"pixels": torch.zeros(1, 8, 8, 3, dtype=torch.uint8)})


def test_plateaus_cut_the_rate_and_early_stopping_keeps_the_best_epoch():
    examples, noise = examples_for(SMALL), examples_for(SMALL, seed=1)
    settings = Training(
        epochs=60, schedule="plateau", plateau_patience=1, learning_rate=0.02, lowest_rate=0.006, early_stopping=4
    )
    loop = Loop(network_for(SMALL, examples), settings, 0, CPU)
    loop.run(examples, noise)
    losses = [epoch["validation_loss"] for epoch in loop.record.history]
    assert len(losses) == np.argmin(losses) + 5
    assert sorted({epoch["learning_rate"] for epoch in loop.record.history}) == [0.006, 0.01, 0.02]
    assert loop._validate(noise)["validation_loss"] == pytest.approx(min(losses))


def test_a_loss_that_is_not_finite_is_an_error():
    examples = examples_for(SMALL)
    examples.rows.columns["metadata"][3] = np.nan
    with pytest.raises(LesionError, match="learning_rate"):
        Loop(network_for(SMALL, examples), Training(epochs=1), 0, CPU).run(examples)


def test_class_weights_and_balanced_sampling():
    labels = np.repeat([0, 1, 2], [270, 24, 6])
    np.testing.assert_allclose(class_weights(labels), compute_sample_weight("balanced", labels), rtol=1e-6)
    rows = Rows(np.arange(300), (), {"label": labels})
    drawn = epoch_batches(rows, Training(batch_size=10), np.random.default_rng(0), workers=1)
    assert np.bincount(labels[drawn.ravel()]).tolist() == [100, 100, 100]


def test_masks_move_with_their_images():
    torch.manual_seed(0)
    masks = torch.rand(6, 1, 16, 16) * 255
    batch = {"pixels": masks.repeat(1, 3, 1, 1), "true_mask": masks}
    moved = augment(batch, Augmentation(rotation=180, shift=0.1, zoom=0.1), torch.rand(6, NOISE_WIDTH) * 2 - 1)
    assert torch.equal(moved["pixels"][:, :1], moved["true_mask"])
    assert not torch.allclose(moved["true_mask"], masks)


def test_a_stackers_mask_starts_as_good_as_its_best_member():
    random = np.random.default_rng(0)
    truth = torch.from_numpy(255.0 * (random.random((8, 1, 32, 32)) < 0.4)).float()
    masks = torch.cat([255 - truth.roll(1, 2), 60 + truth / 2], dim=1)  # sure and wrong; unsure and right
    sample = {"pixels": torch.rand(8, 3, 32, 32), "member_masks": masks, "member_probabilities": torch.rand(8, 2, 2)}
    network = build_network(Stacker(size=32), sample, classes=2).eval()
    assert not torch.equal(network(sample)["mask_logits"] > 0, truth[:, 0] > 127)
    network.adapt(sample | {"true_mask": truth, "has_mask": torch.ones(8)})
    assert torch.equal(network(sample)["mask_logits"] > 0, truth[:, 0] > 127)
