"""All that a campaign has decided and measured."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

from metafarm.common.storage import Folder

FORMAT_VERSION = 1
RECORD = "campaign.json"


@dataclass
class Record:
    strategy: str
    seed: int
    test_points: int
    rounds: list[dict[str, Any]] = field(default_factory=list)

    def __repr__(self) -> str:
        keys = ("rows", "solver_cpu_seconds", "validation_mse")
        lines = [", ".join(f"{key} {entry[key]:.4g}" for key in keys) for entry in self.finished]
        return "\n".join([f"<Record of {len(lines)} round(s), by {self.strategy}>", *lines])

    @staticmethod
    def load(folder: Folder) -> Record:
        stored = folder.read_json(RECORD, FORMAT_VERSION)
        return Record(*(stored[item.name] for item in fields(Record)))

    def save(self, folder: Folder) -> None:
        folder.write_json(RECORD, {"format_version": FORMAT_VERSION} | asdict(self))

    @property
    def finished(self) -> list[dict[str, Any]]:
        return [entry for entry in self.rounds if "rows" in entry]

    def curve(self, output: str) -> list[dict[str, Any]]:
        """Each finished round's cost and errors."""
        keys = ("rows", "draft_rows", "solver_cpu_seconds", "validation_mse", "overhead_seconds")
        return [
            {key: entry[key] for key in keys}
            | {f"test_{key}": value for key, value in entry["test"].get(output, {}).items()}
            for entry in self.finished
        ]
