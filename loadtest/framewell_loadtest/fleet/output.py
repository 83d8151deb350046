"""What a run leaves in its folder, kept up to date so that a run cut short loses nothing."""

from collections.abc import Callable
from pathlib import Path

from framewell_loadtest.prices import Prices
from framewell_loadtest.results import Results, StepResult, save_results


class RunOutput:
    def __init__(self, folder: Path, name: str, setting: str, say: Callable[[str], None]) -> None:
        self._folder, self._say = folder, say
        self.results = Results(name=name, setting=setting, steps=[])

    def step(self, result: StepResult) -> None:
        self.results.steps.append(result)
        save_results(self.results, self._folder / "results.json")
        late = f"; hosts started {result.skew:.1f} s apart" if result.skew else ""
        self._say(f"  {result}{late}")

    def death(self, host: str, cause: str, output: str | None) -> None:
        self._say(f"  {host} is dead: {cause}.")
        if output and output.strip():
            log = self._folder / f"{host}.log"
            log.write_text(output, "utf-8")
            self._say(f"  The last line of {log}: {output.strip().splitlines()[-1]}")

    def report(self, prices: Prices, earlier: Results | None) -> list[str]:
        """Writes the report, and returns the reasons to call the run a failure."""
        if not self.results.steps:
            return []
        from framewell_loadtest.report import write_report
        from framewell_loadtest.report.regression import compare

        regressions = write_report(self.results, self._folder, prices=prices, earlier=earlier)
        self._say(f"Report: {self._folder / 'report.html'}")
        if earlier and not compare(self.results, earlier).compared:
            regressions.append(
                "No step could be compared with --against. Give a result of the same experiment."
            )
        problems = (problem for step in self.results.steps for problem in step.problems)
        return [*dict.fromkeys(problems), *regressions]
