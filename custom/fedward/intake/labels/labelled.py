"""What an export says about each of its images."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fedward.intake.images.decoding import Decoded
from fedward.intake.images.outlines import Outline
from fedward.intake.labels.table import Table


@dataclass(slots=True)
class LabelledImage:
    """What the export says about one image. Contradicting rows leave several labels or patients."""

    path: str
    labels: list[str] = field(default_factory=list)  # a class, or else the hospital's own word
    patients: list[str] = field(default_factory=list)
    exam: str = ""
    side: str = ""
    masks: list[Outline] = field(default_factory=list)
    subgroups: dict[str, str] = field(default_factory=dict)
    mapped: dict[str, str] = field(default_factory=dict)  # its values under the names that studies declare
    day: str = ""  # of its exam, as YYYY-MM-DD
    birads: str = ""
    has_row: bool = False
    set_aside: tuple[str, str] | None = None  # a reason and its detail


@dataclass
class Labelling:
    items: dict[str, LabelledImage]
    decoded: Mapping[str, Decoded]
    outlines: set[str] = field(default_factory=set)  # every file that is a mask or holds outlines
    lone_masks: list[str] = field(default_factory=list)
    table: Table | None = None
    unmatched_rows: list[tuple[str, str, str]] = field(default_factory=list)  # row, its cell, the reason
    filtered_rows: int = 0
    idle_exam_column: str = ""  # one whose ids no image has, so that rows went by patient
    by_file: bool = True  # whether the table has a row for each file
    overruled: list[str] = field(default_factory=list)  # images whose row contradicts their class folder
    sideless: list[str] = field(default_factory=list)  # images that state no side, though their rows do
    undated: set[str] = field(
        default_factory=set
    )  # images that took their patient's rows, with no date to go by
    choices: dict[str, str] = field(default_factory=dict)  # how the export was read, for people

    def add_outline(self, outline: Outline, image: str | None) -> None:
        self.outlines.add(outline.path)
        if image in self.items and outline not in self.items[image].masks:
            self.items[image].masks.append(outline)
        elif image is None:
            self.lone_masks.append(outline.path)
