"""The result of each assumption, and the table that shows them."""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    CONFIRMED = "confirmed"
    REFUTED = "refuted"
    NOT_PROBED = "not probed"


@dataclass(frozen=True)
class Result:
    verdict: Verdict
    reason: str
    handled: bool = False  # This is true if lbctl works although the assumption is refuted.

    def needs_a_fix(self) -> bool:
        return self.verdict == Verdict.REFUTED and not self.handled


Results = dict[str, Result]  # The keys are the texts of the assumptions.

STOPPED = Result(Verdict.NOT_PROBED, "The trial stopped before this probe ended.")


def print_table(results: Results, endpoint: str) -> None:
    width = max(map(len, results))
    print(f"{'RESULT':10}  {'ASSUMPTION':{width}}  REASON")
    counts = []
    for verdict in Verdict:
        rows = {text: result for text, result in results.items() if result.verdict == verdict}
        for text, result in rows.items():
            print(f"{verdict:10}  {text:{width}}  {result.reason}")
        counts.append(f"{len(rows)} {verdict}")
    print(f"\nResults: {', '.join(counts)}. The endpoint was {endpoint}.")
