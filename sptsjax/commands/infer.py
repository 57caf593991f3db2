"""`sptsjax infer LOG --out DIR`."""

import argparse
from pathlib import Path

from sptsjax.commands import logs

TABLE, FIGURE = "coefficients.csv", "coefficients"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help=f"the folder for {TABLE} and its figure")
    add(
        "--controls",
        type=logs.names,
        default=[],
        metavar="A,B",
        help="columns that were known before each draw, and predict the reward",
    )
    add("--no-baseline", action="store_true", help="use no controls but those")
    add("--no-cluster", action="store_true", help="do not cluster the errors by --user-id")
    add(
        "--reference",
        choices=["played", "uniform"],
        help="the play on which contexts are centred (default: uniform with users, else played)",
    )
    logs.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from sptsjax.core.tables import write_csv
    from sptsjax.inference.logged import infer

    log = logs.open_log(arguments, [TABLE, f"{FIGURE}.png", f"{FIGURE}.pdf"])
    options = {"baseline": not arguments.no_baseline, "cluster": not arguments.no_cluster}
    table = infer(log, arguments.controls, reference=arguments.reference, **options)
    print(f"The coefficients of mu on {log.events:,} events, with 95% intervals:")
    print(table.to_string(index=False, float_format="{:.4g}".format, na_rep=""))
    if (folder := arguments.out) is not None:
        from sptsjax.plots.coefficients import coefficients_figure
        from sptsjax.plots.saving import save

        folder.mkdir(parents=True, exist_ok=True)
        write_csv(table, folder / TABLE)
        save(folder, FIGURE, lambda: coefficients_figure(table))
        print(f"They are in {folder / TABLE}, and drawn in {folder / FIGURE}.png")
