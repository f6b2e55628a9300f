"""Fits the constants of the planner's models to timings.tsv, and writes their headers. `make fit` runs it."""

import argparse
import re
from pathlib import Path

import numpy as np
from constants import read_constants, write_headers
from scipy.optimize import least_squares
from scipy.special import softmax
from timings import Floats, Model, Shape, read_timings, regrets

# These weigh the other residuals against the errors in the ratios of a shape's plans, which are what ranks them.
LEVEL_WEIGHT = 0.7  # A shape's overall time matters too, because the chain weighs two GEMMs against its own kernel.
REGRET_WEIGHT = 2.0
GUESS_WEIGHT = 0.15  # This holds a constant near its guess where the timings say little about it.
TIE = 0.02  # Plans whose predictions differ by this share are about equally likely to be chosen.


def shape_residuals(shape: Shape, predicted: Floats) -> Floats:
    errors = np.log(predicted / shape.microseconds)
    slowdowns = np.log(shape.microseconds / shape.microseconds.min())
    # The model need only tell that a slow plan is slow, so the fast ones count for more.
    weights = 1 / (1 + slowdowns / 0.1)
    level = np.average(errors, weights=weights)
    expected_regret = softmax(-np.log(predicted) / TIE) @ slowdowns
    return np.append(weights * (errors - level), [LEVEL_WEIGHT * level, REGRET_WEIGHT * expected_regret])


def fit(model: Model, shapes: list[Shape], guesses: dict[int, float]) -> Floats:
    """Fits the constants whose indices have a guess, and leaves the others as they were built.

    The unknowns are the logarithms of the constants over their guesses, which keeps every constant positive.
    """

    def constants(logs: Floats) -> Floats:
        values = model.built_constants()
        values[list(guesses)] = np.array(list(guesses.values())) * np.exp(logs)
        return values

    def residuals(logs: Floats) -> Floats:
        pairs = zip(shapes, model.predict(constants(logs)), strict=True)
        seen = [shape_residuals(shape, predicted) for shape, predicted in pairs if not shape.held_out]
        return np.concatenate([*seen, GUESS_WEIGHT * logs])

    result = least_squares(residuals, np.zeros(len(guesses)), loss="soft_l1", f_scale=0.05, max_nfev=60, ftol=1e-4)
    return constants(result.x)


def report(title: str, shapes: list[Shape], predictions: list[Floats]) -> None:
    for name, held_out in (("fitted", False), ("held-out", True)):
        lost = regrets(shapes, predictions, held_out=held_out)
        print(
            f"{title}, {len(lost)} {name} shapes: the chosen plan loses {lost.mean():.1%} on average, "
            f"{np.quantile(lost, 0.9):.1%} at the 90th percentile and {lost.max():.1%} at worst"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the built target fit_model")
    parser.add_argument("--worst", type=int, default=0, metavar="N", help="list the N shapes that lose most")
    parser.add_argument("--only", default="", metavar="PATTERN", help="fit only the constants whose names match")
    arguments = parser.parse_args()

    constants, shapes = read_constants(), read_timings()
    model = Model(arguments.library, shapes)
    report("Before", shapes, model.predict(model.built_constants()))
    guesses = {i: constant.guess for i, constant in enumerate(constants) if re.search(arguments.only, constant.name)}
    values = fit(model, shapes, guesses)
    predictions = model.predict(values)
    report("After", shapes, predictions)
    write_headers(constants, values.tolist())

    pairs = sorted(zip(shapes, predictions, strict=True), key=lambda pair: -pair[0].regret(pair[1]))
    for shape, predicted in pairs[: arguments.worst]:
        print(shape.words)
        for role, i in (("chosen", predicted.argmin()), ("fastest", shape.microseconds.argmin())):
            print(f"  {role:8}{shape.microseconds[i]:8.2f} us, predicted {predicted[i]:8.2f}  {shape.plans[i]}")


if __name__ == "__main__":
    main()
