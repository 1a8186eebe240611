"""Load, faults and a change of model, on one server that has an API key and is stopped by Ctrl-C."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import httpx
import pytest

from tests.cluster.processes import wait_for
from tests.serve.running import BLANK, assert_each_from_one_model, assert_same, serving, steady_load

pytestmark = pytest.mark.slow
KEY = "0123456789abcdef-key"
STAGES = ("segment", "fuse", "vote")


@pytest.fixture(scope="module")
def current(tiny_run, tmp_path_factory):
    link = tmp_path_factory.mktemp("models") / "current"
    link.symlink_to(tiny_run)
    return link


@pytest.fixture(scope="module")
def server(current):
    quick = ["--set", "upscale_delay_s=1", "--set", "downscale_delay_s=5", "--set", "threads=2"]
    with serving(current, current.parent, *quick, env={"LESION_API_KEY": KEY}, stop=signal.SIGINT) as running:
        running.client.headers["authorization"] = f"Bearer {KEY}"
        yield running


def replica_counts(server):
    return [server.metric("lesion_replicas", stage=stage) for stage in STAGES]


def test_the_key_is_needed(server):
    with httpx.Client(base_url=server.url, trust_env=False) as keyless:
        assert [keyless.get(path).status_code for path in ("/", "/model", "/healthz")] == [401, 401, 200]


def test_replicas_scale_up_and_back_down(server, images):
    assert replica_counts(server) == [1, 1, 1]
    with steady_load(server.predict, images, clients=24) as responses:
        wait_for(lambda: server.metric("lesion_replicas", stage="segment") > 1, 180)
    assert {response.status_code for _, response in responses} == {200}
    wait_for(lambda: replica_counts(server) == [1, 1, 1], 180)


def test_five_thousand_mixed_requests(server, model, images):
    expected = cache(model.predict)

    def ask(number):
        content, age = images[number % len(images)], 10 + number % 7 * 11
        match number % 10:
            case 0:
                assert server.predict(content[: number % 300]).status_code == 422
            case 1:
                assert f"x{number}" in server.predict(content, age=f"x{number}").json()["error"]
            case 2:
                assert server.predict(BLANK).json()["refused"]
            case _:
                assert_same(server.predict(content, age=age, include="outline").json(), expected(content, age))

    lasting = [server.processes()[0], *(replica for stage in STAGES for replica in server.replicas(stage))]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, range(1500)))
        before = {process: process.memory_info().rss for process in lasting if process.is_running()}
        list(pool.map(ask, range(1500, 5000)))
    growth = [(process.memory_info().rss - rss) / 2**20 for process, rss in before.items() if process.is_running()]
    print("growth in MB:", growth)
    # Keeping each request's file would take 40 MB, and its prepared pixels 75.
    assert len(growth) >= 3 and max(growth) < 15
    assert server.metric("lesion_requests_total", status="500") == server.metric("lesion_held_bytes") == 0


def test_service_recovers_when_a_stage_is_killed(server, tiny_run, images):
    with steady_load(server.predict, images[:4], clients=2, pause=0.05) as responses:
        wait_for(lambda: len(responses) > 5)
        killed = server.replicas("fuse")
        for replica in killed:
            replica.kill()
        wait_for(lambda: server.client.get("/healthz").status_code == 503)
        wait_for(lambda: server.client.get("/healthz").is_success, 180)
    assert server.predict(images[0]).is_success and not set(killed) & set(server.replicas("fuse"))
    assert {response.status_code for _, response in responses} <= {200, 503}
    assert_each_from_one_model([pair for pair in responses if pair[1].is_success], tiny_run)


def test_a_new_model_takes_over_with_no_dropped_request(server, current, tiny_run, other_run, images, tmp_path):
    def switch_to(run, message):
        current.unlink()
        current.symlink_to(run)
        server.process.send_signal(signal.SIGUSR1)
        wait_for(lambda: message in server.log.read_text(), 300)

    broken = shutil.copytree(other_run / "model", tmp_path / "broken")
    (broken / "segmenter.onnx").unlink()
    old = [replica for stage in STAGES for replica in server.replicas(stage)]
    with steady_load(server.predict, images[:4], clients=3, pause=0.05) as responses:
        switch_to(broken, "still answers")
        wait_for(lambda: len(responses) > 5)
        switch_to(other_run, "answers now")
        wait_for(lambda: not any(replica.is_running() for replica in old))
    assert_each_from_one_model(responses, tiny_run, other_run)
