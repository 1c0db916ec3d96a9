"""The callbacks, in the real frameworks."""

import itertools
import multiprocessing
import os
import pickle
import re
import signal

import lightgbm
import lightning
import numpy as np
import pytest
import torch
import transformers
import xgboost
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from scipy.special import softmax
from sklearn.base import clone
from torch.utils.data import DataLoader

from hone_ray import ASHA, ObjectiveError, RangeParameter, Result, callbacks, optimize
from tests.support import ROOT

RATE = [RangeParameter("rate", 0.003, 0.1, log=True)]
X = np.random.default_rng(0).normal(size=(160, 3))
Y = (X[:, 0] + X[:, 1] * X[:, 2] > 0).astype(int)
TRAIN, VALID = (X[:100], Y[:100]), (X[100:], Y[100:])
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def private(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    torch.set_num_threads(1)


def search(objective, **options):
    usual = {"method": "random", "seed": 0, "max_evaluations": 1, "on_error": "raise", "progress": False}
    return optimize(objective, RATE, **usual | options)


def test_the_manual():
    page = (ROOT / "docs/callbacks.md").read_text()
    exec("\n".join(re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)), {"__name__": "manual"})
    for name in "lightning", "bert":
        assert Result.load(f"runs/{name}").df.status.isin(["ok", "pruned"]).all()


# Boosting. Each of these gives the curves of a loss and of the AUC, as the framework has recorded them.

LIGHT = {"objective": "binary", "verbose": -1, "num_threads": 1, "min_data_in_leaf": 3}
EXTREME = {"objective": "binary:logistic", "nthread": 1, "eval_metric": ["logloss", "auc"]}


def light_train(trial, rate, rounds=6, stop=None, **how):
    data, log = lightgbm.Dataset(*TRAIN), {}
    settings = LIGHT | {"learning_rate": rate, "metric": ["auc", "binary_logloss"], "early_stopping_round": stop or 0}
    hooks = [lightgbm.record_evaluation(log), callbacks.lightgbm(trial, **how)]
    lightgbm.train(settings, data, rounds, [lightgbm.Dataset(*VALID), data], ["held", "own"], callbacks=hooks)
    return log["held"]["binary_logloss"], log["held"]["auc"]


def light_cv(trial, rate, rounds=6, **how):
    settings, hooks = LIGHT | {"learning_rate": rate}, [callbacks.lightgbm(trial, **how)]
    options = {"nfold": 2, "metrics": ["binary_logloss", "auc"], "eval_train_metric": True, "callbacks": hooks}
    log = lightgbm.cv(settings, lightgbm.Dataset(X, Y), rounds, **options)
    return log["valid binary_logloss-mean"], log["valid auc-mean"]


def light_estimator(trial, rate, rounds=6, **how):
    model = lightgbm.LGBMClassifier(n_estimators=rounds, learning_rate=rate, verbose=-1, n_jobs=1)
    model.fit(*TRAIN, eval_set=[TRAIN, VALID], eval_metric="auc", callbacks=[callbacks.lightgbm(trial, **how)])
    return model.evals_result_["valid_1"]["binary_logloss"], model.evals_result_["valid_1"]["auc"]


def extreme_train(trial, rate, rounds=6, stop=None, **how):
    data, log = xgboost.DMatrix(*TRAIN), {}
    options = {"evals": [(xgboost.DMatrix(*VALID), "held"), (data, "train")], "evals_result": log}
    options |= {"early_stopping_rounds": stop, "callbacks": [callbacks.xgboost(trial, **how)]}
    xgboost.train(EXTREME | {"eta": rate}, data, rounds, **options)
    return log["held"]["logloss"], log["held"]["auc"]


def extreme_cv(trial, rate, rounds=6, **how):
    hooks = [callbacks.xgboost(trial, **how)]
    log = xgboost.cv(EXTREME | {"eta": rate}, xgboost.DMatrix(X, Y), rounds, 2, callbacks=hooks)
    return log["test-logloss-mean"].tolist(), log["test-auc-mean"].tolist()


def extreme_estimator(trial, rate, rounds=6, **how):
    model = xgboost.XGBClassifier(n_estimators=rounds, eta=rate, callbacks=[callbacks.xgboost(trial, **how)], **EXTREME)
    log = clone(model).fit(*TRAIN, eval_set=[TRAIN, VALID]).evals_result()["validation_1"]
    return log["logloss"], log["auc"]


BOOSTERS = [light_train, light_cv, light_estimator, extreme_train, extreme_cv, extreme_estimator]
both_boosters = pytest.mark.parametrize("boost", [light_train, extreme_train])


def boosted(boost, how, **options):
    """A run's one curve, and the framework's own."""
    logs = []
    curve = search(lambda trial, rate: logs.extend(boost(trial, rate, **how)) or 0.0, **options).df.curve[0]
    return curve, *(list(enumerate(log, 1)) for log in logs)


@pytest.mark.parametrize("boost", BOOSTERS)
def test_boosting_reports_the_validation_metric_that_has_the_runs_direction(boost):
    curve, loss, auc = boosted(boost, {})
    assert curve == loss and len(loss) == 6
    assert boosted(boost, {}, maximize=True)[0] == boosted(boost, {"metric": "auc"}, maximize=True)[0] == auc


@pytest.mark.parametrize("boost", BOOSTERS)
def test_pruning_ends_the_boosting(boost):
    ended = []

    def objective(trial, rate):
        loss = boost(trial, rate, rounds=9)[0][-1]
        return ended.append(trial.id) or loss

    df = search(objective, max_evaluations=6, pruner=ASHA(max_step=9)).df
    assert ended == df.index[df.status == "ok"].tolist() and df.curve[df.status == "pruned"].map(len).max() < 9


@both_boosters
def test_a_metric_is_named_or_computed_and_a_wrong_one_is_refused(boost):
    curve, _, auc = boosted(boost, {"metric": lambda metrics: 1 - metrics["held_auc"]})
    assert curve == [(step, 1 - value) for step, value in auc]
    assert boosted(boost, {"metric": "held-auc"}, maximize=True)[0] == auc
    for metric, message in ("auc", "improves the other way.*maximize=True"), ("held_au", "Did you mean 'held_auc'"):
        with pytest.raises(ObjectiveError, match=message):
            boosted(boost, {"metric": metric})

    def two(trial, rate):
        return [log[-1] for log in boost(trial, rate, metric={"error": "logloss"})]

    result = search(two, objectives={"error": "minimize", "auc": "maximize"})
    assert result.curves[["error", "auc"]].iloc[-1].tolist() == result.df[["error", "auc"]].iloc[0].tolist()


@both_boosters
def test_early_stopping_keeps_the_last_round(boost):
    curve, loss, _ = boosted(boost, {"rounds": 500, "stop": 2})
    assert curve == loss and len(curve) < 500


@both_boosters
def test_several_fits_are_folds_or_count_on(boost):
    def objective(trial, rate):
        return np.mean([boost(trial, rate, rounds=2)[0][-1] for _ in range(3)])

    curves = search(objective).curves
    assert curves.fold.fillna(0).tolist() == [0, 0, 1, 1, 2, 2] and curves.step.tolist() == [1, 2] * 3
    df = search(objective, method="auto", max_evaluations=None, steps_per_trial=6, max_total_steps=40).df
    assert [step for step, _ in df.curve[df.status == "ok"].iloc[0]] == [1, 2, 3, 4, 5, 6] and "pruned" in set(
        df.status
    )


def test_boosting_without_a_validation_set_is_refused():
    def objective(trial, rate):
        lightgbm.train(LIGHT, lightgbm.Dataset(X, Y), 2, callbacks=[callbacks.lightgbm(trial)])

    with pytest.raises(ObjectiveError, match="validation set"):
        search(objective)


def test_a_returned_estimator_can_be_pickled_and_fitted_again():
    def objective(trial, rate):
        model = xgboost.XGBClassifier(n_estimators=2, n_jobs=1, callbacks=[callbacks.xgboost(trial)])
        return {"value": rate, "model": model.fit(*TRAIN, eval_set=[VALID])}

    model = search(objective).best_outputs["model"]
    assert pickle.loads(pickle.dumps(model)).fit(X, Y).score(X, Y) == model.fit(X, Y).score(X, Y)


# Networks. Each calls `at_batch` as it trains, and returns its value and all that it has learned, as numbers.

EPOCHS, BATCHES = 5, 4


class Net(lightning.LightningModule):
    def __init__(self, rate, at_batch):
        super().__init__()
        self.rate, self.at_batch = rate, at_batch
        self.layers = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(0.3), torch.nn.Linear(8, 1))

    def training_step(self, x):
        self.at_batch(self.trainer.fit_loop.total_batch_idx)
        loss = (self.layers(x) - x[:, :1] + 0.1 * np.random.normal()).square().mean()  # noqa: NPY002
        self.log("train_loss", loss, sync_dist=True)
        return loss

    def validation_step(self, x):
        loss = (self.layers(x) - x[:, :1]).square().mean()
        self.log_dict({"fit": -loss, "held/acc": 1 / (1 + loss), "held/loss": loss})

    def configure_optimizers(self):
        optimizer, schedules = torch.optim.AdamW(self.parameters(), self.rate), torch.optim.lr_scheduler
        plateau = schedules.ReduceLROnPlateau(optimizer, "max", 0.8, patience=0)
        return [optimizer], [
            {"scheduler": schedules.ExponentialLR(optimizer, 0.98), "interval": "step"},
            {"scheduler": plateau, "monitor": "train_loss"},
        ]


def learned(model, optimizer):
    tensors = [*model.parameters(), *(each for state in optimizer.state.values() for each in state.values())]
    return [optimizer.param_groups[0]["lr"], *torch.cat([each.detach().flatten() for each in tensors]).tolist()]


def with_lightning(trial, rate, at_batch=int, plain=False, metric=None, hooks=list, validates=True, **options):
    lightning.seed_everything(1, verbose=False)
    data, own = torch.tensor(X[: 4 * BATCHES], dtype=torch.float32), torch.Generator().manual_seed(0)
    loader = DataLoader(data, 4, shuffle=True, generator=own if options.pop("own_generator", False) else None)
    ours = [] if plain else [callbacks.lightning(trial, metric)]
    usual = {"max_epochs": EPOCHS, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    usual |= {"default_root_dir": trial.dir, "logger": False, "enable_checkpointing": False}
    start, trainer = options.pop("start", None), lightning.Trainer(callbacks=ours + hooks(), **usual | options)
    trainer.fit(net := Net(rate, at_batch), loader, DataLoader(data, 16) if validates else None, ckpt_path=start)
    value = trainer.callback_metrics["held/loss" if validates else "train_loss"]
    best = [float(each.best_model_score) for each in trainer.checkpoint_callbacks]
    return {"value": value, "learned": best + learned(net, trainer.optimizers[0]) if trainer.optimizers else None}


class AtBatch(transformers.TrainerCallback):
    def __init__(self, call):
        self.call = call

    def on_step_begin(self, args, state, control, **_):
        self.call(state.global_step)


def with_transformers(trial, rate, at_batch=int, plain=False, metric=None, hooks=list, added=False, **options):
    transformers.set_seed(1)
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=16, **sizes))
    texts = [{"input_ids": [i % 2, i], "labels": i % 2} for i in range(4 * BATCHES)]
    usual = {"num_train_epochs": EPOCHS, "eval_strategy": "epoch", "save_strategy": "no", "warmup_steps": 3}
    usual |= {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 16, "use_cpu": True, "disable_tqdm": True}
    ours = [] if plain else [callbacks.transformers(trial, metric)]
    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments(trial.dir, learning_rate=rate, **usual | options),
        train_dataset=texts,
        eval_dataset=texts,
        compute_metrics=lambda seen: {"accuracy": softmax(seen.predictions, 1)[range(16), seen.label_ids].mean()},
        callbacks=[AtBatch(at_batch), *ours * (not added), *hooks()],
    )
    if added:
        trainer.add_callback(*ours)
    trainer.train()
    return {"value": trainer.evaluate()["eval_loss"], "learned": learned(model, trainer.optimizer)}


both_networks = pytest.mark.parametrize("train", [with_lightning, with_transformers])


def unbroken(train, rate, **how):
    """What the framework learns without the callback."""
    return search(lambda trial, **_: train(trial, float(rate), plain=True, **how)).df.learned[0]


def steps_of(curve):
    return [step for step, _ in curve]


@both_networks
def test_a_training_that_pauses_learns_what_an_unbroken_one_does(train):
    batches = []

    def objective(trial, rate):
        return train(trial, rate, lambda batch: batches.append((trial.id, batch, trial.step)))

    result = search(objective, method="auto", max_evaluations=None, steps_per_trial=EPOCHS, max_total_steps=16)
    df = result.df
    id = next(id for id, _, step in batches if step and df.status[id] == "ok")
    assert df.learned[id] == unbroken(train, df.rate[id]) and df.curve[id][-1] == (EPOCHS, df.value[id])
    assert [batch for each, batch, _ in batches if each == id] == list(range(EPOCHS * BATCHES))
    assert len(batches) == result.total_steps * BATCHES and "pruned" in set(df.status)


def forked(run):
    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    return process.exitcode


BEST = {"save_strategy": "epoch", "load_best_model_at_end": True, "metric_for_best_model": "accuracy"}
SETUPS = {
    "lightning": (with_lightning, {}, [1, 2, 3, 4, 5]),
    "lightning, accumulating": (
        with_lightning,
        {"accumulate_grad_batches": 3, "val_check_interval": 0.5, "own_generator": True},
        [1, 2, 3, 4, 5],
    ),
    "lightning, by steps": (
        with_lightning,
        {"max_epochs": -1, "max_steps": 18, "validates": False, "reload_dataloaders_every_n_epochs": 1},
        [1, 2, 3, 4, 5],
    ),
    "lightning, seldom validated": (with_lightning, {"max_epochs": 6, "check_val_every_n_epoch": 2}, [2, 4, 6]),
    "lightning, stopping early": (
        with_lightning,
        {
            "hooks": lambda: [EarlyStopping("held/loss", 99, 3), ModelCheckpoint(monitor="held/loss", mode="max")],
            "enable_checkpointing": True,
            "logger": True,
        },
        [1, 2, 3, 4],
    ),
    "transformers": (with_transformers, {"eval_on_start": True}, [1, 2, 3, 4, 5]),
    "transformers, by steps": (with_transformers, {"eval_strategy": "steps", "eval_steps": 7}, [7, 14, 20]),
    "transformers, unevaluated": (with_transformers, {"eval_strategy": "no", "logging_steps": 6}, [6, 12, 18]),
    "transformers, on a plateau": (
        with_transformers,
        {"lr_scheduler_type": "reduce_lr_on_plateau", "lr_scheduler_kwargs": {"patience": 0, "mode": "max"}},
        [1, 2, 3, 4, 5],
    ),
    "transformers, stopping early": (
        with_transformers,
        {"hooks": lambda: [transformers.EarlyStoppingCallback(3, 99)], **BEST},
        [1, 2, 3, 4],
    ),
}


@pytest.mark.parametrize(
    ("setup", "number"),
    [*((each, signal.SIGKILL) for each in SETUPS), ("lightning", signal.SIGTERM), ("transformers", signal.SIGTERM)],
)
def test_a_training_that_is_pre_empted_learns_what_an_unbroken_one_does(setup, number):
    train, how, steps = SETUPS[setup]
    batches, is_killed = [], number == signal.SIGKILL

    def run(at_batch):
        options = {"checkpoint": "run", "save_every": 0 if is_killed else 300, "keep_results": True}
        return search(lambda trial, rate: train(trial, rate, at_batch, **how), **options).df

    status = forked(lambda: run(lambda batch: batch == 9 and os.kill(os.getpid(), number)))
    df = run(batches.append)
    assert status == (-9 if is_killed else 143) and batches[0] in ((6, 7, 8) if is_killed else (12,))
    assert df.learned[0] == unbroken(train, df.rate[0], **how) and steps_of(df.curve[0]) == steps


@both_networks
def test_a_second_fit_counts_on_and_is_the_one_that_is_restored(train):
    batches = []

    def run(at_batch, **how):
        def objective(trial, rate):
            return [train(trial, each, at_batch, **how) for each in (rate, rate / 2)][1]

        return search(objective, checkpoint="run", save_every=0, keep_results=True).df

    count = itertools.count()
    forked(lambda: run(lambda _: next(count) == 29 and os.kill(os.getpid(), signal.SIGKILL)))
    df = run(batches.append)
    assert df.learned[0] == unbroken(train, df.rate[0] / 2) and steps_of(df.curve[0]) == list(range(1, 11))
    assert batches == [*range(20), *range(8, 20)]


def test_a_state_wins_over_the_checkpoint_that_the_script_starts_from(tmp_path):
    hooks = lambda: [ModelCheckpoint(tmp_path, "start", "held/loss")]  # noqa: E731
    unbroken(with_lightning, 0.01, max_epochs=1, hooks=hooks, enable_checkpointing=True)
    batches = []

    def run(at_batch):
        objective = lambda trial, rate: with_lightning(trial, rate, at_batch, start="start.ckpt")  # noqa: E731
        return search(objective, checkpoint="run", save_every=0, keep_results=True).df

    forked(lambda: run(lambda batch: batch == 13 and os.kill(os.getpid(), signal.SIGKILL)))
    assert steps_of(run(batches.append).curve[0]) == [1, 2, 3, 4] and batches == list(range(12, 20))


@both_networks
def test_pruning_ends_the_network_and_an_accuracy_is_maximized(train):
    batches = []

    def objective(trial, rate):
        return 1 / train(trial, rate, batches.append)["value"]

    result = search(objective, max_evaluations=4, maximize=True, pruner=ASHA(max_step=EPOCHS, factor=2))
    assert "pruned" in set(result.df.status) and len(batches) <= BATCHES * len(result.curves) < 4 * EPOCHS * BATCHES
    assert result.curves.value.equals(result.curves.filter(like="acc").iloc[:, 0])


@pytest.mark.parametrize(
    ("train", "how", "share"),
    [(with_lightning, {}, 0.98 ** (EPOCHS * BATCHES)), (with_transformers, {"lr_scheduler_type": "constant"}, 1)],
)
def test_under_pbt_a_restored_optimizer_takes_the_new_rate(train, how, share):
    options = {"method": "pbt", "max_evaluations": None, "steps_per_trial": EPOCHS, "population": 4, "interval": 3}
    result = search(lambda trial, rate: train(trial, rate, **how), **options)
    plateaus = np.log([each[0] for each in result.df.learned] / (result.df.rate * share)) / np.log(0.8)
    assert result.table.schedules and np.allclose(plateaus, plateaus.round() * (share < 1))


def test_transformers_counts_evaluations_if_steps_per_trial_does_and_an_added_callback_reports(caplog):
    def objective(trial, rate):
        return with_transformers(trial, rate, added=True, eval_strategy="steps", eval_steps=5)

    assert steps_of(search(objective, steps_per_trial=4).df.curve[0]) == [1, 2, 3, 4] and "add_callback" in caplog.text


def test_two_processes_train_one_model():
    def run(at_batch):
        def objective(trial, rate):
            return with_lightning(trial, rate, at_batch, strategy="ddp_fork", devices=2)["value"]

        return search(objective, checkpoint=folder, save_every=0, keep_results=True).df.curve[0]

    def run_until_killed():
        driver = os.getpid()
        run(lambda batch: batch == 5 and (os.kill(driver, signal.SIGKILL), os._exit(1)))

    folder = "unbroken"
    whole, folder = run(int), "broken"
    assert forked(run_until_killed) == -9
    assert run(lambda batch: 1 / (batch >= 4)) == whole and steps_of(whole) == [1, 2, 3, 4, 5]
