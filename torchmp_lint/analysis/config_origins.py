"""Find the line of a config that chose the class or function in which a finding lies."""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import Parcel, Send, Start
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.values import Class, Function, Instance, Setting, Value
from torchmp_lint.syntax.places import Site, own_name, owner_of


def setting_behind(m: Machine, site: Site) -> Setting | None:
    settings = [each for each in m.imports.settings if isinstance(each.value, str)]
    for file, chunk in dict.fromkeys(_definitions_around(m, site)) if settings else ():
        for setting in settings:
            picked = (each.site[:2] for each in setting.picked if isinstance(each, (Class, Function)))
            if (file, chunk) in picked or _spells(setting.value, file, own_name(chunk)):
                return setting
    return None


def _spells(text: str, file: str, name: str) -> bool:
    module, _, last = text.replace(":", ".").rpartition(".")
    if not module:
        # A plain word is too easily a function's name by chance.
        return last == name and name != name.lower()
    # The file may be that module, or lie in that package. The project's root may be a package too.
    path, parts = f"/{file.removesuffix('.py')}/", module.split(".")
    is_there = f"/{'/'.join(parts[-2:])}/" in path or path == f"/{parts[-1]}/"
    return last == name and (is_there or module == "__main__")


def _definitions_around(m: Machine, site: Site) -> Iterator[tuple[str, str]]:
    """Nearest first: the objects that hold what was made there, its own definition, and its callers."""
    places = [site]
    for event in m.log.events:
        parcels = event.parcels if isinstance(event, Send) else event.held if isinstance(event, Start) else []
        for holder in _holders(parcels, site):
            places += [holder.cls.site] if holder.cls else []
            places.append(holder.site)
        if event.site == site:
            places += [caller.site for caller in event.stack]
            served = event.context.serving.dataset if event.context.serving else None
            places += [served.cls.site] if isinstance(served, Instance) and served.cls else []
    return ((place.file, owner_of(place.chunk) or place.chunk) for place in places)


def _holders(parcels: list[Parcel], site: Site) -> Iterator[Instance]:
    slots = {parcel.value: parcel.slot for parcel in parcels if isinstance(parcel.value, Instance)}
    for parcel in parcels:
        slot, seen = parcel.slot, set[Value]()
        if slot and site in (getattr(parcel.value, "site", None), slot.target, slot.source):
            while slot and slot.owner not in seen:
                seen.add(slot.owner)
                yield slot.owner
                slot = slots.get(slot.owner)
