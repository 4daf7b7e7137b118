"""The example programs and the manual's code, run as a reader would."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from greycells.cells import CELLS

ROOT = Path(__file__).parents[1]


def run(name, text, *options):
    command = [sys.executable, ROOT / "examples" / name, *options]
    return subprocess.check_output(command, input=text, text=True).splitlines()


def test_cell_by_hand():
    assert run("cell_by_hand.py", "1 0 0 2\n") == [
        "t=0 h=0.462 -0.762",
        "t=1 h=0.354 -0.238",
        "t=2 h=0.276 -0.013",
        "t=3 h=0.840 -0.958",
        "final: positive",
    ]
    assert run("cell_by_hand.py", "-1\n") == ["t=0 h=-0.462 0.762", "final: negative"]


def test_gradients_through_time():
    assert run("gradients_through_time.py", "0.9\n0.1\n0.5\n1.0\n1.5\n") == [
        "w=0.9: T=10 3.87e-01 T=50 5.73e-03 T=100 2.95e-05 -> vanishing",
        "w=0.1: T=10 1.00e-09 T=50 1.00e-49 T=100 1.00e-99 -> vanishing",
        "w=0.5: T=10 1.95e-03 T=50 1.78e-15 T=100 1.58e-30 -> vanishing",
        "w=1.0: T=10 1.00e+00 T=50 1.00e+00 T=100 1.00e+00 -> stable",
        "w=1.5: T=10 3.84e+01 T=50 4.25e+08 T=100 2.71e+17 -> exploding",
    ]


def last_numbers(lines):
    return [float(line.split()[-1].rstrip("%")) for line in lines]


def test_spiking_neurons_learn_through_their_surrogate_gradient():
    accuracy, spikes = run("spiking.py", "")
    assert last_numbers([accuracy])[0] > 95
    assert spikes.startswith("neurons give [0.0, 1.0],")


@pytest.mark.parametrize("name", ["echo_state.py", "time_gaps.py"])
def test_an_example_has_a_twentieth_of_its_rivals_error(name):
    ours, rival = last_numbers(run(name, ""))
    assert ours < rival / 20


def test_a_matrix_state_recalls_what_a_gru_does_not():
    lines = run("associative_recall.py", "", "--pairs", "8", "--updates", "450")
    matrix, gru = last_numbers(lines)
    assert matrix > 90
    assert gru < 50


def test_the_manual_of_cells(tmp_path):
    manual = (ROOT / "docs" / "cells.md").read_text(encoding="utf-8")
    program = tmp_path / "manual.py"
    program.write_text("\n".join(re.findall(r"```python\n(.*?)```", manual, re.S)))
    names = runpy.run_path(str(program))
    for name in ("gru", "lstm_peephole", "indrnn", "slstm"):  # quoted as the built-in ones
        assert names[name] == CELLS[name]
    assert all(f"\n| `{name}` |" in manual for name in CELLS)


PAGES = [
    page
    for page in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8") and page.stem != "cells"
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
    assert "assert" in program
    Path("page.py").write_text(program, "utf-8")
    runpy.run_path("page.py")


def test_the_generated_parts_of_the_manual_are_up_to_date():
    """To bring them up to date: cog -r docs/api.md docs/commands.md docs/onnx.md"""
    pages = [ROOT / "docs" / name for name in ("api.md", "commands.md", "onnx.md")]
    subprocess.run([sys.executable, "-m", "cogapp", "--check", *pages], check=True)


def test_every_link_in_the_manual_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in anchors, f"{page.name} links to {path}#{anchor}"


def test_gates_learn_the_first_of_200_symbols_and_their_gradient_reaches_it():
    rows = {line.split()[0]: line.split() for line in run("gates_help.py", "")}
    assert list(rows) == ["rnn", "gru", "lstm"]
    for cell in ("gru", "lstm"):
        assert rows[cell][2] == "100%"
        assert float(rows[cell][-1]) > 1e-2
