"""A report on 2,000 tokens and 2 x 512 units: how long it takes to write, and to answer."""

import logging
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import hardware, keep_to_threads, python_source, table
from playwright.sync_api import sync_playwright

from greycells import LanguageModel

SLIDE = "e.value = {}; e.dispatchEvent(new Event('input'))"
KEY = """e.dispatchEvent(
    new KeyboardEvent('keydown', {{key: 'ArrowRight', shiftKey: {}, bubbles: true}}))"""
CONTROLS = {  # the element, and what to do to it on turn i
    "arrow key": ("#unit-text .text", KEY.format("false")),
    "step slider": ("#step", SLIDE.format("300 + 331 * i")),
    "layer": ("#layer", "e.selectedIndex = 1 - i % 2; e.dispatchEvent(new Event('change'))"),
    "unit": ("#unit", SLIDE.format("1 + 97 * i")),
    "whole input": ("#whole", "e.click()"),
    "gate": ("#signals", "e.children[i].click()"),
    "span": ("#unit-text .text", KEY.format("true")),
    "responding unit": ("#responders", "e.children[i + 1].click()"),
    "temperature": ("#temperature", SLIDE.format("i")),
    "search": ("#search", SLIDE.format("'aeiou'[i]")),
}
# From the event until its frame has been drawn.
TIMED = """async (e, i) => {{
    await new Promise((done) => setTimeout(done, 100));
    const start = performance.now();
    {};
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - start;
}}"""


def write(folder, cell):
    """The command's seconds, from its start to its end, once its kernels are compiled."""
    text, model, page = python_source(20_000), folder / "m.safetensors", folder / f"{cell}.html"
    sizes = {"hidden_size": 512, "layers": 2, "batch_size": 8, "window": 32}
    LanguageModel(cell=cell, **sizes, steps=5, seed=0).fit(text).save(model)
    command = [sys.executable, "-m", "greycells", "inspect", model, "--prompt", text[:2000]]
    for _ in range(2):
        start = time.perf_counter()
        subprocess.run([*command, "-o", page, "--force"], check=True, capture_output=True)
    return time.perf_counter() - start, page


def main():
    keep_to_threads()
    logging.getLogger("greycells").setLevel(logging.ERROR)
    print(hardware())
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        row = table("cell", "seconds", "MB")
        for cell in ("gru", "lstm"):
            took, path = write(Path(folder), cell)
            row(cell, f"{took:.1f}", f"{path.stat().st_size / 1e6:.1f}")

        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(path.as_uri())
        page.wait_for_selector("body.ready")
        print(f"\nThe lstm's page opens in {page.evaluate('performance.now()') / 1e3:.1f} s.")
        row = table("control of the page", "median ms", "worst ms")
        for name, (selector, action) in CONTROLS.items():
            element = page.locator(selector)
            element.scroll_into_view_if_needed()
            times = sorted(element.evaluate(TIMED.format(action), turn) for turn in range(5))
            row(name, f"{times[2]:.0f}", f"{times[-1]:.0f}")


if __name__ == "__main__":
    main()
