"""Inject defects into simulated scans, and compare each connectome with the clean scan's.

    python benchmarks/defects.py [--trials 8] [--seed 0] [NAME ...]

Each trial draws a position and an extent; the strengths are spread from the weakest to the
strongest. A trial passes if its connectome correlates with the clean one at MIN_CORRELATION, or if
the scan is excluded. The status is 1 if any trial fails.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measure import print_table

from cdhgc.simulate.defect_trials import BOLD_DEFECTS, DWI_DEFECTS, MIN_CORRELATION, Phantom


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="defects to run; by default all")
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    failure_counts = []

    def run_sweeps(phantom: Phantom) -> Iterator[list[object]]:
        for modality, defects in (("BOLD", BOLD_DEFECTS), ("DWI", DWI_DEFECTS)):
            for name in (name for name in defects if name in (args.names or defects)):
                outcomes = []
                for trial, strength in enumerate(np.linspace(0, 1, args.trials)):
                    rng = np.random.default_rng([args.seed, trial, *name.encode()])
                    outcomes.append(phantom.run_trial(modality, name, strength, rng))
                    print(f"{name} {strength:.2f}: {outcomes[-1]}", file=sys.stderr)
                included = [each.correlation for each in outcomes if not each.exclusion]
                failure_counts.append(sum(not r >= MIN_CORRELATION for r in included))
                lowest = f"{min(included):.3f}" if included else ""
                counts = len(included), len(outcomes) - len(included), failure_counts[-1]
                yield [modality, name, counts[0], lowest, *counts[1:]]

    with TemporaryDirectory() as directory:
        header = ["Scan", "Defect", "Included", "Lowest r", "Excluded", "Failed"]
        print_table(header, run_sweeps(Phantom(Path(directory), args.seed)))
    sys.exit(any(failure_counts))


if __name__ == "__main__":
    main()
