"""`framewell report`."""

from pathlib import Path

import click

from framewell.model.words import counted

_PATH = click.Path(exists=True, path_type=Path)


@click.command()
@click.argument("results", nargs=-1, required=True, type=_PATH)
@click.option(
    "--against", type=_PATH, metavar="EARLIER", help="Exit with 1 on a regression since this result."
)
@click.option(
    "--tolerance",
    type=click.IntRange(0, 99),
    default=15,
    show_default=True,
    help="The percentage by which throughput may fall, however steady the runs were.",
)
@click.option("--prices", type=_PATH, help="A price table of your own.")
@click.option(
    "--price-as", metavar="TYPE", help="The EC2 type for a machine outside EC2.  [default: c6i.large]"
)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="[default: beside RESULTS]")
def report(
    results: tuple[Path, ...],
    against: Path | None,
    tolerance: int,
    prices: Path | None,
    price_as: str | None,
    out: Path | None,
) -> None:
    """Draw the results of `bench` or `fleet run` as one HTML page, with JSON and CSV.

    RESULTS is a results.json, or its folder. Several make one report.
    """
    from framewell_loadtest.prices import load_prices
    from framewell_loadtest.report import write_report
    from framewell_loadtest.report.cost import STAND_IN
    from framewell_loadtest.report.regression import compare
    from framewell_loadtest.results import combine, load_results

    run = combine([load_results(path) for path in results])
    earlier, table = load_results(against) if against else None, load_prices(prices)
    if price_as:
        table.instance(price_as)
    out = out or (results[0] if results[0].is_dir() else results[0].parent)
    write_report(run, out, table, earlier, tolerance=tolerance / 100, stand_in=price_as or STAND_IN)
    click.echo(out / "report.html")
    if earlier:
        found = compare(run, earlier, tolerance / 100)
        for line in (*found.notes, *(f"Regression: {text}" for text in found.regressions)):
            click.echo(line, err=True)
        if found.regressions or not found.compared:
            raise SystemExit(1)
        click.echo(f"No regression beyond the noise, in {counted(found.compared, 'comparison')}.", err=True)
