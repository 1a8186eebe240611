"""The server gives the Python API's answers."""

import io
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image

import lesion
from tests.serve.running import BLANK, assert_same, encoded


@pytest.mark.parametrize("patient", [{}, {"age": "70", "sex": "female", "site": "back"}, {"age": "", "site": "ear"}])
def test_an_answer_is_the_python_apis(server, model, images, patient):
    for content in images[:4]:
        answer = server.predict(content, **patient).json()
        assert_same(answer, model.predict(content, **patient))
        assert not {"outline", "heat_map", "texture", "members"} & answer.keys()


def test_concurrent_requests_each_get_their_own_answer(server, tiny_run, images):
    models = {"": lesion.load(tiny_run), "MEL=0.9": lesion.load(tiny_run, prevalence={"MEL": 0.9})}
    cases = [(content, 5 + 2 * n, list(models)[n % 2]) for n, content in enumerate(images[:32])]
    cases[::5] = [(b"not an image", 40, "")] * len(cases[::5])
    with ThreadPoolExecutor(16) as pool:
        responses = list(pool.map(lambda case: server.predict(case[0], age=case[1], prevalence=case[2]), cases))
    assert [response.status_code for response in responses] == [200 if n % 5 else 422 for n in range(len(cases))]
    for (content, age, prevalence), response in zip(cases, responses, strict=True):
        if response.is_success:
            assert_same(response.json(), models[prevalence].predict(content, age=age))


def test_photographs_of_one_lesion_are_combined(server, model, images):
    photographs = [BLANK, images[0], images[3]]
    answer = server.predict(*photographs, age=50, include="outline,photographs").json()
    assert_same(answer, model.predict(photographs, age=50))
    assert answer["photograph"] == 2
    assert answer["outline"] == server.predict(images[0], include="outline").json()["outline"]
    blank, first, second = answer["photographs"]
    assert "blank" in blank["error"] and blank["outline"] is None
    assert first == {"error": None, "outline": answer["outline"], "kind": None}
    assert second["outline"] not in (None, first["outline"])


def test_a_refused_picture_gets_a_reason_and_no_decision(server):
    before = server.metric("lesion_refusals_total")
    response = server.predict(BLANK, include="outline,heat_map")
    answer = response.json()
    assert response.status_code == 200 and answer["refused"] and "blank" in answer["error"]
    assert [answer[name] for name in ("prediction", "refer", "outline", "heat_map")] == [None] * 4
    assert answer["probabilities"] == {}
    assert server.metric("lesion_refusals_total") == before + 1


def test_the_metrics_count_the_unfamiliar_answers(server, images):
    before, picture = server.metric("lesion_unfamiliar_total"), np.asarray(Image.open(io.BytesIO(images[0])))
    tinted = [np.uint8(picture * (1 - strength, 1, 1)) for strength in np.linspace(0, 0.35, 8)]
    unfamiliar = [server.predict(encoded(one, "PNG")).json()["unfamiliar"] for one in tinted]
    assert 0 < sum(unfamiliar) < len(tinted)
    assert server.metric("lesion_unfamiliar_total") == before + sum(unfamiliar)


def test_the_extras_line_up_with_a_turned_picture(server, model, images):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encoded(np.asarray(Image.open(io.BytesIO(images[0]))), "JPEG", exif=exif, quality=95)
    answer = server.predict(content, include="outline, texture,members,heat_map").json()
    result = model.predict(content, heat_map=True)

    outline = answer["outline"]
    assert (outline["height"], outline["width"]) == result.mask.shape == (320, 240)
    rings = [np.rint(16 * (np.array(ring) - 0.5)).astype(np.int32) for ring in outline["polygons"]]
    filled = cv2.fillPoly(np.zeros(result.mask.shape, np.uint8), rings, 1, shift=4) > 0
    assert (filled & result.mask).sum() / (filled | result.mask).sum() > 0.96
    assert answer["texture"] == pytest.approx(result.texture, rel=0.001)
    assert answer["members"] == {name: pytest.approx(vote, abs=0.001) for name, vote in result.members.items()}
    assert answer["heat_map"]["box"] == list(result.heat_map.box)
    np.testing.assert_allclose(answer["heat_map"]["values"], result.heat_map.values, atol=0.01)


def test_a_large_file_crosses_between_the_stages(server, model, images):
    content = encoded(np.asarray(Image.open(io.BytesIO(images[0])).resize((2400, 1800))), "TIFF")
    assert len(content) > 10 << 20
    assert_same(server.predict(content).json(), model.predict(content))


def test_the_model_card_holds_no_path_and_no_training_case(server, model, tiny_run):
    response = server.client.get("/model")
    card = response.json()
    assert card["classes"] == model.classes and card["malignant"] == ["BCC", "MEL"]
    assert card.keys() == {
        *("version", "classes", "names", "malignant", "kinds", "inputs", "members", "sites"),
        *("sensitivity", "coverage", "tested", "measured", "notice"),
    }
    assert card["measured"] == model.manifest.measured.model_dump()
    assert str(tiny_run) not in response.text


def test_each_stage_is_a_process_of_its_own(server):
    assert server.client.get("/healthz").json() == {"status": "ok"}
    for stage in ("segment", "fuse", "vote"):
        assert server.metric("lesion_replicas", stage=stage) == len(server.replicas(stage)) == 1


def test_openapi_describes_the_form_and_the_answer(server, images):
    api = server.client.get("/openapi.json").json()
    fields = api["paths"]["/predict"]["post"]["requestBody"]["content"]["multipart/form-data"]["schema"]["properties"]
    assert fields.keys() == {"image", "age", "sex", "site", "patient", "dicom_tags", "prevalence", "include"}
    assert server.predict(images[0]).json().keys() == set(api["components"]["schemas"]["Answer"]["required"])
