"""The scores of a suite of problems."""

from made import frame, row

from nnbench.analysis.suite import attempts, scores


def solved(problem, implementation, time, reach=0.01, **more):
    interval = {"ci_low_us": time * (1 - reach), "ci_high_us": time * (1 + reach)}
    return row(
        problem, time, workload=problem, op="pytorch", threads=2, implementation=implementation, **interval, **more
    )


def test_only_a_correct_candidate_with_a_clear_lead_is_fast():
    rows = [solved(name, "reference", 100) for name in "abcde"] + [solved("e", "compiled", 1)]
    rows += [
        solved("a", "slow", 200),
        solved("a", "quick", 40),
        solved("b", "ahead", 80),
        solved("c", "noisy", 95, 0.1),
    ]
    rows += [solved("d", "doubtful", 1, warnings="fragile"), solved("e", "constant", 1, status="unchecked")]
    assert scores(attempts(frame(*rows))) == {"problems": 5, "correct": 0.6, "fast_1": 0.4, "fast_2": 0.2}
