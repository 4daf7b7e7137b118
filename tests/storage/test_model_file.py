import numpy as np
import pytest
import safetensors.numpy

from greycells.errors import InputError
from greycells.storage import model_file
from greycells.storage.model_file import read_model, write_model

DESCRIPTION = {"zeta": "é", "alpha": [1, 0.1, None]}
TENSORS = {
    "view": np.arange(12, dtype=np.float32).reshape(3, 4).T[::2],
    "scalar": np.array(7),
    "empty": np.zeros((0, 3)),
}


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model.safetensors"
    write_model(path, "text", DESCRIPTION, TENSORS)
    return path


def assert_is_the_original(model):
    assert model.kind == "text"
    assert list(model.description.items()) == list(DESCRIPTION.items())
    assert model.tensors.keys() == TENSORS.keys()
    for name, tensor in TENSORS.items():
        np.testing.assert_array_equal(model.tensors[name], tensor, strict=True)


def test_what_is_written_is_read(path):
    assert_is_the_original(read_model(path))


def test_the_library_reads_tensors_of_every_type(path):
    types = ("?", "i1", "u1", "f2", "u2", "i4", "u4", "f4", "i8", "u8", "f8")
    tensors = {name: np.arange(3).astype(name) for name in types}
    write_model(path, "text", {}, tensors)
    found = safetensors.numpy.load_file(path)
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(found[name], tensor, strict=True)


def test_the_same_content_gives_the_same_bytes(path):
    first = path.read_bytes()
    write_model(path, "text", DESCRIPTION, dict(reversed(TENSORS.items())))
    assert path.read_bytes() == first


def test_no_flipped_bit_changes_the_model_unnoticed(path):
    data = path.read_bytes()
    for position in range(len(data)):
        damaged = bytearray(data)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        try:
            model = read_model(path)
        except InputError:
            continue
        assert_is_the_original(model)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-5], "cut short"),
        (lambda data: data[:100], "cut short"),
        (lambda data: data[:-1] + b"\xff", "checksum"),
        (lambda data: b"", "not a model"),
        (lambda data: b"some text, not a model", "not a model"),
        (lambda data: safetensors.numpy.save({"weight": np.ones(2)}), "did not write it"),
    ],
)
def test_each_fault_has_its_message(path, spoil, message):
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        read_model(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="absent: No such file"):
        read_model(tmp_path / "absent")


def test_a_newer_format_asks_for_an_upgrade(path, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(model_file, "FORMAT_VERSION", model_file.FORMAT_VERSION + 1)
        write_model(path, "text", {}, {})
    with pytest.raises(InputError, match="Upgrade"):
        read_model(path)
