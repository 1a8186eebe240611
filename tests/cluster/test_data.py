"""Jobs on real Ray Data. Its GPU is only declared, and ONNX Runtime's CPU provider stands in for CUDA's."""

import errno
import os
import pickle
import re
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import lesion
from lesion.errors import LesionError
from lesion.inference import runtime
from lesion.pipeline.scoring import score_cases
from lesion.pipeline.texture_table import write_features
from lesion.system import storage
from lesion.system.local import LocalMapper
from lesion.system.mapping import Job
from ray_jobs.cluster import session
from tests.data.files import read


def where(stage, batch):
    import ray

    time.sleep(1 if batch["number"][0] == 0 else 0)  # The first batch ends last.
    held = ray.get_runtime_context().get_assigned_resources()
    return batch | {stage: np.full(len(batch["number"]), "+".join(name for name in ("CPU", "GPU") if held.get(name)))}


def needs(batch):
    import ray

    return batch | {"needs": np.array([str(ray.get_runtime_context().get_assigned_resources())])}


def failing(folder, failures, fault, batch):
    (Path(folder) / str(attempt := len(os.listdir(folder)))).touch()
    if attempt < failures:
        fault()
    return batch


def fail_to_write():
    raise LesionError("Cannot write.") from OSError(errno.EIO, "Input/output error")


def refuse():
    raise LesionError("Mend this.")


class WithoutCuda:
    def __init__(self, executor):
        self.executor = executor

    def map(self, job):
        def load(compute):
            assert compute.gpu
            runtime.GpuGraph = partial(runtime.GpuGraph, provider="CPUExecutionProvider")
            return graphs(compute)

        graphs = job.graphs
        return self.executor.map(replace(job, graphs=load))


def on_ray(folder, model, cases):
    """Ray takes seconds to start, so one process does all that the tests look at."""
    session.choose_gpus = lambda: 1
    with session.ray_session():
        from ray_jobs.cluster.failures import Bug
        from ray_jobs.cluster.locations import Shared
        from ray_jobs.drivers import data
        from ray_jobs.drivers.executor import RayExecutor

        found, data._STORAGE_RETRIES = {}, 1  # Each retry waits twice as long as the last.
        job = Job("", {"number": np.arange(23)}, 4, partial(where, "first"), lambda _: partial(where, "second"))
        for gpu in (False, True):
            found[gpu] = pd.concat(map(pd.DataFrame, RayExecutor(gpu, Shared()).map(job)))
        executor = RayExecutor(False, Shared())
        growing = Job("", {"text": np.array(["x" * 100 * n for n in range(12)], object)}, 1, needs)
        found["needs"] = {batch["needs"][0] for batch in executor.map(growing)}
        faults = {
            "read": (1, partial(storage.read_bytes, f"{folder}/absent")),
            "write": (1, fail_to_write),
            "lasting": (9, fail_to_write),
            "refusal": (9, refuse),
            "bug": (9, lambda: 1 / 0),
        }
        for name, fault in faults.items():
            os.mkdir(attempts := f"{folder}/{name}")
            try:
                (outcome,) = executor.map(Job("Work", {"number": np.arange(1)}, 1, partial(failing, attempts, *fault)))
            except (LesionError, Bug) as error:
                outcome = str(error)
            found[name] = len(os.listdir(attempts)), outcome
        found["precision"] = executor.precision
        on_gpu = WithoutCuda(RayExecutor(True, Shared()))
        write_features(without_masks(cases), f"{folder}/texture.csv", model, on_gpu)
        found["scored"] = score_cases(model, grouped(cases), on_gpu, "")
        run_the_docs(folder, model, cases)
    Path(folder, "found").write_bytes(pickle.dumps(found))


def run_the_docs(folder, model, data):
    listed = read(data)[["path", "age", "sex", "site"]].head(20).astype(object).assign(number=range(20))
    listed.loc[3, "path"], listed.loc[4, "path"], listed.loc[5, "age"] = None, __file__, 200
    listed.to_csv(f"{folder}/cases.csv", index=False)
    text = (Path(__file__).parents[2] / "docs/ray-data.md").read_text().replace("/data/", f"{folder}/")
    one_stage, two_stages = re.findall(r"```python\n(.*?)```", text.replace("/runs/ham", model), re.DOTALL)
    exec(one_stage, names := {})
    exec(two_stages.replace('"gpu": True', '"gpu": False'), names)
    names["answers"].write_parquet(f"{folder}/two-stages")


def grouped(data):
    return read(data).assign(group=lambda cases: cases["lesion"])


def without_masks(data):
    cases = read(data)
    return cases.assign(mask_path=cases["mask_path"].where(cases.index < 3), path=cases["path"].where(cases.index != 5))


@pytest.fixture(scope="module")
def found(tiny_run, unseen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    program = f"import sys, {__name__} as tests; tests.on_ray(*sys.argv[1:])"
    done = subprocess.run([sys.executable, "-c", program, folder, tiny_run, unseen], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return pickle.loads((folder / "found").read_bytes()) | {"folder": folder}


@pytest.mark.parametrize(("gpu", "second"), [(False, "CPU"), (True, "GPU")])
@pytest.mark.slow
def test_cpus_feed_the_graphs_and_rows_keep_their_order(found, gpu, second):
    assert found[gpu].to_dict("list") == {"number": [*range(23)], "first": ["CPU"] * 23, "second": [second] * 23}


@pytest.mark.slow
def test_all_tasks_of_a_job_need_the_same_so_that_none_is_passed_over(found):
    assert found["needs"] == {"{'CPU': 1.0}"}


@pytest.mark.slow
def test_a_passing_storage_fault_is_retried_and_no_other_is(found):
    assert found["read"] == found["write"] == (2, {"number": 0})
    assert found["lasting"] == (2, "Work: Cannot write.")
    assert found["refusal"] == (1, "Work: Mend this.")
    assert found["bug"][0] == 1 and "division by zero" in found["bug"][1]


@pytest.mark.slow
def test_a_worker_tells_the_precision(found):
    assert found["precision"] == runtime.cpu_precision()


@pytest.mark.slow
def test_the_gpu_stage_gives_the_texture_that_this_process_does(found, tiny_run, unseen, tmp_path):
    write_features(without_masks(unseen), str(tmp_path / "texture.csv"), str(tiny_run), LocalMapper())
    here, there = (pd.read_csv(folder / "texture.csv") for folder in (tmp_path, found["folder"]))
    assert set(there["outline"].dropna()) == {"given", "model"} and there["error"].count() == 1
    pd.testing.assert_frame_equal(there, here, rtol=0.05, atol=0.01)  # bf16 moves a mask's edge


@pytest.mark.slow
def test_the_gpu_stage_scores_as_this_process_does(found, tiny_run, unseen):
    there, here = found["scored"], score_cases(str(tiny_run), grouped(unseen), LocalMapper(), "")
    kinds = [{name: (v.dtype, v.shape) for name, v in scored.answers.items()} for scored in (there, here)]
    assert kinds[0] == kinds[1]
    np.testing.assert_allclose(there.answers["vote"], here.answers["vote"], atol=0.05)  # fp32 against bf16
    np.testing.assert_allclose(there.overlaps["classical"], here.overlaps["classical"])


@pytest.mark.parametrize("name", ["answers", "two-stages"])
@pytest.mark.slow
def test_the_docs_pipelines_answer_as_python_does(found, tiny_run, name):
    answers = pd.read_parquet(found["folder"] / name).set_index("number").sort_index()
    cases, model = pd.read_csv(found["folder"] / "cases.csv").drop([3, 4, 5]), lesion.load(tiny_run)
    assert len(answers) == 20 and answers["age"][5] == 200
    assert answers.loc[3:5, ["prediction", "refer"]].isna().all(axis=None)
    assert answers["error"][3] == "the file is missing." and answers["error"][4] and "125" in answers["error"][5]
    for case in cases.itertuples():
        result, row = model.predict(case.path, case.age, case.sex, case.site), answers.loc[case.number].dropna()
        assert [row.get(name) for name in ("prediction", "refer")] == [result.prediction, result.refer]
        assert row[list(result.probabilities)].to_dict() == pytest.approx(result.probabilities, abs=1e-4)
    assert answers["prediction"].count() > 10


def test_the_predictor_takes_bytes_and_arrays_without_ray(tiny_run, unseen):
    paths = sorted((unseen / "images").iterdir())[:2]
    arrays = np.stack([np.asarray(Image.open(path)) for path in paths])
    predictor, model = lesion.Predictor(tiny_run, column="picture", details=True), lesion.load(tiny_run)
    for images in (np.array([path.read_bytes() for path in paths], object), arrays):
        table = predictor({"picture": images})
        for (_, row), result in zip(table.iterrows(), model.predict_many(images), strict=True):
            expected = result.probabilities | result.texture
            assert expected and row[list(expected)].to_dict() == pytest.approx(expected, abs=1e-4)
    with pytest.raises(LesionError, match=r'No column "picture".*Did you mean "pictures"'):
        predictor({"pictures": arrays})
