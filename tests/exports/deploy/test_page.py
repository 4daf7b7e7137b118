"""The page in Chromium, opened from disk with no network."""

import numpy as np
import pytest
import soundfile

import greycells as gc
from greycells.exports.exportable import Exportable
from greycells.exports.formats import export

HOSTILE = "</script><img src=x onerror=alert(1)><!--"


@pytest.fixture
def opened(show, tmp_path):
    def open_page(model):
        model.export(path := tmp_path / "<i onclick=x>&amp.html")
        return show(path.read_text("utf-8"), ready=False)

    return open_page


def table_of(page):
    return [row.split("\t") for row in page.locator("#table tr").all_inner_texts()]


def test_it_writes_as_the_prompt_is_typed(opened, writer):
    page = opened(writer)
    assert page.inner_text("h1") == page.title() == "<i onclick=x>&amp"
    page.fill("#temperature", "0")
    page.fill("#prompt", HOSTILE)
    page.wait_for_function("() => document.getElementById('written').textContent.length > 90")
    page.click("#write")
    assert page.inner_text("#write") == "Write" and '"x"' in page.inner_text("#unknown")
    assert page.text_content("#written").startswith(writer.generate(HOSTILE, 40, temperature=0))
    assert not page.locator("img, i").count()


def test_it_plays_a_sound_through_an_effect(opened, effect, tmp_path):
    page, dry = opened(effect), np.random.default_rng(0).uniform(-0.5, 0.5, (20_000, 2))
    (tmp_path / "notes.wav").write_text("no sound")
    page.set_input_files("#sound-file", tmp_path / "notes.wav")
    page.get_by_text("cannot read notes.wav").wait_for()
    soundfile.write(tmp_path / "dry.wav", dry, 8000, "FLOAT")
    page.set_input_files("#sound-file", tmp_path / "dry.wav")
    page.click("#play")
    assert page.inner_text("#play") == "Stop"
    with page.expect_download() as download:
        page.click("#save")
    wet, rate = soundfile.read(download.value.path())
    assert rate == 8000
    np.testing.assert_allclose(wet.T, effect.stream(batch=2).process(dry.T)[..., 0], 1e-5, 1e-5)
    page.click("#pluck")
    page.get_by_text("3.0 seconds").wait_for()


def test_it_reads_rows_as_people_paste_them(opened, sensor):
    page = opened(sensor)
    expected = sensor.stream().process([[1000001, -3.01], [999999.5, np.nan]])
    for text in (
        "1000001, -3.01\n999999.5,\n",
        "Log\n\nlevel\tdrift\n1000001\t-3,01\n999999,5\t\n",
        '"a";"b"\n1000001;-3,01\n\n999999,5;NA',
        " 1.000001e6  -3.01\n999999.5 nan",
    ):
        page.fill("#rows", text)
        np.testing.assert_allclose(np.array(table_of(page)[1:], float)[:, 1:], expected, 2e-5, 2e-5)
    for text, message in {"1,2\n1,2,3": "Line 2 has 3", "1;1,234": "1,234", "1,<b>": "<b>"}.items():
        page.fill("#rows", text)
        assert message in page.inner_text("#rows-status") and page.is_hidden("#results")
    page.click("#example")
    assert len(table_of(page)) == 101


def test_labels_stay_text(show, tmp_path):
    layer = gc.Recurrent("gru", 3, 2, seed=0)
    export(Exportable("x", layer.executor, {"labels": [HOSTILE, "b"]}), tmp_path / "m.html")
    page = show((tmp_path / "m.html").read_text("utf-8"), ready=False)
    page.fill("#rows", "1 2 3")
    best = [HOSTILE, "b"][layer.stream().step([1, 2, 3]).argmax()]
    header, row = table_of(page)
    assert (header, row[1]) == (["step", "likeliest", HOSTILE, "b"], best)
