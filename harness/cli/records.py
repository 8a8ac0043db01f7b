"""Commands that read the records."""

import typer

from harness.cli import flags

commands = typer.Typer()


@commands.command()
def report(name: flags.RunName = None, as_json: flags.Json = False) -> None:
    """The verdicts of a run.

    Example: headwater probe report
    """
    from pathlib import Path

    from harness.campaign.campaign import find_root, store_path
    from harness.cli.execute import show_reading
    from harness.store.store import open_store
    from harness.studies.reading import load_reading

    with open_store(store_path(find_root(Path.cwd()))) as store:
        show_reading(load_reading(store, store.run(name)), as_json=as_json)
