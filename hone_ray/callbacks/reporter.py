"""What all callbacks share: the choice of a metric, and the count of steps."""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hone_ray.errors import suggest
from hone_ray.executors.trial import RunningTrial

Metrics = dict[str, float]
OneMetric = str | Callable[[Metrics], Any] | None
Metric = OneMetric | Mapping[str, OneMetric]

_WORDS = {
    "minimize": r".*loss|m?err(or)?|r?msl?e|mae|mape|mphe|l[12]|nll|nloglik|deviance|perplexity|ppl|[wc]er",
    "maximize": r"acc(uracy)?|au(c|cpr|roc)|f1|precision|recall|pre|map|ndcg|ams|r2|m?iou|dice|bleu|rouge.*|psnr|ssim",
}


@dataclass
class _Progress:
    step: float  # the last that was reported
    fits: int = 0  # that have begun


_progress: weakref.WeakKeyDictionary[RunningTrial, _Progress] = weakref.WeakKeyDictionary()


class Reporter:
    """Reports for one fit after another. All the reporters of a trial count its fits and steps together."""

    def __init__(self, trial: RunningTrial, metric: Metric, fold: int | None = None, saves: bool = False) -> None:
        if not isinstance(trial, RunningTrial):
            raise TypeError(f"The callback takes the `trial` that hone_ray gives to an objective, not {trial!r:.80}.")
        for each in metric.values() if isinstance(metric, Mapping) else [metric]:
            if not (each is None or isinstance(each, str) or callable(each)):
                raise TypeError(f"metric must be a name, or a function of a dict of the metrics, not {each!r:.80}.")
        self.trial, self._metric, self._given_fold, self._saves = trial, metric, fold, saves

    def begin(self) -> Path | None:
        """Call it as a fit begins. Returns the folder of the state that this fit goes on from, if any."""
        trial = self.trial
        self._progress = progress = _progress.setdefault(trial, _Progress(trial.step))
        self._fit, progress.fits = progress.fits, progress.fits + 1
        self._chosen: dict[str, Any] = {}
        counts_on = self._saves or trial.last_step is not None
        self._before = progress.step if counts_on else 0
        self._fold = (None if counts_on else self._fit or None) if self._given_fold is None else self._given_fold
        restored = trial.restored if self._saves else None
        saved_fit = int((restored / "fit").read_text()) if restored else 0
        # A fit before the one that was saved runs again, since the script needs its result. Its reports are known.
        self._objectives = trial.objectives if self._fit >= saved_fit else {}
        return restored if self._fit == saved_fit else None

    def report(
        self,
        done: int,
        metrics: Metrics,
        candidates: Mapping[str, str | None],
        save: Callable[[Path], Any] | None = None,
    ) -> None:
        """Report after `done` units since `begin`.

        `candidates` are the metrics that may be the default, the likeliest first, each with its direction if known.
        """
        if not self._objectives:  # or the trial has ended, as for a copy of the estimator that is fitted later
            return
        self._chosen = self._chosen or self._choose(metrics, candidates)
        values = {name: each(metrics) if callable(each) else metrics.get(each) for name, each in self._chosen.items()}
        if any(value is None for value in values.values()):  # a metric that is not logged every time
            return

        def save_with_fit(folder: Path) -> None:
            (folder / "fit").write_text(str(self._fit))
            save(folder)  # type: ignore[misc]

        self._progress.step = step = self._before + done
        self.trial.report(step, metrics | values, save and save_with_fit, fold=self._fold)

    def _choose(self, metrics: Metrics, candidates: Mapping[str, str | None]) -> dict[str, Any]:
        objectives, given = self._objectives, self._metric
        if not metrics:
            raise ValueError("The callback has no metric to report. Give the training a validation set.")
        if not isinstance(given, Mapping):
            if len(objectives) > 1 and given is not None:
                raise ValueError(f"With several objectives, metric must be a dict with a metric for {[*objectives]}.")
            given = {name: name if len(objectives) > 1 else given for name in objectives}
        if unknown := given.keys() - objectives.keys():
            raise ValueError(f"metric has the key {min(unknown)!r}, and the objectives are {[*objectives]}.")
        return {name: _find(given.get(name, name), wanted, metrics, candidates) for name, wanted in objectives.items()}


def _find(given: OneMetric, wanted: str, metrics: Metrics, candidates: Mapping[str, str | None]) -> OneMetric:
    """A metric that improves the other way would have the best trainings pruned."""
    if callable(given):
        return given
    names = [*candidates]
    if given is not None:
        ending = re.compile("(^|.*_)" + re.escape(_plain(given)))
        names = [given] if given in metrics else [n for n in (*candidates, *metrics) if ending.fullmatch(_plain(n))]
        if not names:
            raise ValueError(f"The training has no metric {given!r}. {suggest(given, metrics)}")
    for name in names if given is None else names[:1]:
        if (candidates.get(name) or direction_of(name)) in (wanted, None):
            return name
    raise ValueError(
        f"The run is to {wanted} its value, and {names[0]!r} improves the other way. Give the run "
        f"maximize={wanted != 'maximize'}, or give the callback a function that agrees with what the objective "
        f"returns, such as metric=lambda metrics: -metrics[{names[0]!r}]."
    )


def _plain(name: str) -> str:
    """Frameworks join the name of a data set and that of a metric in several ways."""
    return re.sub(r"[ /.-]", "_", name)


def direction_of(name: str) -> str | None:
    """What a metric's name says of its direction, if that is clear."""
    words = re.findall(r"[a-z0-9]+", name.lower())
    found = [way for way, pattern in _WORDS.items() if any(re.fullmatch(pattern, word) for word in words)]
    return found[0] if len(found) == 1 and not {"neg", "negative", "minus"}.intersection(words) else None


def by_name(names: list[str]) -> dict[str, str | None]:
    """Candidates from names alone: the overall loss, and then those whose direction is known, come first."""
    ranked = sorted(names, key=lambda name: (not re.fullmatch(r"([a-z]+[_/])?loss", name), not direction_of(name)))
    return dict.fromkeys(ranked)
