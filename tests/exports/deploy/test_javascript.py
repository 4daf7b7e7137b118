"""JavaScript modules against `stream()` and `generate`, under Node."""

import json
from collections import Counter

import numpy as np
import pytest

import greycells as gc

# As in an AudioWorklet.
BARE = (
    "for (const name of ['atob', 'TextDecoder', 'TextEncoder', 'fetch']) delete globalThis[name];"
)
FAULT = "const fault = (f) => { try { f(); } catch (error) { return error.message; } };"


@pytest.fixture
def node(tool, tmp_path):
    """The value of a function's body, in which `m` is the model's module and `s` a stream."""

    def run(model, body, weights="float32"):
        model.export(tmp_path / "model.mjs", weights=weights)
        (tmp_path / "main.mjs").write_text(
            f"{BARE} {FAULT} const m = await import('./model.mjs'), s = await m.load();\n"
            f"console.log(JSON.stringify((() => {{ {body} }})()));"
        )
        return json.loads(tool("node", tmp_path / "main.mjs"))

    return run


def test_every_model_gives_its_streams_outputs(node, cases):
    for name, case in cases.items():
        numbers = json.dumps(case.x.ravel().tolist())
        body = f"""
            const x = (m.tokens ? Int32Array : Float32Array).from({numbers});
            const sample = (t) => x.subarray(t * m.inputs, (t + 1) * m.inputs);
            const whole = [...s.process(x)], other = m.loadSync();
            s.reset(); other.process(x);
            const first = [0, 1, 2].flatMap((t) => [...s.step(sample(t))]);
            return [whole, [...first, ...s.process(x.subarray(3 * m.inputs))]];"""
        for found in node(case.model, body, case.weights):
            np.testing.assert_allclose(found, case.expected().ravel(), 1e-5, 1e-5, err_msg=name)


@pytest.mark.parametrize("units", [8, 40, 128])
def test_a_module_is_little_more_than_its_weights_in_base64(tmp_path, units):
    layer = gc.Recurrent("lstm", 1, units, seed=0)
    layer.export(tmp_path / "amp.mjs")
    assert (tmp_path / "amp.mjs").stat().st_size < 15_000 + 5.4 * layer.info()["parameters"]


def test_int8_tokens_stay_within_the_reported_error(node, writer, tmp_path):
    reported = writer.export(tmp_path / "other.mjs", weights="int8")["largest_error"]
    found = node(writer, "return [...s.process([1, 5, 2, 7])];", "int8")
    assert 0 < np.abs(found - writer.stream().process([1, 5, 2, 7]).ravel()).max() < 2 * reported


def test_bad_input_is_refused_before_anything_changes(node, sensor, writer):
    body = """return [
        fault(() => s.step([1])), fault(() => s.process([1, 2, 3])),
        fault(() => s.process([1, 2, 3, Infinity])), fault(() => s.step([1, "2"])),
        fault(() => s.step([1, 2], new Float32Array(1))), fault(() => s.generate("a")),
        [...s.step([1e6, NaN])]];"""
    *messages, outputs = node(sensor, body)
    causes = "takes 2 number", "length is 3", "at 3 is Infinity", "finite", "hold 2", "characters"
    assert all(cause in message for cause, message in zip(causes, messages, strict=True))
    np.testing.assert_allclose(outputs, sensor.stream().step([1e6, np.nan]), 1e-5, 1e-5)

    body = """return [
        fault(() => s.step(m.tokens)), fault(() => s.step(-1)), fault(() => s.step(0.5)),
        fault(() => m.generate("", { heat: 1 })), fault(() => m.generate("", { topP: 2 }))];"""
    causes = *["ids go from 0"] * 3, "no option heat", "topP must be"
    assert all(cause in found for cause, found in zip(causes, node(writer, body), strict=True))


def test_the_likeliest_text_is_pythons(node, writer, line_writer):
    text = "naïve 😀 café, " * 60
    of_bytes = gc.LanguageModel(tokens="byte", hidden_size=24, layers=1, steps=60, seed=0)
    requests = [("", {}), ("the g☃", {}), ("na", {"stop": ["ce", "é,"]}), ("é😀", {})]
    requests = [(prompt, {"length": 30, "temperature": 0} | more) for prompt, more in requests]
    for model in writer, line_writer, of_bytes.fit(text):
        found = node(model, f"return {json.dumps(requests)}.map((each) => m.generate(...each));")
        assert found == [model.generate(prompt, **options) for prompt, options in requests]


def test_tokens_are_drawn_by_their_chances(node, writer):
    body = """
        const many = (options) => Array.from({ length: 4000 }, (_, seed) =>
            s.generate("e", { length: 1, seed, temperature: 2, ...options }).slice(1));
        return [many({}), many({ topK: 2 }), many({ topP: 1e-6 }), many({})];"""
    drawn, of_two, of_one, again = node(writer, body)
    chances = dict(writer.predict("e", top_k=100))
    weights, counts = np.sqrt(list(chances.values())), Counter(drawn)
    shares = [counts[token] / len(drawn) for token in chances]
    np.testing.assert_allclose(shares, weights / weights.sum(), atol=0.025)
    assert (set(of_two), set(of_one)) == (set([*chances][:2]), set([*chances][:1]))
    assert drawn == again
