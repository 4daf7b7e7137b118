import numpy as np
import pytest

from greycells import LanguageModel

WORDS = ["the grey cell", "a little brain", "one must rely", "on which it is"]


@pytest.fixture(scope="session")
def text():
    """About 9,000 characters with structure at every scale that a small model can learn."""
    rng = np.random.default_rng(0)
    return "".join(", ".join(rng.choice(WORDS, 3)) + ".\n" for _ in range(200))


@pytest.fixture(scope="session")
def model(text):
    return LanguageModel(hidden_size=32, layers=1, steps=150, seed=0).fit(text)


@pytest.fixture(scope="session")
def names():
    rng = np.random.default_rng(0)
    parts = ["an", "na", "el", "la", "mi", "ro", "jo"]
    return ["".join(rng.choice(parts, rng.integers(1, 5))) for _ in range(400)]


@pytest.fixture(scope="session")
def line_model(names):
    return LanguageModel(hidden_size=32, layers=1, steps=150, seed=0).fit(names)


@pytest.fixture(scope="session")
def torch_twin():
    """Gives a one-layer GRU model again in PyTorch: token ids to float64 log-probabilities."""
    torch = pytest.importorskip("torch")

    def twin(model):
        w = {name: torch.tensor(a).double() for name, a in model.to_file().tensors.items()}
        size = w["embedding.weight"].shape[1]
        gru = torch.nn.GRU(size, len(w["recurrent.l0.keep.bias"])).double()
        gates = torch.cat([w["recurrent.l0.reset.weight"], w["recurrent.l0.keep.weight"]])
        biases = torch.cat([w["recurrent.l0.reset.bias"], w["recurrent.l0.keep.bias"]])
        gru.load_state_dict(
            {
                "weight_ih_l0": torch.cat([gates[:, :size], w["recurrent.l0.candidate.weight"]]),
                "weight_hh_l0": torch.cat([gates[:, size:], w["recurrent.l0.recall.weight"]]),
                "bias_ih_l0": torch.cat([biases, w["recurrent.l0.candidate.bias"]]),
                "bias_hh_l0": torch.cat([0 * biases, w["recurrent.l0.recall.bias"]]),
            }
        )

        def log_probabilities(ids):
            outputs = gru(w["embedding.weight"][np.asarray(ids, np.int64)])[0]
            logits = outputs @ w.get("softmax.weight", w["embedding.weight"]).T + w["softmax.bias"]
            return logits.log_softmax(1).detach().numpy()

        return log_probabilities

    return twin
