"""The paper's five figures, and a verdict on each of its claims."""

from collections import Counter
from dataclasses import dataclass

from ppl_gibbs.checks.paper import beyond, classical_limit, curves, identities, spectra
from ppl_gibbs.checks.paper.common import Topics
from ppl_gibbs.checks.settings import PaperSettings
from ppl_gibbs.errors import InputError


@dataclass
class PaperSuite(Topics):
    @classmethod
    def of(cls, settings: PaperSettings) -> "PaperSuite":
        if settings.widest < max(2 * settings.n, settings.teacher_width):
            raise InputError("The setting widest must be at least 2n, and at least teacher_width.")
        title = "Gibbs-based information criteria (Chen, Bu and Wornell), reproduced"
        return cls(title, settings.seed, settings.model_dump(), paper=settings)

    def plan(self) -> None:
        for topic in (spectra, beyond, curves, identities, classical_limit):
            topic.plan(self)

    def assess(self) -> None:
        for topic in (curves, spectra, identities, classical_limit, beyond):
            topic.assess(self)
        counts = Counter(finding.verdict for finding in self.findings)
        self.summary.append(
            f"Of {len(self.findings)} claims of the paper, {counts['holds']} hold, "
            f"{counts['holds in part']} hold only under "
            f"stated settings, and {counts['fails']} fail. These findings are apart from the checks of this "
            "package's code."
        )
