"""Find a contender's fastest settings that meet the error target, and store them."""

import json
from collections.abc import Callable

from benchmarks import runner
from benchmarks.contenders import CONTENDERS, Choices
from benchmarks.measure import Limits, Result, Settings

TRIAL_SECONDS = 1.0  # a longer solve is extrapolated from its first iterations


def tune(case: runner.OperatorCase, name: str) -> None:
    def trial(settings: Settings) -> Result:
        return case.run(name, Limits(case.iterations, TRIAL_SECONDS), settings)

    if choices := CONTENDERS[name].choices(case.work):
        store(case.key(name), descend(trial, choices, case.settings(name)))


def descend(trial: Callable[[Settings], Result], choices: Choices, start: Settings) -> Settings:
    """Go through the choices once, and keep each change that helps."""
    best = trial(start)
    for options in choices:
        candidates = [{**best.settings, **option} for option in options]
        trials = [trial(settings) for settings in candidates if settings != best.settings]
        best = min(best, *trials, key=_rank)
    return best.settings


def _rank(result: Result) -> tuple[bool, float]:
    return (False, result.solve_seconds) if result.meets_target else (True, result.error)


def store(key: str, settings: Settings) -> None:
    stored = {**json.loads(runner.SETTINGS.read_text()), key: settings}
    lines = (f"  {json.dumps(key)}: {json.dumps(stored[key])}" for key in sorted(stored))
    runner.SETTINGS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
