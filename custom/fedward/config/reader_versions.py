"""The versions of the image reader. A model is always given images as the reader that trained it read them.

1. Release 0.1: a picture is cropped only to the scan region in its DICOM header.
2. It also crops screen captures, makes pixels square, and overrules a window or a colour space that is plainly wrong.
"""

from typing import Final, Literal

ReaderVersion = Literal[1, 2]
FIRST_READER: Final = 1
READER: Final = 2
