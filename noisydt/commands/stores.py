"""Looking after the stores that a lab has."""

import json

import click
from click import option

from noisydt.commands.options import (
    json_option,
    store_option,
)


@click.command("ls")
@click.argument("root", required=False)
@store_option
@json_option
def list_stores(root: str | None, store: str | None, as_json: bool) -> None:
    """List the stores under ROOT, or under --store."""
    from datasets_spec.support.places import Place
    from noisydt import listing

    place = Place.at(root or store or "stores")
    if (root or store) and not place.exists():
        raise click.ClickException(
            f"{place} does not exist. Give the folder that holds the stores."
        )
    stores = listing.list_stores(place)
    if as_json:
        click.echo(json.dumps(stores, indent=2))
    else:
        click.echo(listing.stores_table(stores) if stores else f"There are no stores in {place}.")


@click.command()
@click.argument("dataset", required=False)
@json_option
def info(dataset: str | None, as_json: bool) -> None:
    """Show where DATASET came from, and its returns."""
    from datasets_spec import open_store
    from noisydt import listing
    from noisydt.recent import recall

    facts = listing.information(open_store(dataset or recall("dataset")))
    click.echo(json.dumps(facts, indent=2) if as_json else listing.information_table(facts))


@click.command()
@click.argument("dataset", required=False)
@option("--out", help="The picture's .png file [<Game>-<variant>.png].")
def preview(dataset: str | None, out: str | None) -> None:
    """Draw DATASET's frames, clean and noisy, and the histogram of its returns."""
    from datasets_spec import open_store
    from datasets_spec.support.places import output_file
    from noisydt.pictures import draw_preview
    from noisydt.recent import recall

    store = open_store(dataset or recall("dataset"))
    file = output_file(out or f"{store.game}-{store.variant.name}.png", ".png")
    draw_preview(store, file)
    click.echo(file)


@click.command()
@click.argument("dataset", required=False)
def verify(dataset: str | None) -> None:
    """Check every file of DATASET, or of all the stores in a folder, against its checksum."""
    from datasets_spec.support.places import Place
    from noisydt import catalog
    from noisydt.listing import printable
    from noisydt.recent import recall

    root = Place.at(dataset or recall("dataset"))
    places = catalog.find_stores(root) or [root]
    found = catalog.verify(places)
    for damage in found:
        click.echo(printable(f"DAMAGED {damage.store}"))
        for line in [
            *damage.problems,
            *([f"Rebuild it: {damage.remedy}"] if damage.remedy else []),
        ]:
            click.echo(printable(f"  {line}"))
    if found:
        raise click.ClickException(
            f"{len(found)} store(s) damaged. Rebuild them in the order shown."
        )
    click.echo(f"{len(places)} store(s) intact: {root}")


@click.command("rm")
@click.argument("datasets", nargs=-1, required=True)
def remove(datasets: tuple[str, ...]) -> None:
    """Delete stores, or a stopped build's work folder. Other variants are not harmed."""
    from datasets_spec.support.places import Place
    from noisydt import catalog

    places = list(dict.fromkeys(map(Place.at, datasets)))
    for place in places:
        catalog.require_removable(place)
    for place in places:
        catalog.remove(place)
        click.echo(f"Deleted {place}")
