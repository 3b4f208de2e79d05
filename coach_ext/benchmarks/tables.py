"""A benchmark's results as tables and sentences, in the manner of its protocol.

Each function takes the results of one driver, suite and backend, in any number of towns.
"""

from collections.abc import Sequence

from coach_ext.benchmarks import cells
from coach_ext.benchmarks.protocol import ALL_ROUTES, CRITERIA_VERSION, Protocol
from coach_ext.benchmarks.protocols import protocol_of
from coach_ext.benchmarks.record import EpisodeRecord
from coach_ext.benchmarks.result import BenchmarkResult, episodes_of
from coach_ext.core import console
from coach_ext.core.console import Table


def protocol_in(results: Sequence[BenchmarkResult]) -> Protocol:
    """Return the protocol of these results. Without any episode, it is CoRL2017's."""
    records = episodes_of(results)
    return protocol_of(records[0].protocol if records else "")


def by_condition(results: Sequence[BenchmarkResult]) -> dict[str, list[EpisodeRecord]]:
    return cells.group_by_condition(results, protocol_in(results).presentation.condition)


def benchmark_tables(results: Sequence[BenchmarkResult]) -> list[Table]:
    """Return all tables, of which the last matters most."""
    protocol = protocol_in(results)
    return protocol.presentation.report_tables(results, protocol.success_means)


def other_rules_note(results: Sequence[BenchmarkResult]) -> str | None:
    """Return a sentence on a stored benchmark that other criteria than today's have judged, or None."""
    for result in results:
        if result.index and result.index["settings"]["criteria"] != CRITERIA_VERSION:
            return (
                f"It was made under the rules of coach-ext {result.index['versions']['coach-ext']}, which differ from "
                "today's. Its figures are those that it had, and do not compare with new ones."
            )
    return None


def print_results(results: Sequence[BenchmarkResult]) -> None:
    protocol = protocol_in(results)
    for table in protocol.presentation.terminal_tables(results, protocol.success_means):
        console.table(*table)
    has_conditions = list(by_condition(results)) != [ALL_ROUTES.heading]
    if has_conditions and any(result.trained_in.has_unknown for result in results):
        console.say("The driver does not say where it was trained, so what counts as new is the benchmark's rule.")
    for note in dict.fromkeys(note for result in results for note in result.notes):
        console.say(note)
    records = episodes_of(results)
    if not all(record.score.success for record in records):
        console.say(f"Failures: {cells.failures(records)}.")
    red, passed = cells.lights_passed(records)
    if passed:
        console.say(f"It ran {red} of {passed} lights at red ({red / passed:.1%}).")
    if cells.has_anti_stall(records):
        console.say(f"The anti-stall rule fired in {cells.anti_stall(records)}.")
