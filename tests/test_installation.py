import csv
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import lesion
from benchmarks.installation import install_for_prediction
from tests.serve import running

ROOT = Path(__file__).parents[1]
WITHOUT_MODULES = """
import pkgutil, sys
from importlib import import_module
from importlib.machinery import PathFinder

class Without(PathFinder):
    @staticmethod
    def find_spec(name, *where):
        found = PathFinder.find_spec(name, *where)  # Ray brings copies of its own, such as colorama's.
        return None if name in absent and "thirdparty_files" not in str(found) else found

absent, (run, data, out) = sys.argv[1].split(), sys.argv[3:]
sys.meta_path[sys.meta_path.index(PathFinder)] = Without
from ray_jobs.cli import main

for module in pkgutil.walk_packages(import_module("serve").__path__, "serve."):
    import_module(module.name)
import ray_jobs.drivers.executor

assert main(["predict", run, data, "--by-lesion", "--out", f"{out}/answers.csv"]) == 0
assert import_module("lesion").load(run).predict(f"{data}/images/drawn1_00000.jpg", heat_map=True).heat_map
for command in (["train", data], ["tune", data], ["ablate", data], ["demo"], ["evaluate", run, data]):
    assert main([*command, "--out", f"{out}/new"]) == 2
assert main(["download", "weights", f"{out}/new"]) == 2

absent = sys.argv[2].split()
import lesion.pipeline.held_out, lesion.data.plots, lesion.inference.plotting
"""


def brought_by(lines, extra="", seen=None):
    """The distributions that pip would install for these requirements."""
    seen = set() if seen is None else seen
    for needed in map(Requirement, lines):
        if not needed.marker or needed.marker.evaluate({"extra": extra}):
            for pair in {(canonicalize_name(needed.name), own) for own in ("", *needed.extras)} - seen:
                seen.add(pair)
                brought_by(requires(pair[0]) or [], pair[1], seen)
    return {name for name, _ in seen}


def absent_with(*lists):
    """The modules that an installation of only these lists lacks."""
    lines = (line for name in lists for line in (ROOT / f"requirements/{name}.txt").read_text().splitlines())
    listed = brought_by(line for line in lines if not line.startswith("#")) | {"lesion"}
    assert not [name for name in listed if re.search("torch|cuda|nvidia|onnxruntime", name)]
    return " ".join(n for n, own in packages_distributions().items() if listed.isdisjoint(map(canonicalize_name, own)))


def test_predicting_needs_only_its_own_list_and_the_rest_says_what_to_install(tiny_run, unseen, tmp_path):
    absent = absent_with("predict"), absent_with("predict", "evaluate")
    command = [sys.executable, "-c", WITHOUT_MODULES, *absent, tiny_run, unseen, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("`pip install .` adds") == 6
    assert len((tmp_path / "answers.csv").read_text().splitlines()) > 40 and not (tmp_path / "new").exists()


@pytest.mark.slow
def test_an_environment_that_only_predicts_is_small_and_answers_as_this_one(tiny_run, unseen, tmp_path, monkeypatch):
    def run(*command):
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    size = install_for_prediction(tmp_path)
    try:
        assert not re.search("torch|cuda|nvidia", run("env/bin/pip", "freeze").replace(str(tmp_path), ""))
        assert size <= 1.5e9

        image = min(unseen.glob("images/*.jpg"))
        expected = lesion.load(tiny_run).predict(image)
        (answer,) = csv.DictReader(run("env/bin/lesion", "predict", tiny_run, image).splitlines())
        found = {name: float(answer[name]) for name in expected.probabilities}
        assert found == pytest.approx(expected.probabilities, abs=0.001)
        monkeypatch.setattr(running, "lesion_command", lambda *arguments: ["env/bin/lesion", *map(str, arguments)])
        with running.serving(tiny_run, tmp_path) as server:
            running.assert_same(server.predict(image.read_bytes()).json(), expected)
            assert "<form" in server.client.get("/").text

        run("env/bin/pip", "install", "-r", "checkout/requirements/evaluate.txt")
        run("env/bin/lesion", "evaluate", tiny_run, unseen, "--out", "scored")
        run("env/bin/lesion", "calibrate", tiny_run, unseen, "--out", "calibrated")
        assert (tmp_path / "scored/report.html").exists() and lesion.load("calibrated").predict(image).prediction
    finally:
        shutil.rmtree(tmp_path / "env")


def test_the_product_imports_nothing_that_only_the_tests_install():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for_tests = "|".join(re.split(r"\W", name)[0] for name in project["optional-dependencies"]["dev"])
    files = (file for package in ("lesion", "ray_jobs", "serve") for file in (ROOT / package).rglob("*.py"))
    assert [file for file in files if re.search(rf"(?m)^ *(from|import) ({for_tests})\b", file.read_text())] == []


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_installation(source, tmp_path):
    """The new environment borrows this one's libraries, but not its `lesion`."""

    def run(*command):
        return subprocess.run(list(map(str, command)), cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    run(sys.executable, "-m", "venv", "--without-pip", "env")
    python = tmp_path / "env/bin/python"
    packages = Path(run(python, "-c", "import site; print(site.getsitepackages()[0])").strip())
    target = f"git+file://{ROOT}"
    if source == "wheel":
        run("git", "clone", ROOT, "checkout")
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "./checkout")
        target = next(tmp_path.glob("lesion-*.whl"))
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", target)
    (packages / "libraries.pth").write_text(str(Path(pytest.__file__).parents[1]))

    assert run(python, "-c", "import lesion; print(lesion.__file__)").startswith(str(packages))
    assert "drawn" in run(tmp_path / "env/bin/lesion", "demo")
    assert (tmp_path / "runs/demo/report.html").stat().st_size > 10_000
    assert (packages / "serve/pages/static/page.css").exists()
