"""Measures the automatic crop: on plain pictures, which must stay whole, and on real scans in drawn screens.

    python benchmarks/crops.py DATA

DATA holds ultrasound/busi, ultrasound/breast, ultrasound/uclm, xray/kermany and xray/nih.
"""

import argparse
import io
import random
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from fedward.intake.images.pixels import Box, Grey
from fedward.intake.images.reader import read_scan
from fedward.intake.images.scan import Reading
from fedward.intake.images.screens import Screen

SCANS = ("ultrasound/uclm/images/*", "ultrasound/busi/*/*/*).png", "ultrasound/breast/*/case???.png")
FILMS = ("xray/**/*.jp*g",)
SIZES = ((560, 420), (640, 480), (800, 600), (1024, 768), (1280, 720), (1920, 1080))


def draw_screen(scan: Path, draws: random.Random) -> tuple[Grey, Box]:
    """The banner may be flat or shaded, and may touch the scan. Half of the screens are saved as JPEG."""
    width, height = draws.choice(SIZES)
    unit, ground = height / 480, draws.choice([0, 0, 0, 0, 12, 30])
    screen, banner, font = (
        Image.new("L", (width, height), ground),
        int(44 * unit),
        draws.choice([10, 12, 15]) * unit,
    )
    draw, (first, last) = (
        ImageDraw.Draw(screen),
        draws.choice([(50, 50), (ground, ground), (30, 90), (210, 210)]),
    )
    for row in range(banner):
        draw.line([(0, row), (width, row)], fill=first + (last - first) * row // banner)
    name = "TEST PATIENT  123456  01/02/1960\nTEST HOSPITAL  ML6-15 Breast  MI 1.1"
    draw.text((8, 3), name, 0 if first > 128 else draws.choice([160, 200, 255]), font_size=font)
    left, top, right, bottom = 0, banner, width, height
    if draws.random() < 0.75:
        left, right = int(width * draws.uniform(0.08, 0.25)), int(width * draws.uniform(0.7, 0.85))
        top, bottom = banner + draws.choice([0, 5, int(30 * unit)]), int(height * draws.uniform(0.65, 0.9))
        draw.text(
            (right + draws.choice([6, 20, 40]), top), "FR 32\nFrq 12.0\nGn 45\n" * 3, 220, font_size=font
        )
        draw.text((left + 20, bottom + draws.choice([3, 15])), "LT BREAST 2:00", 230, font_size=font)
        for row in range(int(150 * unit)):
            draw.line([(left - 30, top + row), (left - 18, top + row)], fill=255 - int(1.6 * row / unit))
    screen.paste(Image.open(scan).convert("L").resize((right - left, bottom - top)), (left, top))
    if quality := draws.choice([0, 0, 70, 90]):
        screen.save(stream := io.BytesIO(), "JPEG", quality=quality)
        screen = Image.open(stream)
    return np.asarray(screen), (left, top, right, bottom)


def verdict(screen: Grey, true: Box) -> str:
    if (found := Screen(screen).scan_box()) is None:
        return "not cropped"
    beyond = (np.subtract(found, true) * (-1, -1, 1, 1)) / len(screen)
    return "too large" if beyond.max() > 0.02 else "too small" if beyond.min() < -0.03 else "right"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    data, draws = parser.parse_args().data, random.Random(1)
    scans, films = (sorted(path for it in patterns for path in data.glob(it)) for patterns in (SCANS, FILMS))
    for name, paths in (("Plain scans", scans), ("Chest films", films)):
        read = (read_scan(path, Reading()) for path in paths)
        print(f"{name}: {dict(Counter('cropped' if it.box else it.not_a_scan or 'whole' for it in read))}")
    print(f"Screens: {dict(Counter(verdict(*draw_screen(draws.choice(scans), draws)) for _ in range(500)))}")


if __name__ == "__main__":
    main()
