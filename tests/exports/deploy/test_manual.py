"""The programs of docs/deploy.md, run as a reader would, and the command."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

MANUAL = (Path(__file__).parents[3] / "docs" / "deploy.md").read_text("utf-8")


def programs(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.S)


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    """The folder that its Python has run in, and the names that this has left."""
    folder, names = tmp_path_factory.mktemp("manual"), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        exec(programs("python")[0], names)
    return folder, names


def check(printed, model, x):
    expected = model.stream().process(np.array(x)).ravel()
    np.testing.assert_allclose(np.array(printed, float), expected, 1e-5, 1e-5)


def test_the_c_program(tool, manual):
    folder, names = manual
    (folder / "main.c").write_text(*programs("c"))
    tool("cc", "-O2", "main.c", cwd=folder)
    check(tool(str(folder / "a.out"), input="0.5 nan -1").split(), names["amp"], [0.5, np.nan, -1])


def test_the_javascript_program(tool, manual):
    folder, names = manual
    (folder / "main.mjs").write_text(programs("js")[0])
    first, rest, text = tool("node", "main.mjs", cwd=folder).splitlines()
    check([first, *rest.split()], names["amp"], [0.5, 0.25, -0.5])
    assert text == names["poet"].generate("the gr", 20, temperature=0)


def test_the_audio_worklet(show, manual):
    folder, names = manual
    render = """async ([module, processor]) => {
        const url = (source) => `data:text/javascript;base64,${btoa(source)}`;
        const context = new OfflineAudioContext(1, 256, 8000);
        await context.audioWorklet.addModule(url(processor.replace("./amp.mjs", url(module))));
        const constant = new ConstantSourceNode(context, { offset: 0.25 });
        constant.connect(new AudioWorkletNode(context, "amp")).connect(context.destination);
        constant.start();
        return [...(await context.startRendering()).getChannelData(0)]; }"""
    sources = [(folder / "amp.mjs").read_text(), programs("js")[1]]
    check(show("", ready=False).evaluate(render, sources), names["amp"], [0.25] * 256)


def test_the_command_reports_the_error_of_int8(manual):
    folder, names = manual
    names["amp"].save(folder / "amp.safetensors")
    arguments = "export", "amp.safetensors", "-o", "small.h", "--weights", "int8"
    command = [sys.executable, "-m", "greycells", *arguments]
    printed = subprocess.check_output(command, cwd=folder, text=True)
    error = names["amp"].export(folder / "same.h", weights="int8")["rms_error"]
    assert float(re.search(r"rms error +(\S+)", printed)[1]) == pytest.approx(error, rel=1e-3)
