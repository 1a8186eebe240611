"""Which failures of a fit Ray tries again, in a task and in a Train run."""

import errno
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from lesion import LesionError
from lesion.errors import ImageError
from lesion.recipes.schema import PlainMember, SvmMember
from lesion.system import storage
from lesion.system.cache import working_folder
from lesion.training.fit import Fit, declared_inputs
from lesion.training.rows import Rows
from ray_jobs.cluster.failures import Bug, PassingError, sorted_errors


def unwritable(number):
    error = LesionError("Cannot write it.")
    error.__cause__ = OSError(number, "No")
    return error


@pytest.mark.parametrize(
    ("raised", "kind"),
    [
        (OSError("AWS Error NETWORK_CONNECTION"), PassingError),
        (unwritable(errno.EIO), PassingError),
        (RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer"), PassingError),
        (unwritable(errno.ENOSPC), LesionError),
        (PermissionError(errno.EACCES, "No"), LesionError),
        (ImageError("It is too small."), ImageError),
        (RuntimeError("shapes differ"), Bug),
    ],
)
def test_errors_are_sorted(raised, kind):
    with pytest.raises(kind, match=r"^head, fold 0:") as caught, sorted_errors("head, fold 0"):
        raise raised
    assert type(caught.value) is kind
    assert ("Traceback" in str(caught.value)) == (kind is Bug)


@dataclass(frozen=True)
class FaultyRows(Rows):
    """They count each attempt in a file, and meet their `fault` in the first."""

    attempts: Path
    fault: str

    def copy_to_node(self, names):
        first = not self.attempts.exists()
        with self.attempts.open("a") as file:
            file.write("x")
        if first and self.fault == "killed":
            os._exit(1)
        faults = {"storage": OSError("Timed out."), "bug": KeyError("slip"), "user": LesionError("Mend it.")}
        if first and self.fault in faults:
            raise faults[self.fault]


def try_each_fault(folder):
    """In a process of its own, on the private Ray."""
    from ray_jobs.cluster.session import ray_session

    def fit(name, part, fault):
        pixels = np.random.default_rng(0).integers(256, size=(8, 28, 28, 3), dtype=np.uint8)
        columns = {"pixels": pixels, "label": np.arange(8) % 2, "group": np.arange(8)}
        rows = FaultyRows(np.arange(8), (), columns, Path(folder, name), fault)
        return Fit(name, folder, part, declared_inputs(part), rows, seed=len(outcomes), classes=2)

    light = SvmMember(kind="svm", view="full", size=2, texture=False, metadata=False)
    heavy, endless = (PlainMember(kind="plain", view="full", size=28, training={"epochs": n}) for n in (1, 10**6))
    outcomes = {}
    with ray_session():
        import ray

        from ray_jobs.cluster.locations import Shared
        from ray_jobs.drivers.train import run_fits

        for place, part in {"task": light, "run": heavy}.items():
            for fault in ("user", "bug", "storage", "killed", *(["damaged"] if place == "run" else [])):
                name = f"{place}-{fault}"
                fits = [fit(name, part, fault), *([fit("beside", endless, "")] if name == "run-user" else [])]
                if fault == "damaged":
                    run = f"{working_folder(str(folder))}/train/{fits[0].run_name}"
                    storage.write_bytes(f"{run}/checkpoint_manager_snapshot.json", b"{")
                try:
                    run_fits(name, fits, False, Shared())
                    outcomes[name] = fits[0].step.done
                except Exception as error:
                    outcomes[name] = f"{type(error).__name__}: {error}"
        groups = ray.util.placement_group_table().values()
        print(json.dumps(outcomes | {"held": [group for group in groups if group["state"] != "REMOVED"]}))


@pytest.mark.slow
def test_only_what_may_pass_is_tried_again(tmp_path):
    program = f"from tests.cluster.test_retries import try_each_fault; try_each_fault({str(tmp_path)!r})"
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    for place in ("task", "run"):
        attempts = [(tmp_path / f"{place}-{fault}").read_text() for fault in ("user", "bug", "storage", "killed")]
        assert attempts == ["x", "x", "xx", "xx"]
        assert outcomes[f"{place}-user"] == f"LesionError: {place}-user: Mend it."
        assert "in copy_to_node" in outcomes[f"{place}-bug"]
        assert "KeyError: 'slip'" in outcomes[f"{place}-bug"]
        assert outcomes[f"{place}-storage"] is outcomes[f"{place}-killed"] is True
    assert done.stderr.count("was cut short") == 2
    assert outcomes["held"] == []
    assert "its checkpoint could not be read, and is removed" in outcomes["run-damaged"]
    runs = Path(working_folder(str(tmp_path)), "train")
    assert not [path for fault in ("storage", "killed", "damaged") for path in runs.glob(f"run-{fault}-*")]
