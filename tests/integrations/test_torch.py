"""Objectives that use PyTorch."""

import json

import numpy as np
import pytest
import torch

from hone_ray import RangeParameter, optimize
from tests.support import run_script

X = [RangeParameter("x", 0, 1)]
TENSORS = {
    "gradient": lambda value: torch.tensor(value, requires_grad=True) * 1,
    "bfloat16": lambda value: torch.tensor(value, dtype=torch.bfloat16, requires_grad=True),
    "in a batch": lambda value: torch.tensor([value]),
}


def search(objective, **options):
    return optimize(objective, X, method="random", max_evaluations=3, on_error="raise", **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", TENSORS)
def test_a_tensor_of_one_element_is_a_number(kind):
    def objective(x, trial):
        trial.report(torch.tensor(1), TENSORS[kind](2.0))
        return {"value": TENSORS[kind](0.5), "accuracy": TENSORS[kind](0.25), "losses": TENSORS[kind]([1.0, 2.0])}

    row = search(objective).df.iloc[0]
    assert (row.value, row.accuracy, row.curve) == (0.5, 0.25, [(1, 2.0)]) and np.ravel(row.losses).tolist() == [1, 2]


def test_a_tensor_holds_several_objectives_or_a_batch():
    two = {"objectives": {"a": "minimize", "b": "maximize"}}
    assert search(lambda x: TENSORS["bfloat16"]([1.0, 2.0]), **two).df.b.tolist() == [2] * 3
    df = search(lambda x: torch.tensor(x, requires_grad=True) * 2, vectorized=True).df
    assert df.value.equals(2 * df.x)


TRAINING = """
    import json, sys, torch, hone_ray

    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    shuffling = torch.Generator().manual_seed(0)

    class Points(torch.utils.data.Dataset):
        def __len__(self):
            return 8

        def __getitem__(self, index):
            return torch.tensor([index / 8]), torch.tensor([index / 4])

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))

    def train(x, trial):
        net, path = Net(), f"{sys.argv[1]}-{trial.id}.pt"
        optimizer = torch.optim.SGD(net.parameters(), x)
        for inputs, targets in torch.utils.data.DataLoader(Points(), batch_size=4, num_workers=2):
            optimizer.zero_grad()
            (loss := ((net.weight * inputs - targets) ** 2).mean()).backward()
            optimizer.step()
        torch.save(net, path)
        saved = torch.load(path, weights_only=False).weight
        return {"value": loss, "saved": saved, "global": torch.rand(1), "own": torch.rand(1, generator=shuffling)}

    options = {"executor": sys.argv[1], "workers": 2, "method": "random", "seed": 0, "on_error": "raise"}
    df = hone_ray.optimize(train, [hone_ray.RangeParameter("x", 0, 1)], max_evaluations=6, **options).df
    print(json.dumps([df.value.tolist(), df.saved.tolist(), df["global"].nunique(), df.own.nunique()]))
"""


def test_a_training_with_loader_workers_is_the_same_everywhere(tmp_path):
    inline, *others = (json.loads(run_script(tmp_path, TRAINING, each)[0]) for each in ("inline", "processes", "ray"))
    assert others == [inline] * 2 and inline[2:] == [6, 6]


def test_a_model_and_its_optimizer_in_a_module_stay_together(tmp_path):
    module = """
import torch
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.Adam(model.parameters())

def train(x):
    optimizer.param_groups[0]["lr"], before = x, model.bias.item()
    optimizer.zero_grad(), model(torch.ones(1)).backward(), optimizer.step()
    return before - model.bias.item()
"""
    source = """
        import hone_ray, network
        network.train(0.1)
        df = hone_ray.optimize(network.train, [hone_ray.RangeParameter("x", 0, 1)], max_evaluations=4, workers=2).df
        print((df.value - df.x).abs().max() < 1e-4)
    """
    (tmp_path / "network.py").write_text(module)
    assert run_script(tmp_path, source)[0] == "True\n"
