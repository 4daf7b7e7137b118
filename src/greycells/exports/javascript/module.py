"""Put a module together: the model as data, and the scripts of runtime/ that run it."""

import base64
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from greycells.backends.cpu.webassembly import STACK_BYTES, compile_stream
from greycells.exports.streamed import Streamed
from greycells.templating import bundled

RUNTIME = Path(__file__).with_name("runtime")
TOKENIZERS = ("char", "byte")  # that the module can encode and decode

# Memory starts as zeros, so only the runs between stretches of 16 or more zeros are stored.
_NONZERO = re.compile(rb"[^\0]+(?:\0{1,15}[^\0]+)*+")


def module_text(model: Streamed) -> str:
    fields = (f"  {name}: {_literal(value)}," for name, value in _description(model).items())
    unused = ["model.js"] if can_generate(model) else ["model.js", "sampling.js"]
    runtime = bundled(RUNTIME / "stream.js", leaving_out=[RUNTIME / name for name in unused])
    return "\n".join([_comment(model), "const MODEL = {", *fields, "};", "", runtime])


def can_generate(model: Streamed) -> bool:
    return model.metadata.get("tokenizer", {}).get("kind") in TOKENIZERS


def _literal(value: Any) -> str:
    """JSON that is safe inside a <script> element too."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _description(model: Streamed) -> dict[str, Any]:
    compiled = compile_stream(model.stages, model.weights, model.starts)
    memory, table, first = compiled.weights + compiled.start, None, model.inputs[0]
    if model.tokens:
        rows, scales = model.rounded_table
        table = {"width": rows.shape[1], "isInt8": scales is not None}
        if scales is not None:
            table["scales"], memory = len(memory) // 4, memory + scales.tobytes()
        table["rows"], memory = len(memory), memory + rows.tobytes()
    return {
        "inputs": model.input_size,
        "outputs": model.output_size,
        "tokens": model.tokens,
        "takesMissing": model.takes_missing,
        "scaling": np.c_[first.centre, first.spread].tolist() if model.takes_missing else None,
        "sampleRate": model.metadata.get("sample_rate"),
        "labels": model.labels,
        "text": _text(model) if can_generate(model) else None,
        "table": table,
        "chunk": compiled.chunk,
        "inputRows": compiled.inputs._asdict(),
        "outputRows": compiled.outputs._asdict(),
        "stackBytes": STACK_BYTES,
        "state": [len(compiled.weights), len(compiled.weights) + len(compiled.start)],
        "memoryBytes": len(memory),
        "code": base64.b64encode(compiled.code).decode(),
        "memory": [
            [run.start(), base64.b64encode(run[0]).decode()] for run in _NONZERO.finditer(memory)
        ],
    }


def _text(model: Streamed) -> dict[str, Any]:
    """A model of lines starts after its opening token, so the probabilities there are stored."""
    own = model.metadata
    first = model.first_outputs(own["opening"]).tolist() if own["lines"] else None
    return {
        "isBytes": own["tokenizer"]["kind"] == "byte",
        "opening": own["opening"],
        "lines": own["lines"],
        "banned": own["banned"],
        "firstProbabilities": first,
    }


def _comment(model: Streamed) -> str:
    sample = "a token's id" if model.tokens else f"{model.input_size} input(s)"
    lines = [
        "A recurrent network as one module, written by `greycells export`. It needs no other file.",
        "",
        "    const stream = await load();",
        f"    stream.step(x);         from {sample} to a Float32Array of {model.output_size}",
        "    stream.process(block);  the same for many steps, one after another",
        "    stream.reset();",
        *['    generate("a prompt", { length: 200, temperature: 0.8 });'] * can_generate(model),
    ]
    return "".join(f"// {line}".rstrip() + "\n" for line in lines)
