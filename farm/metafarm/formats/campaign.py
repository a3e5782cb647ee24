"""A campaign's folder: `campaign.json`, which records each round, and the report."""

from dataclasses import asdict, dataclass, field
from typing import Any

from metafarm.common.storage import Folder
from metafarm.formats.versions import Format

RECORD, REPORT, SUMMARY = "campaign.json", "report.html", "summary.json"
SUMMARY_VERSION = 1  # metafarm never reads that file


@dataclass
class Record:
    """The content of `campaign.json`: all that a campaign has decided and measured.

    Attributes:
        strategy: How each round's points are picked.
        seed: The seed of the sampled points and of the first weights.
        test_points: The number of rows that are simulated only to measure the model's error.
        rounds: Each round's picked points. A finished round also has its `rows`, costs and errors.
    """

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
        return CAMPAIGN_FORMAT.read(folder)

    def save(self, folder: Folder) -> None:
        folder.write_json(RECORD, CAMPAIGN_FORMAT.stamp(asdict(self)))

    @property
    def finished(self) -> list[dict[str, Any]]:
        return [entry for entry in self.rounds if "rows" in entry]

    def curve(self, output: str) -> list[dict[str, Any]]:
        """Return each finished round's cost, and its test errors in the column `output`."""
        keys = ("rows", "draft_rows", "solver_cpu_seconds", "validation_mse", "overhead_seconds")
        return [
            {key: entry[key] for key in keys}
            | {f"test_{key}": value for key, value in entry["test"].get(output, {}).items()}
            for entry in self.finished
        ]


CAMPAIGN_FORMAT = Format(RECORD, Record)
