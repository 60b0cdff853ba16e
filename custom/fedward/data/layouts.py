"""What the tables of published data sets mean, where their contents do not tell."""

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    """Column names are in the form that `words.squeeze` gives."""

    name: str
    file_name: str  # the start of the table's name; it wins over other tables in the export
    image: str
    label: str
    also: tuple[str, ...]  # further columns that mark the layout
    patient: str | None = None
    patient_pattern: str | None = None
    common_names: bool = (
        False  # any hospital's table could have these columns, so the file's name must fit too
    )

    def names(self, file_name: str) -> bool:
        return file_name.lower().startswith(self.file_name)


# BUSI needs no entry: it is class folders, with masks beside the images.
LAYOUTS = (
    Layout("BrEaST", "breast-lesions", "imagefilename", "classification", ("masktumorfilename",), "caseid"),
    Layout("BUS-UCLM", "info.", "image", "label", ("doppler", "marks"), patient_pattern=r"^([A-Za-z]{4})_\d"),
    Layout("BUS-BRA", "bus_data.", "id", "pathology", ("case", "histology"), "case"),
    Layout("UDIAT", "datasetb.", "image", "type", ("diagnosis",), common_names=True),
)


def recognise(columns: Collection[str], file_name: str) -> Layout | None:
    fitting = (it for it in LAYOUTS if {it.image, it.label, *it.also} <= set(columns))
    return next((it for it in fitting if it.names(file_name) or not it.common_names), None)
