"""Check the library's claims on generated models, and exit with 1 if any is false."""

import argparse
import sys
import time

from joblib import Parallel, delayed
from tqdm import tqdm

from .campaign import Tally, run_case, run_numbered
from .choices import Choices


def parse(arguments):
    parser = argparse.ArgumentParser("python -m tests.generated", description=__doc__)
    add = parser.add_argument
    add("--models", type=int, default=500, help="how many cases to draw")
    add("--seed", type=int, default=0)
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--privacy", action="store_true", help="check privacy_report instead")
    instead("--ranges", action="store_true", help="check score_range instead")
    add("--gpu", action="store_true", help="score and train on a GPU")
    add("--jobs", type=int, default=1)
    add("--index", type=int, help="run the one case with this index under the seed")
    add("--case", help="run the one case with this code, as printed beside a fault")
    add("--show", type=int, default=1, help="cases to print for each kind of fault")
    add("--shrink", type=int, default=60, help="tries to make each of those smaller")
    return parser.parse_args(arguments)


def run_many(options, mode):
    tally, start = Tally(**mode), time.perf_counter()
    found = Parallel(options.jobs, return_as="generator")(
        delayed(run_numbered)(options.seed, index, gpu=options.gpu, **mode)
        for index in range(options.models)
    )
    tally.add(tqdm(found, total=options.models, unit="model", disable=None))
    print(f"{(time.perf_counter() - start) / max(tally.n_cases, 1):.3f} s a model")
    return tally


def run_one(options, mode):
    if options.case:
        findings = run_case(Choices.from_code(options.case), **mode)
        findings.origin, options.shrink = f"--case {options.case}", 0
    else:
        findings = run_numbered(options.seed, options.index, gpu=options.gpu, **mode)
    if not findings.faults:
        print(*findings.description, sep="\n")
    return Tally(found=[findings], **mode)


def main(arguments=None):
    options = parse(arguments)
    is_one = options.case or options.index is not None
    mode = {"privacy": options.privacy, "ranges": options.ranges}
    tally = (run_one if is_one else run_many)(options, mode)
    print(tally.counts(), end="\n\n", flush=True)
    for text in tally.faults(options.show, options.shrink):
        print(text, flush=True)
    print(f"{len(tally.faulty)} kinds of fault")
    return int(bool(tally.faulty))


if __name__ == "__main__":
    sys.exit(main())
