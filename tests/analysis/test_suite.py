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


def test_a_candidate_must_be_right_in_every_case_and_its_speed_is_their_geometric_mean():
    def cases(problem, implementation, *times, status="ok"):
        return [
            solved(problem, implementation, time, warnings="")
            | {"case_id": f"{problem}{at}", "status": status if at else "ok"}
            for at, time in enumerate(times)
        ]

    rows = [each for name in "ab" for each in cases(name, "reference", 100, 1000)]
    rows += cases("a", "partly", 1, 1, status="wrong") + cases("b", "uneven", 25, 2000)
    assert scores(attempts(frame(*rows))) == {"problems": 2, "correct": 0.5, "fast_1": 0.5, "fast_2": 0}
