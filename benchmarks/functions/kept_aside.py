"""The default method beside the peers on textbook functions that no default was tuned on."""

from benchmarks.functions.contests import Contest, standings
from benchmarks.functions.landscapes import ASIDE, TEXTBOOK
from benchmarks.harness.pages import headline, publish, tables

CONTESTS = [
    Contest("kept aside", 6, 120, "cobyqa cobyqa-middle pycma-lq-middle dual-annealing", functions=ASIDE),
    Contest("kept aside", 12, 1200, "pycma-lq-middle dual-annealing", "cobyqa-middle", ASIDE),
]


def losses(contest):
    peer = contest.ratios().index[0]
    ratios = {name: contest.ratios([function])[peer] for function, name in zip(ASIDE, TEXTBOOK, strict=True)}
    return ", ".join(f"{name} ({ratio:,.0f})" for name, ratio in ratios.items() if ratio > 3) or "none"


def write(found, *notes):
    publish(
        "functions.kept_aside",
        "Functions kept aside",
        f"No default was tuned on these: {', '.join(TEXTBOOK)}. Each is shifted at random, and instance 2 of 3 is "
        "rotated. The peers are COBYQA (only instance 1 in 12-D), lq-CMA-ES and scipy's dual annealing.",
        found,
        *notes,
        headlines=[headline(f"Ratio: {name}", ratio, 1) for name, ratio in tables(found)[0].Ratio.items()],
        packages=["scipy", "cma"],
    )


if __name__ == "__main__":
    each = " ".join(f"In {contest.dimension}-D: {losses(contest)}." for contest in CONTESTS)
    write(standings(CONTESTS), f"Our error is over three times the best peer's on these, by the factor given. {each}")
