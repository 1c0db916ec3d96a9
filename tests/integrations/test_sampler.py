"""HoneSampler on a database, and inside the libraries that take an Optuna sampler."""

import optuna
import pytest

from hone_ray.optuna import HoneSampler
from tests.optuna.studies import bowl, layers, models, params, study_of


def test_a_study_in_sqlite_goes_on_exactly(tmp_path):
    for _ in range(3):
        study = study_of(layers, 5, storage=f"sqlite:///{tmp_path}/study.db", study_name="s", load_if_exists=True)
    assert params(study) == params(study_of(layers, 15))


def test_one_sampler_serves_several_studies(tmp_path):
    sampler, url = HoneSampler(seed=0), optuna.storages.RDBStorage(f"sqlite:///{tmp_path}/study.db")
    for objective in models, bowl:
        study = study_of(objective, 4, sampler=sampler, storage=url, study_name="s")
        assert params(study) == params(study_of(objective, 4)) == params(study_of(objective, 4, sampler=sampler))
        optuna.delete_study(study_name="s", storage=url)


def test_in_ray_tune(shared_ray, tmp_path):
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    def train(config):
        if config["net"]["rate"] > 0.3:
            raise RuntimeError("diverged")
        for epoch in range(2):
            tune.report({"loss": (config["x"] - 1) ** 2 + config["net"]["rate"] + (config["kind"] == "b") + 1 - epoch})

    space = {"x": tune.uniform(-5, 5), "net": {"rate": tune.loguniform(1e-3, 1)}, "kind": tune.choice(["a", "b"])}
    first = {"x": 4.0, "net/rate": 0.5, "kind": "b"}
    search = OptunaSearch(sampler=HoneSampler(seed=0), points_to_evaluate=[first])
    settings = tune.TuneConfig("min", "loss", search, num_samples=24, max_concurrent_trials=2, reuse_actors=True)
    run = tune.RunConfig(storage_path=str(tmp_path), verbose=0)
    results = tune.Tuner(train, param_space=space, tune_config=settings, run_config=run).fit()
    assert len({repr(each.config) for each in results}) == 24 and results[0].error
    assert results.get_best_result().metrics["loss"] < 0.1


def branches(trial):
    if trial.suggest_categorical("kind", ["a", "b"]) == "b":
        trial.suggest_float("x", -5, 5)


def test_ray_tune_saves_and_restores_a_searcher_with_branches(tmp_path):
    from ray.tune.search.optuna import OptunaSearch

    def run(search, numbers):
        for number in numbers:
            config = search.suggest(str(number))
            search.on_trial_complete(str(number), {"loss": abs(config.get("x", 9) - 1)})
            yield config

    whole, before, after = (OptunaSearch(branches, "loss", "min", sampler=HoneSampler(seed=0)) for _ in range(3))
    configs = list(run(before, range(6)))
    before.save(tmp_path / "searcher")
    after.restore(tmp_path / "searcher")
    assert [*configs, *run(after, range(6, 12))] == list(run(whole, range(12)))


def test_in_the_hugging_face_trainer(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

    def model(trial):
        width = 8 * (trial.suggest_int("width", 1, 3) if trial else 1)
        sizes = {"hidden_size": width, "intermediate_size": width, "num_hidden_layers": 1, "num_attention_heads": 1}
        return BertForSequenceClassification(BertConfig(vocab_size=8, **sizes))

    def space(trial):
        rate = trial.suggest_float("learning_rate", 1e-7, 0.05, log=True)
        decays = trial.suggest_categorical("decays", [False, True])
        return {"learning_rate": rate, "weight_decay": trial.suggest_float("weight_decay", 0, 0.1) if decays else 0}

    rows = [{"input_ids": [1 + i % 2, 3, 4], "labels": i % 2} for i in range(32)]
    quiet = {"report_to": [], "disable_tqdm": True, "logging_strategy": "no", "save_strategy": "no", "use_cpu": True}
    arguments = TrainingArguments(str(tmp_path), num_train_epochs=5, eval_strategy="epoch", **quiet)
    trainer = Trainer(model_init=model, args=arguments, train_dataset=rows, eval_dataset=rows[:8])
    storage = optuna.storages.InMemoryStorage()
    best = trainer.hyperparameter_search(
        space, n_trials=12, backend="optuna", sampler=HoneSampler(seed=0), storage=storage, study_name="bert"
    )
    trials = optuna.load_study(study_name="bert", storage=storage).trials
    assert trials[0].value == pytest.approx(0.69, abs=0.02) and best.objective < 0.1
    assert len({repr(trial.params) for trial in trials}) == 12
    assert all("hone_ray:claim" in trial.system_attrs and trial.intermediate_values for trial in trials)
