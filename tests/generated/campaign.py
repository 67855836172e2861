"""Run many cases, count what they showed, and make the faulty ones small."""

import textwrap
import warnings
from collections import Counter, defaultdict
from contextlib import nullcontext
from random import Random

import numpy as np
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from ..gpu import everything_on_gpu
from .choices import Choices
from .findings import Discarded, Findings
from .kinds import table_of
from .model_checks import check_model
from .privacy_checks import check_privacy
from .range_checks import check_ranges

MAX_LISTED = 10


def run_case(draw, privacy=False, ranges=False):
    findings = Findings()
    check = check_privacy if privacy else check_ranges if ranges else check_model
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            check(draw, findings)
        except Discarded as reason:
            findings.outcomes.append(f"discarded: {reason}")
        except Exception as error:
            # One odd draw must neither end a long run nor pass unseen.
            findings.fault(f"the generator failed: {type(error).__name__}", repr(error))
    findings.choices, findings.code = draw.made, draw.code
    return findings


def choices_of(seed, index):
    return Choices.at_random(Random(f"{seed} {index}"))


def run_numbered(seed, index, privacy=False, ranges=False, gpu=False):
    """Run a case that depends on its seed and index alone."""
    with everything_on_gpu() if gpu else nullcontext():
        findings = run_case(choices_of(seed, index), privacy, ranges)
    findings.origin = f"--seed {seed} --index {index}"
    return findings


def run_quickly(count, **mode):
    """Return the findings of `count` cases, whose seeds hypothesis draws."""
    found = []

    # Left to draw each choice, hypothesis spends short runs on near copies of a few
    # cases, and its shrinking stops at one fault.
    @settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    # Integers would include constants from whichever modules have been imported.
    @given(st.tuples(*[st.booleans()] * 32))
    def run(bits):
        seed = sum(bit << place for place, bit in enumerate(bits))
        found.append(run_numbered(seed, 0, **mode))

    run()
    return found


def simplified(findings, kind, mode, n_tries):
    """Reset choices to their plainest, whole scopes first, while the fault stays."""
    tried = set()
    for _ in range(n_tries):
        made = {name: i for name, i in findings.choices.items() if i}
        paths = [name.split("/") for name in made if "/seed" not in name]
        scopes = Counter(
            "/".join(p[: n + 1]) + "/" for p in paths for n in range(len(p))
        )
        scope = next((s for s, _ in scopes.most_common() if s not in tried), None)
        if scope is None:
            break
        tried.add(scope)
        kept = {name: i for name, i in made.items() if not f"{name}/".startswith(scope)}
        simpler = run_case(Choices.from_names(kept), **mode)
        if kind in simpler.faults:
            findings = simpler
    return findings


class Tally:
    def __init__(self, privacy, found=(), ranges=False):
        self.mode, self.n_cases = {"privacy": privacy, "ranges": ranges}, 0
        self.outcomes, self.faulty = Counter(), defaultdict(list)
        self.claims = Counter()
        self.add(found)

    def add(self, found):
        for findings in found:
            self.n_cases += 1
            self.outcomes.update(set(findings.outcomes))
            self.claims.update(findings.claims)
            for kind in findings.faults:
                self.faulty[kind].append(findings)

    def share(self, outcome):
        return self.outcomes[outcome] / self.n_cases

    def counts(self):
        lines = [f"{count:7} {name}" for name, count in sorted(self.outcomes.items())]
        lines += ["", table_of(self.claims)] if self.claims else []
        return "\n".join([f"Outcomes of {self.n_cases} cases:", *lines])

    def faults(self, n_shown=1, n_tries=0):
        """Yield a text for each kind of fault, with its smallest cases."""
        for kind, cases in sorted(self.faulty.items()):
            texts = [f"FAULT in {len(cases)} cases: {kind}"]
            texts[0] += "".join(f"\n    {case.origin}" for case in cases[:MAX_LISTED])
            for findings in sorted(cases, key=_size)[:n_shown]:
                findings = simplified(findings, kind, self.mode, n_tries)
                texts.append(textwrap.indent(self._case(findings, kind), "    "))
            yield "\n\n".join(texts) + "\n"

    def _case(self, findings, kind):
        flags = "".join(f" --{name}" for name, is_on in self.mode.items() if is_on)
        again = f"python -m tests.generated{flags} --case {findings.code}"
        return "\n".join([*findings.description, f"-> {findings.faults[kind]}", again])


def _size(findings):
    return sum(map(bool, findings.choices.values()))
