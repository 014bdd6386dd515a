"""Measures the checker by the share of mutated kernels that it catches, and of sound ones that it refuses.

Usage: python -m benchmarks mutation [SEED]
"""

import sys

import pandas as pd

from benchmarks.mutation.mutants import mutants
from benchmarks.mutation.score import false_alarms, outcomes

seed = int(sys.argv[1]) if sys.argv[1:] else 0
tried = list(outcomes(mutants(), seed))
faulty = [each for each in tried if each.differs]
print(f"{len(tried):,} mutants ran. The search could not tell {len(tried) - len(faulty):,} from the sound kernel.\n")
rows = pd.DataFrame(
    {"kind": each.mutant.kind, "mutants": 1, "nnbench": each.caught, "assert_close": each.caught_by_assert_close}
    for each in faulty
)
totals = pd.concat([rows, rows.assign(kind="all")]).groupby("kind", sort=False).sum()
print(totals.to_string(), "\n\nSurvivors:", *(f"\n  {each.mutant.change}" for each in faulty if not each.caught))
verdicts = list(false_alarms(seed))
refused = list(filter(None, verdicts))
print(f"\n{len(refused)} of {len(verdicts)} sound kernels were refused.", *refused, sep="\n  ")
