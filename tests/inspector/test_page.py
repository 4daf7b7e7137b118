"""The page in Chromium: every control, and the numbers that it then shows."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from greycells import LanguageModel, Recurrent, cell, tanh
from greycells.inspector import Report

MARKUP = "</script><img/src=x/onerror=console.log(1)><!--"


def number(locator):
    return float(locator.text_content().replace("−", "-").rstrip("%"))


def numbers(locator):
    return [float(text.replace("−", "-").rstrip("%")) for text in locator.all_text_contents()]


def token(page, text, step):
    return page.locator(f"{text} .text > span").nth(step)


def step_of(page):
    return int(page.input_value("#step"))


def hover(page, chart, share):
    """Point at the left or the right end of a chart, and read its legend."""
    plot = page.locator(f"{chart} .chart")
    plot.hover(position={"x": 2 + share * (plot.bounding_box()["width"] - 4), "y": 50})
    return numbers(page.locator(f"{chart} .legend b"))


@pytest.fixture
def page(case, show):
    return show(case("language")[2].html)


def test_every_kind_of_model_shows_every_layer_on_a_phone(case, show, any_kind):
    report = case(any_kind)[2]
    page = show(report.html)
    page.set_viewport_size({"width": 380, "height": 700})
    page.emulate_media(color_scheme="dark")
    layers = [layer for strand in report.data["strands"] for layer in strand["layers"]]
    for index, layer in enumerate(layers):
        page.select_option("#layer", index=index)
        page.fill("#step", step := page.get_attribute("#step", "max"))
        assert page.locator("#signals button").all_text_contents() == list(layer["signals"])
        if "h" in layer["signals"]:
            shown = number(page.locator("#diagram .state[data-name=h] .value"))
            assert shown == pytest.approx(layer["signals"]["h"][int(step), 0], abs=6e-4)
        assert page.locator("#diagram").is_visible() == bool({"h", "C", "S"} & {*layer["signals"]})
    untitled = "all => all.filter(c => c.querySelectorAll('.title:not(:empty)').length < 2).length"
    assert page.locator(".chart:visible").evaluate_all(untitled) == 0
    assert page.locator("section h2").count() == 7
    assert not re.search("NaN|undefined|Infinity", page.inner_html("main"))
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")


def test_a_matrix_state_is_a_picture_for_each_head(case, show):
    layer, x, report = case("matrices")
    page, memory = show(report.html), layer.trace(x[None])[2]["l0.C"][0]
    page.fill("#step", "4")
    assert page.locator("#heat").is_hidden()
    assert page.locator("#matrices canvas").count() == 2
    picture = page.locator("#matrices canvas").nth(1)
    picture.click(position={"x": picture.bounding_box()["width"] - 5, "y": 5})
    assert number(page.locator("#unit-value")) == pytest.approx(memory[4, 1, 0, 2], abs=6e-4)
    alphas = picture.evaluate("c => [...c.getContext('2d').getImageData(0, 0, 3, 3).data]")[3::4]
    expected = np.abs(memory[4, 1]).ravel()
    np.testing.assert_allclose(alphas, 255 * expected / np.abs(memory[4]).max(), atol=1.5)
    page.click("#signals button:text-is('n')")
    assert page.locator("#heat").is_visible()
    assert page.locator("#matrices").is_hidden()


def test_the_diagram_follows_the_arrow_keys(case, show):
    layer, x, report = case("both ways")
    page, traces = show(report.html), layer.trace(x[None])[2]
    page.select_option("#layer", label="1 reverse")
    page.fill("#unit", "3")
    page.fill("#step", "0")
    page.click("#next")
    for key, step in ("ArrowRight", 2), ("ArrowRight", 3), ("ArrowLeft", 2):
        page.keyboard.press(key)
        boxes = {f".gate[data-name={name}]": f"l1_reverse.{name}" for name in ("keep", "candidate")}
        for box, name in (boxes | {".state": "l1_reverse.h", ".input": "l0.h"}).items():
            shown = number(page.locator(f"#diagram {box} .value"))
            assert shown == pytest.approx(traces[name][0, step, 3], abs=6e-4)
        old = number(page.locator("#diagram .old .value"))
        assert old == pytest.approx(traces["l1_reverse.h"][0, step + 1, 3], abs=6e-4)
    page.click("#previous")
    assert step_of(page) == 1
    page.locator("#unrolled .copy .frame").nth(2 * 5 + 1).click(position={"x": 4, "y": 17})
    assert (step_of(page), page.input_value("#layer")) == (5, "0")


def test_the_map_and_the_text_show_the_chosen_gate(case, page):
    forget = case("language")[2].data["strands"][0]["layers"][0]["signals"]["forget"]
    page.get_by_role("button", name="forget", exact=True).click()
    page.check("#whole")
    canvas = page.locator("#heat canvas")
    pixels = canvas.evaluate(
        "c => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]"
    )
    np.testing.assert_allclose(np.reshape(pixels[3::4], forget.T.shape) / 255, forget.T, atol=0.003)

    box = canvas.bounding_box()
    canvas.click(position={"x": box["width"] * 20.5 / len(forget), "y": box["height"] * 4.5 / 12})
    page.keyboard.press("ArrowDown")
    assert (step_of(page), page.input_value("#unit")) == (20, "5")
    assert number(page.locator("#unit-value")) == pytest.approx(forget[20, 5], abs=6e-4)
    expect(token(page, "#unit-text", int(forget[:, 5].argmax()))).to_have_css(
        "background-color", "rgba(240, 120, 10, 0.68)"
    )
    page.keyboard.press("End")
    assert step_of(page) == len(forget) - 1


def test_a_span_finds_its_units_and_their_other_places(case, page):
    h = case("language")[2].data["strands"][0]["layers"][0]["signals"]["h"]
    token(page, "#unit-text", 4).drag_to(token(page, "#unit-text", 6))
    page.keyboard.press("Shift+ArrowRight")
    assert "".join(page.locator("#unit-text .selected").all_text_contents()) == "grey"
    scores = (h[4:8].mean(axis=0) - h.mean(axis=0)) / h.std(axis=0)
    best, second = np.argsort(-np.abs(scores))[:2]
    assert page.input_value("#unit") == str(best)

    page.locator("#responders button").nth(1).click()
    means = np.convolve(h[:, second], np.ones(4) / 4, "valid")
    own, means = means[4], means[np.r_[0, 8 : len(h) - 3]]
    wanted = means[np.abs(means - own).argmin()]
    assert numbers(page.locator("#places button > span"))[0] == pytest.approx(wanted, abs=6e-4)
    page.locator("#places button").first.click()
    assert h[step_of(page) :, second][:4].mean() == pytest.approx(wanted, abs=1e-4)
    page.click("#clear-span")
    expect(page.locator("#span")).to_be_hidden()
    page.keyboard.press("Shift+ArrowLeft")
    expect(page.locator("#span")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator("#span")).to_be_hidden()


def test_memory_follows_the_picked_prediction(case, page):
    data = case("language")[2].data
    token(page, "#saliency", 6).click()
    expect(page.locator("#saliency h3")).to_have_text("What mattered to “y” coming next")
    sizes = data["saliency"][0]["sizes"][6, -7:]
    assert hover(page, "#saliency", 0) == pytest.approx([sizes[0]], rel=6e-3)
    assert hover(page, "#saliency", 1) == pytest.approx([sizes[6]], rel=6e-3)
    page.click("#saliency .chart", position={"x": 2, "y": 50})
    assert step_of(page) == 0

    layers = data["strands"][0]["fading"]["layers"]
    assert hover(page, "#fading", 0) == pytest.approx([e["effects"][0, 0] for e in layers], 6e-3)
    page.get_by_role("button", name="c", exact=True).click()
    page.locator("#longest button").first.click()
    spans = layers[0]["spans"]["c"]
    expect(page.locator("#spans-note")).to_contain_text(
        f"Unit {np.argmax(spans)} remembers for {max(spans)} steps"
    )


def test_the_saliency_chart_ends_at_a_one_way_networks_prediction(case, show):
    page = show(case("follow")[2].html)
    token(page, "#saliency", 3).click()
    own = case("follow")[2].data["saliency"][0]["sizes"][3, -1]
    assert hover(page, "#saliency", 1) == pytest.approx([own], rel=6e-3)


def test_a_classifiers_page_has_a_list_of_predictions(case, show):
    model, text, report = case("classify")
    page = show(report.html)
    page.select_option("#saliency select", index=1)
    wanted = report.data["saliency"][0]["sizes"][1, -1]
    assert hover(page, "#saliency", 1) == pytest.approx([wanted], rel=6e-3)
    wanted = 100 * model.predict_proba([text])[0]
    assert sorted(hover(page, "#answers", 1)) == pytest.approx(sorted(wanted), abs=0.06)
    page.click("#answers .chart", position={"x": 2, "y": 50})
    assert step_of(page) == 0


def test_tags_forecasts_and_attention_are_the_models_own(case, show):
    model, words, report = case("tag")
    page = show(report.html)
    assert [page.locator("#answers .text small").all_text_contents()] == model.predict([words])
    token(page, "#answers", 0).click()
    wanted = 100 * report.data["predictions"]["probabilities"][0]
    assert numbers(page.locator("#chances output")) == pytest.approx(wanted, abs=0.06)

    model, history, report = case("forecast")
    page, last = show(report.html), model.predict(history).iloc[-1]
    page.locator("#answers .chart").hover(position={"x": 1020, "y": 50})
    shown = [number(page.locator("#answers .legend b").nth(1))]
    shown += map(float, page.text_content("#answers .interval").replace("−", "-").split(" to "))
    assert shown == pytest.approx(last[["load", "load_q10", "load_q90"]].tolist(), rel=1e-4)
    assert page.text_content("#answers .at") == str(last["day"].date())

    report = case("translate")[2]
    titles = (
        show(report.html)
        .locator("#attention tbody td")
        .evaluate_all("all => all.map(c => parseFloat(c.title))")
    )
    assert titles == pytest.approx(100 * report.data["predictions"]["weights"].ravel(), abs=0.06)


def test_the_temperature_reshapes_the_models_own_probabilities(case, page):
    model, text, _ = case("language")
    token(page, "#answers", 3).click()
    labels, chances = zip(*model.predict(text[:4], top_k=1000), strict=True)
    assert page.locator("#chances code").first.text_content() == labels[0].replace(" ", "␣")
    page.focus("#temperature")
    for keys, temperature in ([], 1), (["ArrowLeft"] * 2, 0.5), (["End"], 3), (["Home"], 1e-9):
        for key in keys:
            page.keyboard.press(key)
        weights = (np.array(chances) / chances[0]) ** (1 / temperature)
        shown = numbers(page.locator("#chances output"))
        assert shown[:7] == pytest.approx(100 * weights[:7] / weights.sum(), abs=0.06)
    assert step_of(page) == 3


def test_search_and_clicks_find_a_tokens_neighbours(case, page):
    model = case("language")[0]
    page.fill("#search", "G")
    labels, distances = zip(*model.neighbours("g", 8), strict=True)
    assert numbers(page.locator("#neighbours span")) == pytest.approx(distances, abs=6e-4)
    letter = next(label for label in labels if label.isalpha())
    page.locator("#neighbours button").nth(labels.index(letter)).click()
    expect(page.locator("#neighbours-title")).to_have_text(f"Nearest to “{letter}”")
    x, y = map(float, re.findall(r"[\d.]+", page.get_attribute("#map .dots.chosen", "d"))[:2])
    page.click("#matches button")
    expect(page.locator("#neighbours-title")).to_have_text("Nearest to “g”")
    page.click("#map svg", position={"x": x, "y": y})
    expect(page.locator("#neighbours-title")).to_have_text(f"Nearest to “{letter}”")
    page.fill("#search", "nothing like it")
    expect(page.locator("#matches")).to_contain_text("No token")


def test_search_finds_white_space_by_its_symbol(page):
    for typed, shown in ("␣", "␣"), ("↵", "↵"), ("g", "g"), (" ", "␣"):
        page.fill("#search", typed)
        expect(page.locator("#neighbours-title")).to_have_text(f"Nearest to “{shown}”")


def test_the_arrow_keys_go_on_after_a_layer_is_chosen(page):
    page.focus("#layer")
    page.keyboard.press("ArrowDown")
    before = step_of(page)
    page.keyboard.press("ArrowLeft")
    assert (step_of(page), page.input_value("#layer")) == (before - 1, "1")


def test_a_span_is_only_matched_by_like_values(show):
    @cell
    def echo(p, x, h):
        return x + 0 * h

    values = [0.9, -0.74, 0.9, 0.25, 0.9, -0.7, 0.69, *[0.9] * 20, -3]
    page = show(Recurrent(echo, 1, 1).inspect(values).html)
    for step, title, others in (1, "−0.740 here too", [-0.7]), (27, "−3.000 nowhere else", []):
        token(page, "#unit-text", step).click()
        token(page, "#unit-text", step).click(modifiers=["Shift"])
        expect(page.locator("#places-title")).to_have_text(f"Unit 0 is near {title}")
        assert numbers(page.locator("#places button > span")) == others


def test_a_finger_selects_a_span_and_reads_a_chart(case, show):
    report = case("language")[2]
    page = show(report.html, touch=True)
    token(page, "#unit-text", 4).scroll_into_view_if_needed()
    boxes = [token(page, "#unit-text", step).bounding_box() for step in range(4, 13)]
    points = [[{"x": box["x"] + 4, "y": box["y"] + 9}] for box in boxes]
    finger = page.context.new_cdp_session(page)
    for kind, at in zip(["Start", *["Move"] * 8, "End"], [*points, []], strict=True):
        finger.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": at})
    assert "".join(page.locator("#unit-text .selected").all_text_contents()) == "grey cell"

    page.locator("#gradient-chart .chart").tap(position={"x": 1030, "y": 50})
    wanted = report.data["gradients"][0]["sizes"][-1]
    assert numbers(page.locator("#gradient-chart .legend b")) == pytest.approx([wanted], rel=6e-3)


def test_a_classifiers_answer_leads_and_its_words_push_both_ways(case, show):
    model, text = case("classify")[0], "one must rely on which it is a little brain " * 3 + "grey"
    page, shares = show(model.inspect(text).html), model.predict_proba([text])[0]
    wanted = f"It answers “{model.predict([text])[0]}”, at {shares.max():.1%}."
    expect(page.locator("header #answer")).to_have_text(wanted)
    assert numbers(page.locator("#answers .legend b"))[0] == pytest.approx(
        100 * shares.max(), abs=0.06
    )
    for chart in "#answers", "#saliency":
        assert page.locator(f"{chart} .tick").all_text_contents() == text.split()
    colours = []
    for index in 0, 1:
        page.select_option("#saliency select", label=f"the class “{model.classes_[index]}”")
        colours.append(token(page, "#saliency", 30).evaluate("t => t.style.backgroundColor"))
    assert colours == ["rgba(240, 120, 10, 0.68)", "rgba(30, 120, 230, 0.68)"]  # for "grey"


def test_a_forecaster_without_trust_shows_its_baseline(case, show):
    report = case("baseline")[2]
    page = show(report.html)
    expect(page.locator("#answer")).to_contain_text("The baseline alone")
    assert "network's correction" not in page.inner_text("body")
    wanted = report.data["saliency"][0]["sizes"][0, -1]
    assert hover(page, "#saliency", 1) == pytest.approx([wanted], rel=6e-3)
    for chart in "#saliency", "#answers":
        ticks = page.locator(f"{chart} .tick").all_text_contents()
        assert ticks and all(re.fullmatch(r"2020-\d\d-\d\d", tick) for tick in ticks)


def test_a_decoders_steps_are_apart_from_the_sources(case, show):
    report = case("translate")[2]
    page = show(report.html)
    page.select_option("#layer", label="lower_decoder: layer 0")
    page.fill("#step", "1")
    last = len(report.data["inputs"][0]["tokens"]) - 1
    token(page, "#saliency .card:first-child", last).click()
    expect(token(page, "#saliency .card:first-child", last)).to_have_class(re.compile("current"))
    expect(page.locator("#attention thead th").nth(last)).to_have_class("current")
    expect(page.locator("#attention tbody tr").nth(1)).to_have_class("current")
    page.click("#previous")
    expect(page.locator("#attention tbody tr").first).to_have_class("current")
    page.select_option("#layer", index=0)
    assert step_of(page) == last


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_attentions_figures_can_be_read(case, show, scheme):
    data = case("translate")[2].data
    weights = np.ones_like(data["predictions"]["weights"])
    page = show(Report(data | {"predictions": data["predictions"] | {"weights": weights}}).html)
    page.emulate_media(color_scheme=scheme)

    def colour(selector, name):
        css = page.locator(selector).first.evaluate(f"e => getComputedStyle(e).{name}")
        return np.array(re.findall(r"[\d.]+", css), float)

    def luminance(rgb):
        return ((rgb / 255 + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722] + 0.05

    *tint, opacity = colour("#attention tbody td", "backgroundColor")
    behind = opacity * np.array(tint) + (1 - opacity) * colour("#answers", "backgroundColor")
    ratio = luminance(colour("#attention tbody td", "color")) / luminance(behind)
    assert max(ratio, 1 / ratio) > 4.5  # what WCAG asks of small text


def test_a_strided_layer_follows_the_input_and_the_outline_is_shown(case, show):
    page = show(case("strided")[2].html)
    expect(page.locator("#outline li").first).to_have_text("front conv(5, kernel 3, stride 2)")
    token(page, "#saliency .card:first-child", 6).click()
    assert step_of(page) == 3
    page.click("#next")
    expect(token(page, "#saliency .card:last-child", 8)).to_have_class(re.compile("current"))
    assert page.locator("#answers .chart").count() == 2


def test_a_network_without_a_recurrent_layer_says_what_does_not_apply(case, show):
    page = show(case("convolutions")[2].html)
    for view in "#cell", "#memory", "#gradients":
        assert "This network has no recurrent layer" in page.inner_text(view)
    for part in "#heat canvas", "#saliency .chart", "#answers .chart":
        expect(page.locator(part)).to_be_visible()


def test_the_training_charts_end_on_the_last_record(case, page):
    last = case("language")[0].info()["history"][-1]
    fields = "train_loss", "valid_loss", "learning_rate", "gradient_norm"
    wanted = [*(last[field] for field in fields), 100 * last["clipped"]]
    assert numbers(page.locator("#training .legend b")) == pytest.approx(wanted, rel=6e-3)


def test_tiny_and_overflowing_gradients_share_one_chart(show):
    @cell
    def linear(p, x, h):
        return p.vector("w") * h + x

    layers = [Recurrent(linear, 1, 1, precision="float64") for _ in range(3)]
    for layer, w in zip(layers, [1e5, 0.1, 1.0], strict=True):
        layer.load_state_dict({"l0.w": [w]})
    page = show(layers[0].inspect(np.ones(30), *layers[1:]).html)
    assert page.locator(".verdict").all_text_contents() == ["exploding", "vanishing", "stable"]
    assert numbers(page.locator("#verdicts tr:nth-child(2) td:not(:last-child, .fades)")) == [
        1e-9,
        1e-49,
        1e-99,
    ]
    fades = page.locator(".fades").all_text_contents()
    assert fades == ["over 99 steps", "4 steps", "over 99 steps"]
    expect(page.locator("#notes")).to_contain_text("not finite")
    assert page.locator("#gradient-chart .chart .line").count() == 3
    assert not re.search("NaN|undefined|Infinity", page.inner_html("main"))


def test_a_cell_with_odd_states_and_a_single_step(show):
    @cell
    def delayed(p, x, h, last, constructor=2.0):
        return tanh(p.linear("__proto__", last, constructor)), x, constructor

    page = show(Recurrent(delayed, 2, 1, seed=0).inspect([[0.5, 1.0]]).html)
    assert number(page.locator("#diagram .old[data-name=constructor] .value")) == 2
    assert number(page.locator("#diagram .state[data-name=last] .value")) == 0.5
    assert not re.search("NaN|undefined|Infinity", page.inner_html("main"))


def test_the_keyboard_reaches_every_control(page):
    page.keyboard.press("Shift+ArrowRight")
    page.evaluate(
        "document.addEventListener('focusin', (event) => { event.target.reached = true })"
    )
    controls = page.locator(":is(a, button, input, select, [tabindex='0']):visible")
    for _ in range(controls.count()):
        page.keyboard.press("Tab")
    assert controls.evaluate_all("all => all.filter(c => !c.reached).map(c => c.outerHTML)") == []
    for link in page.locator("nav a").all():
        link.press("Enter")
        expect(page.locator(f"{link.get_attribute('href')} h2")).to_be_in_viewport()


def test_tokens_labels_and_names_stay_text(case, show):
    model = LanguageModel(cell="lstm", hidden_size=12, steps=2, seed=0).fit(MARKUP * 9)
    data = model.inspect(MARKUP + "<§>", name=MARKUP + "\udcff", compare={MARKUP: model}).data
    data["inputs"][0]["tokens"][0] = data["embeddings"]["labels"][0] = data["answer"] = MARKUP
    page = show(Report(data).html)
    assert page.title().startswith(MARKUP) and page.text_content("h1").startswith(MARKUP)
    assert token(page, "#unit-text", 0).text_content() == MARKUP
    assert page.locator("#verdicts tbody th").last.text_content() == MARKUP
    assert page.locator("img").count() == 0
    assert "</script><b>" in show(case("classify")[2].html).text_content("#answers .legend")


def test_a_notebook_shows_the_page_in_a_frame(case, show):
    frame = show(case("language")[2]._repr_html_(), ready=False).frame_locator("iframe")
    expect(frame.locator("body.ready")).to_be_visible(timeout=20_000)
    frame.get_by_role("link", name="Training").click()
    expect(frame.locator("#losses")).to_be_in_viewport()


def test_a_large_network_fits_on_a_page_and_says_how_it_is_rounded(show):
    rng, report = np.random.default_rng(0), Recurrent("lstm", 2, 2, 2).inspect(np.ones((2000, 2)))
    (strand,) = report.data["strands"]
    strand["x"] = rng.random((2000, 512), np.float32)  # noise, which compresses worst
    for layer in strand["layers"]:
        layer["signals"] = {name: rng.random((2000, 512), np.float32) for name in layer["signals"]}
    assert len(report.html.encode()) < 15e6
    page = show(report.html)
    expect(page.locator("#notes")).to_contain_text("rounded to 64 levels")
    page.fill("#unit", "511")
    page.fill("#step", "1999")
    wanted = strand["layers"][0]["signals"]["h"][1999, 511]
    assert number(page.locator("#unit-value")) == pytest.approx(wanted, abs=0.5 / 63 + 6e-4)
