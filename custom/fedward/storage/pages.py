"""Pages that are one file each, with no script and no link out, and in which text stays text."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedward.storage.files import write_bytes


def write_page(path: Path, package: str, template: str, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("fedward.storage")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "png": png_url,
        "number": format_number,
        "interval": format_interval,
        "zip_with": _zip_with,
    }
    write_bytes(path, environment.get_template(template).render(values).encode(errors="backslashreplace"))


def format_number(value: float | None, digits: int = 3) -> str:
    return "–" if value is None else f"{value:.{digits}f}"


def format_interval(interval: Sequence[float] | None) -> str:
    return " to ".join(map(format_number, interval)) if interval else "–"


def _zip_with(rows: dict[str, Any], key: str) -> list[tuple[str, Any]]:
    return [(name, row[key]) for name, row in rows.items()]


def data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def png_url(image: NDArray[np.uint8]) -> str:
    return data_url("png", png_bytes(image))


def png_bytes(image: NDArray[np.uint8]) -> bytes:
    Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
