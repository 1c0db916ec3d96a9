"""One evaluation as several workers of Ray Train."""

import pytest

from hone_ray import ASHA, RangeParameter, RayExecutor, optimize


@pytest.mark.parametrize(("v2", "timeout"), [("1", 200), ("0", None)])
def test_distributed_trainings_report_save_and_are_pruned(v2, timeout, shared_ray, tmp_path):
    def objective(trial, rate):
        from ray.train import RunConfig, ScalingConfig, get_context
        from ray.train.torch import TorchTrainer, prepare_model

        def loop():
            import torch

            rank, model = get_context().get_world_rank(), torch.nn.Linear(1, 1, bias=False)
            torch.nn.init.zeros_(model.weight)
            shared = prepare_model(model)
            optimizer = torch.optim.SGD(shared.parameters(), rate)
            for epoch in range(1, 5):
                optimizer.zero_grad()
                ((shared(torch.ones(1)) - 2 * rank) ** 2).backward()  # the two ranks' optimum is 1
                optimizer.step()
                if not rank:
                    loss = (model.weight - 1) ** 2
                    trial.report(epoch, loss, save=lambda folder: torch.save(model.state_dict(), folder / "model"))
            if not rank:
                (trial.dir / "loss").write_text(repr(loss.item()))

        idle = {} if v2 == "1" else {"trainer_resources": {"CPU": 0}}
        storage = RunConfig(storage_path=str(tmp_path / "train"), name=str(trial.id))
        TorchTrainer(loop, scaling_config=ScalingConfig(num_workers=2, **idle), run_config=storage).fit()
        return float((trial.dir / "loss").read_text())

    executor = RayExecutor(bundles=[{"CPU": 1}] * 2, runtime_env={"env_vars": {"RAY_TRAIN_V2_ENABLED": v2}})
    options = {"initial_points": [{"rate": 0.25}, {"rate": 0.01}], "pruner": ASHA(max_step=4), "timeout": timeout}
    result = optimize(
        objective, [RangeParameter("rate", 0, 1)], max_evaluations=2, executor=executor, save_every=0, **options
    )
    assert list(result.df.status) == ["ok", "pruned"] and result.best_value == 0.25**4
    assert list(result.curves.query("id == 0").value) == [0.25**epoch for epoch in range(1, 5)]
