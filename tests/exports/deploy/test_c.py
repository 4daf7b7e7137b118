"""C headers against `stream()`, under several compilers and on an emulated microcontroller."""

import re

import numpy as np
import pytest

import greycells as gc
from greycells.errors import InputError
from greycells.exports.c import rules
from greycells.exports.c.source import number
from greycells.exports.exportable import Exportable
from greycells.exports.formats import export
from greycells.graph.operations import ELEMENTWISE

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
SANITISED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
COMPILERS = {
    "gcc": ["gcc", "-std=c99", "-O2", "-march=native"],
    "clang": ["clang", "-std=c99", "-O1", "-march=native"],
    "c++": ["g++", "-x", "c++", "-std=c++11", "-O1"],
    "sanitised vectors": ["gcc", "-std=c99", "-Og", *SANITISED],
    "sanitised plain": ["gcc", "-std=c99", "-DPLAIN", *SANITISED],
}
# Bits are printed, since a microcontroller's printf may lack floats. Three steps are taken singly.
RUN = """
#define RUN(name, NAME) { \\
    static name##_state s; static float out[STEPS * NAME##_OUTPUTS]; \\
    name##_reset(&s); name##_process(&s, name##_x, out, 9); name##_reset(&s); \\
    for (int t = 0; t < 3; t++) \\
        name##_step(&s, name##_x + t * NAME##_INPUTS, out + t * NAME##_OUTPUTS); \\
    name##_process(&s, name##_x + 3 * NAME##_INPUTS, out + 3 * NAME##_OUTPUTS, STEPS - 3); \\
    for (int i = 0; i < STEPS * NAME##_OUTPUTS; i++) { \\
        uint32_t bits; memcpy(&bits, out + i, 4); printf("%lx ", (unsigned long)bits); } \\
    printf("\\n"); }
"""
START_UP = """
extern void _start(void);
static void reset(void) {
    *(volatile unsigned *)0xE000ED88 |= 0xF << 20; /* switch the floating-point unit on */
    __asm__ volatile("dsb; isb");
    _start();
}
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))0x20010000, reset};
"""


@pytest.fixture(scope="module")
def program(cases, tmp_path_factory):
    """A folder with every model's header, and one program that runs them all."""
    folder, lines = tmp_path_factory.mktemp("c"), ["#include <stdio.h>", RUN]
    for name, (model, x, weights) in cases.items():
        model.export(folder / f"{name}.h", weights=weights)
        kind, literal = ("int32_t", str) if x.ndim == 1 else ("float", number)
        lines += [
            f"#ifdef PLAIN\n#define {name.upper()}_PLAIN\n#endif",
            f'#include "{name}.h"\n#include "{name}.h"',
            f"static const {kind} {name}_x[] = {{{', '.join(map(literal, x.ravel()))}}};",
        ]
    runs = "\n".join(f"RUN({name}, {name.upper()})" for name in cases)
    lines += [f"#define STEPS {len(x)}", f"int main(void) {{\n{runs}\nreturn 0; }}\n"]
    (folder / "main.c").write_text("\n".join(lines))
    return folder


def check(printed, cases):
    for (name, case), line in zip(cases.items(), printed.splitlines(), strict=True):
        expected = case.expected()
        found = np.array([int(word, 16) for word in line.split()], np.uint32).view(np.float32)
        np.testing.assert_allclose(found, expected.ravel(), 1e-5, 1e-5, err_msg=name)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_every_model_gives_its_streams_outputs(tool, program, cases, compiler):
    tool(*COMPILERS[compiler], *STRICT, "main.c", "-o", compiler, cwd=program)
    check(tool(str(program / compiler)), cases)


def test_a_cortex_m4_gives_the_same_numbers(tool, program, cases):
    (program / "start.c").write_text(START_UP)
    tool(
        *("arm-none-eabi-gcc", "-std=c99", "-Os", *STRICT, "main.c", "start.c", "-o", "m4.elf"),
        *("-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard", "--specs=rdimon.specs"),
        "-Wl,--section-start=.vectors=0",
        cwd=program,
    )
    board = "-M mps2-an386 -display none -monitor none -serial none -semihosting -kernel m4.elf"
    check(tool("qemu-system-arm", *board.split(), cwd=program, input=""), cases)


@pytest.fixture
def run_c(tool, tmp_path):
    def run(header, body, *more):
        source = f'#include <stdio.h>\n#include "{header}"\nint main(void) {{ {body} }}\n'
        (tmp_path / "main.c").write_text(source)
        tool("gcc", "-std=c99", *STRICT, *SANITISED, "main.c", *more, cwd=tmp_path)
        return tool(str(tmp_path / "a.out"))

    return run


def test_a_header_has_only_constants_and_serves_two_files(tool, run_c, effect, tmp_path):
    figures = effect.export(tmp_path / "amp.h")
    other = "float other(amp_state *s) { float x = 1, y; amp_step(s, &x, &y); return y; }"
    (tmp_path / "other.c").write_text(f'#define AMP_PLAIN\n#include "amp.h"\n{other}\n')
    tool("gcc", "-c", "-fno-pic", "-fno-stack-protector", "other.c", cwd=tmp_path)
    symbols = [line.split() for line in tool("nm", "-S", "other.o", cwd=tmp_path).splitlines()]
    assert {kind for *_, kind, _ in symbols} <= set("TtrU")
    assert {name for *_, kind, name in symbols if kind == "U"} <= {"memcpy", "memset"}
    sizes = [int(own[1], 16) for own in symbols if own[-2] == "r" and "amp_" in own[-1]]
    assert sum(sizes) == figures["flash_bytes"]
    assert figures["multiply_adds"] == 3 * 8 * (1 + 8) + (8 + 1)  # the GRU, and the head

    body = """float other(amp_state *), x = 1, y; amp_state s; amp_reset(&s); amp_step(&s, &x, &y);
        printf("%.9g %.9g %d %zu", y, other(&s), AMP_SAMPLE_RATE, sizeof s);"""
    *outputs, rate, size = map(float, run_c("amp.h", body, "other.o", "-no-pie").split())
    np.testing.assert_allclose(outputs, effect.stream().process(np.ones(2)).ravel(), 1e-5, 1e-5)
    assert rate == 8000
    assert f"RAM:     {size:,.0f} bytes of state" in (tmp_path / "amp.h").read_text()


def test_bad_inputs_are_refused_and_labels_stay_text(run_c, writer, tmp_path):
    writer.export(tmp_path / "poet.h")
    body = """
        poet_state s, before; float out[2 * POET_OUTPUTS];
        int32_t ids[] = {1, POET_TOKENS, -1, INT32_MAX};
        poet_reset(&s); printf("%d", poet_step(&s, ids, out)); before = s;
        for (int i = 0; i < 3; i++) printf(" %d", poet_process(&s, ids + i, out, 2));
        printf(" %d %g %d|", memcmp(&s, &before, sizeof s), out[0], !poet_label(POET_OUTPUTS));
        for (int i = 0; i < POET_OUTPUTS; i++) printf("%s", poet_label(i));"""
    vocabulary = writer.tokenizer_.decode(range(writer.tokenizer_.size))
    assert run_c("poet.h", body) == f"0 -1 -1 -1 0 0 1|{vocabulary}"


def test_no_label_or_file_name_becomes_code(run_c, tmp_path):
    labels = ["*/ #error /*", "??/\n??=", 'model_x MODEL_X "\\', "@LABELS@ {{ 1 }}", "é\u202e7"]
    layer = gc.Recurrent("rnn", 1, len(labels))
    prefixes = {"int": "int", "2 amps": "model_2_amps", "*??": "model", "Ünï-я": "Uni_u44f"}
    for stem, prefix in prefixes.items():
        export(Exportable("x", layer.executor, {"labels": labels}), tmp_path / f"{stem}.h")
        (tmp_path / f"{stem}.h").rename(tmp_path / f"{prefix}_copy.h")
    includes = '"\n#include "'.join(f"{prefix}_copy.h" for prefix in prefixes.values())
    calls = "".join(f"puts({prefix}_label(i));" for prefix in prefixes.values())
    body = f"for (int i = 0; i < INT_OUTPUTS; i++) {{ {calls} }}"
    assert run_c(includes, body) == "".join(f"{label}\n" * 4 for label in labels)


def test_int8_quarters_the_flash_and_reports_its_error(run_c, tmp_path):
    def lookup(p, ids):
        return p.linear("out", p.recurrent("r", p.embedding("e", ids, 300, 64), "gru", 64), size=2)

    net, ids = gc.Network(lookup, seed=0), np.arange(0, 300, 5)
    whole = net.export(tmp_path / "m.h")
    small = net.export(tmp_path / "m.h", weights="int8")
    assert "largest_error" not in whole and small["flash_bytes"] < 0.28 * whole["flash_bytes"]
    body = """m_state s; float y[2]; m_reset(&s);
        for (int32_t id = 0; id < 300; id += 5) { m_step(&s, &id, y); printf("%g ", y[0]); }"""
    errors = np.array(run_c("m.h", body).split(), float) - net.stream().process(ids)[:, 0]
    assert 0.5 < np.sqrt(np.mean(errors**2)) / small["rms_error"] < 2
    assert small["rms_error"] < small["largest_error"] < 0.1 * small["spread_of_outputs"]


def test_a_stage_without_a_rule_is_refused_by_name(cases, monkeypatch, tmp_path):
    monkeypatch.delitem(rules.RULES, rules.Window)
    with pytest.raises(InputError, match="no rule for a Window"):
        cases["blocks"].model.export(tmp_path / "m.h")


def test_every_operation_of_a_cell_has_a_function(program):
    defined = re.findall(r"effect_vector effect_(\w+)\(", (program / "effect.h").read_text())
    assert set(ELEMENTWISE) - set(defined) == {"add", "subtract", "multiply", "divide"}
