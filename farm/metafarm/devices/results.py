"""The folder that a device is written to."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

from metafarm.common.arrays import Integers, Real
from metafarm.common.locks import exclusive
from metafarm.common.progress import progress_bar
from metafarm.common.storage import Content, Folder, Location, as_json, uninterrupted
from metafarm.devices.layout import Placed
from metafarm.devices.layout_files import GDS, OASIS, TABLE, mask_notes, write_layout
from metafarm.errors import DatasetError
from metafarm.formats.design import DEVICE, DEVICE_FORMAT
from metafarm.study import Study

# An earlier device's files of these names are deleted, unless the new device has them too.
OPTIONAL_FILES = (
    *("surrogate-x[yz].png", "full-wave-x[yz].png", "sweep.png", "psf.png", "far-field.png"),
    *("candidates-positions.parquet", GDS),
)
KEPT_WORK = ("checks", "period-*", "_full-wave-*.npy")  # what a design that failed leaves behind


@dataclass(frozen=True)
class Device:
    """A device that is being designed. Its files appear only once the design is complete.

    Attributes:
        folder: Where it goes. Simulations are kept there at once, so that a second try reuses them.
        record: The content of `device.json`. Its `notes` are sentences for the user.
        files: Its small files, by name.
        create: Opens a large file for writing, by name.
        show: Puts what is being done on the progress line.
    """

    folder: Folder
    record: dict[str, Any]
    files: dict[str, Content]
    create: Callable[[str], BinaryIO]
    show: Callable[[str], None]

    def add_layout(
        self, study: Study, points: Real, parts: Iterable[Placed], *, gds: bool = True
    ) -> Integers:
        """Write the layout's files, as `write_layout` does, and note what they cannot show."""

        def shown() -> Iterator[Placed]:
            done = 0
            for part in parts:
                self.show(f"writing the layout, {done:,} cells so far")
                yield part
                done += len(part.cells)

        self.record["notes"] += mask_notes(study)
        return write_layout(study, points, shown(), self.create, gds=gds)


@contextmanager
def new_device(
    out: Location, kind: str, pictures: Sequence[str], watch: Callable[[str], None]
) -> Iterator[Device]:
    """Yield a device to fill in. Once complete, it replaces one of the same kind in `out`.

    Args:
        out: The device's folder.
        kind: What it is, such as `metalens`.
        pictures: The names of pictures that it will have. A user's file of such a name is refused
            before any work is done.
        watch: Called with a description of each step.
    """
    folder = Folder.at(out)
    if not folder.has(DEVICE):
        folder.require_empty("a device", besides=KEPT_WORK)
    elif (found := DEVICE_FORMAT.read(folder)["device"]) != kind:
        raise DatasetError(f"{folder} holds a {found}. Choose another folder.")
    folder.require_own(DEVICE, GDS, OASIS, TABLE, *pictures)
    with exclusive(folder), ExitStack() as opened, progress_bar(f"designing a {kind}") as bar:
        files: dict[str, Content] = {}
        created = []

        def create(name: str) -> BinaryIO:
            created.append(name)
            return opened.enter_context(folder.create(name))

        def show(doing: str) -> None:
            bar.show(doing)
            watch(doing)

        record = DEVICE_FORMAT.stamp({"device": kind, "notes": []})
        yield Device(folder, record, files, create, show)
        files[DEVICE] = as_json(record)
        folder.require_own(*files)
        stale = set(folder.own_names(*OPTIONAL_FILES)) - {*files, *created}
        with uninterrupted():
            opened.close()
            folder.commit(files, sorted(stale))
