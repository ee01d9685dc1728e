"""The pages that `ravla inspect --html` and `ravla eval -o` write."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ravla.buffer.store import Store
from ravla.core.errors import ConfigError, RavlaError
from ravla.inspection.plots import Chart, action_charts, thumbnail, write_page
from ravla.inspection.problems import Digest
from ravla.inspection.report import Report, Stills, inspect, overview
from ravla.policy.settings import Settings

MOST_EPISODES = 40
MOST_PREDICTIONS = 20


@dataclass(frozen=True)
class Card:
    digest: Digest
    strips: dict[str, list[str]]  # camera -> thumbnails
    charts: list[Chart]


@dataclass
class Gallery:
    """Keeps pictures of evenly spaced episodes as they are read, so that the page's size is bounded."""

    cards: list[Card] = field(default_factory=list)
    sound: dict[int, Digest] = field(default_factory=dict)  # every episode that could be read, by its place

    def watch(self, place: int, count: int, digest: Digest, actions: np.ndarray, stills: Stills) -> None:
        self.sound[place] = digest
        if place * MOST_EPISODES % count < MOST_EPISODES:
            strips = {camera: list(map(thumbnail, frames)) for camera, frames in stills.items()}
            self.cards.append(Card(digest, strips, action_charts([actions], digest.idle)))


def inspect_to_page(path: str, settings: Settings, page: Path, *, quick: bool = False) -> Report:
    if page.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"--html is {page}; expected a name that ends in .html, so that no other file is replaced.")
    gallery = Gallery()
    report = inspect(path, settings.reading, quick=quick, watch=gallery.watch)
    values = {"report": report, "overview": overview(report), "cards": gallery.cards, "read": len(gallery.sound)}
    write_page("inspect.html", page, values | _retrievals(report, gallery.sound, settings))
    return report


def plot_predictions(predictions: Sequence[Any], errors: dict[str, float], method: str, folder: Path) -> Path:
    """The methods' mean `errors`, and their actions in those of the offline `predictions` where `method` is worst."""
    worst = sorted(predictions, key=lambda prediction: -prediction.errors[method])[:MOST_PREDICTIONS]
    episodes = [(p, action_charts([p.episode.actions, *p.actions.values()])) for p in worst]
    page = folder / f"offline-{method}.html"
    write_page("offline.html", page, {"errors": errors, "scored": len(predictions), "episodes": episodes})
    return page


def _retrievals(report: Report, sound: dict[int, Digest], settings: Settings) -> dict[str, Any]:
    if report.subject is None or not sound:
        return {"retrievals": [], "trained": False}
    from ravla.inspection.retrievals import from_buffer, from_dataset  # loads torch

    try:
        if isinstance(report.subject, Store):
            samples, trained = from_buffer(report.subject, {digest.name for digest in sound.values()}, settings)
        else:
            samples, trained = from_dataset(report.subject, sound, settings)
    except ConfigError:
        raise
    except RavlaError as error:  # the rest of the page is what shows why
        report.problems.append(f"No retrievals are shown. {error}")
        return {"retrievals": [], "trained": False}
    if not samples:
        report.problems.append("No task has two episodes, so no retrievals are shown, and training finds no pairs.")
    return {"retrievals": samples, "trained": trained}
