"""What a DICOM header says about a picture. Other formats say nothing."""

from dataclasses import dataclass, field

WRONG_WINDOW = "window"
WRONG_COLOURS = "colour space"
SEGMENTATION = "a segmentation"


@dataclass(slots=True)
class Header:
    modality: str = ""
    patient: str = ""
    issuer: str = ""  # of the patient's id
    accession: str = ""
    study: str = ""  # this and the next two are UIDs
    series: str = ""
    instance: str = ""
    frame: int = 0  # the position of the one that is used
    side: str = ""
    date: str = ""  # YYYYMMDD
    spacing: tuple[float, float] | None = None  # millimetres between rows, and between columns
    pixel_ratio: float = 1.0  # a pixel's height over its width
    not_a_scan: str = ""  # what it is instead
    from_scanner: bool = False  # and no secondary capture, which may show anything
    colour_flow: bool = False
    dual: bool = False
    sources: list[str] = field(default_factory=list)  # the instances that a segmentation outlines
    fields: dict[str, str] = field(default_factory=dict)  # by keyword, those that site.yaml asks for

    @property
    def is_dicom(self) -> bool:
        return bool(self.instance or self.modality)
