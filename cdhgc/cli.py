"""The `cdhgc` command."""

import argparse
import signal
from collections.abc import Sequence
from pathlib import Path

from cdhgc import __version__, faults, startup


def main(arguments: Sequence[str] | None = None) -> None:
    options = _build_parser().parse_args(arguments)
    startup.configure_gc()
    with faults.report_errors():
        if options.command == "run":
            from cdhgc.planning.launch import exec_workflow

            exec_workflow(options.bids, options.output_directory, options.snakemake)

        from cdhgc.predict import calibrate, predict, summarise_predictions

        inputs = options.model, options.input, options.output_directory, options.snakemake
        text = (
            calibrate(*inputs)
            if options.command == "calibrate"
            else summarise_predictions(predict(*inputs))
        )
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # So that `| head` ends it quietly.
        print(text)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cdhgc", description="From raw MRI scans to connectomes and a diagnosis."
    )
    parser.add_argument("--version", action="version", version=f"cdhgc {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    run = commands.add_parser(
        "run",
        help="process a study, and train and evaluate models on it",
        epilog="example: cdhgc run /data/study results connectomes --configfile study.yaml -c 8",
    )
    run.add_argument("bids", metavar="BIDS", help="a BIDS root, a table of matrices, or `demo`")

    predict = commands.add_parser("predict", help="diagnose new subjects with a trained model")
    calibrate = commands.add_parser(
        "calibrate", help="adapt a trained model to a new site, from that site's controls"
    )
    for command, input_name in ((predict, "INPUT"), (calibrate, "CONTROLS")):
        command.add_argument(
            "model", metavar="MODEL", type=Path, help="a tasks/TASK/models/MODEL directory"
        )
        command.add_argument(
            "input", metavar=input_name, type=Path, help="a BIDS root or a table of matrices"
        )

    for command, output_name in ((run, "OUT"), (predict, "OUT"), (calibrate, "NEW_MODEL")):
        command.add_argument(
            "output_directory", metavar=output_name, type=Path, help="the directory to write"
        )
        command.add_argument(
            "snakemake", nargs=argparse.REMAINDER, help="targets and flags, passed on to Snakemake"
        )
    return parser
