import pytest
import torch


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    """PyTorch's threads wait by spinning, which is slow beside other tests."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)
