"""Says how far a model's outputs are from those of another version of it, and where inside it they part."""

import math

from nnbench.problems.models.model import Model
from nnbench.problems.models.noise import relative_error
from nnbench.support.errors import Unsupported
from nnbench.tensors.tensor import Arrays

_SLIGHT = 1e-4
"""Two tensors that differ by less than this share differ only by rounding."""


def worst_output(got: Arrays, expected: Arrays) -> tuple[float, str]:
    """Returns the largest relative L2 error, and that output's name. Outputs are paired by name, or else by order."""
    if expected.keys() <= got.keys():
        got = {name: got[name] for name in expected}
    if len(got) != len(expected):
        return math.inf, "the number of outputs"
    errors = (
        (relative_error(y, wanted), name) for y, (name, wanted) in zip(got.values(), expected.items(), strict=True)
    )
    return max(errors, default=(0.0, ""))


class OutputDiff:
    """It holds the reference's outputs for the model of `--compare-to`, on the same inputs."""

    def __init__(self, model: Model, other: Model, inputs: Arrays, stand_in: Arrays | None) -> None:
        """A `stand_in` replaces the outputs of a runtime, where those would differ from any others by chance."""
        self._stand_in, self._file, self._expected = stand_in, other.file, Arrays()
        same_names = inputs.keys() == {each.name for each in other.feeds}
        ordered = [inputs[each.name] for each in other.feeds] if same_names else inputs.values()
        theirs = {feed.name: each.astype(feed.numpy) for feed, each in zip(other.feeds, ordered, strict=True)}
        try:
            self._expected = other.reference(theirs)
            self._where = _where(model.inner_samples(inputs), other.inner_samples(theirs))
        except Unsupported as error:
            self._where = str(error)

    def of(self, outputs: Arrays) -> tuple[float | None, str]:
        """Returns the `output_error`, and a note."""
        if not self._expected:
            return None, f"it could not be compared with {self._file}: {self._where}"
        error, name = worst_output(self._stand_in or outputs, self._expected)
        how = f"{name} is {error:.3g} from that" if math.isfinite(error) else f"{name} does not match that"
        return error, "; ".join(filter(None, [f"{how} of {self._file}", self._where]))


def _where(ours: Arrays, theirs: Arrays) -> str:
    """Tensors are matched by name, which quantising and most other rewriting keep."""
    errors = {name: relative_error(y, theirs[name]) for name, y in ours.items() if name in theirs}
    errors = {name: each for name, each in errors.items() if math.isfinite(each)}
    if len(errors) < 2:
        return "the two have no inner tensors of the same name, to show where they part"
    if not (first := next((name for name, each in errors.items() if each > _SLIGHT), "")):
        return ""
    worst, steps = 0.0, dict[str, tuple[float, float]]()
    for name, error in errors.items():
        steps[name] = worst, (worst := max(worst, error))
    steepest = max(steps, key=lambda name: steps[name][1] - steps[name][0])
    before, after = steps[steepest]
    return f"they part at {first}, and the gap grows most at {steepest}, from {before:.2g} to {after:.2g}"
