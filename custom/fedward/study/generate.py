"""The paper's pooled setting: generators trained on several folders' images together, and their samples."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from PIL import Image

from fedward.core.errors import InputError
from fedward.core.progress import Progress, Report
from fedward.core.study import StudyConfig
from fedward.data.dataset import open_site_data
from fedward.flare.job import check_site_names
from fedward.site.synthesis import generator_images, synthesise
from fedward.study.run import own_folder
from fedward.study.sites import prepare_sites
from fedward.training.device import best_device


def generate_pool(
    study: StudyConfig, given: Mapping[str, Path], out: Path, *, report: Report, warn: Callable[[str], None]
) -> tuple[int, int]:
    """Write `out`/pool/CLASS/*.png, and return how many images passed the copy check, of how many.

    The study's split keys decide which images are held out, so the pool suits studies with the same keys.
    """
    check_site_names(list(given))
    if unsafe := [name for name in study.classes if Path(name).name != name or name == ".."]:
        raise InputError(f"The class '{unsafe[0]}' cannot name a folder. Rename it.")
    pool = out / "pool"
    if pool.exists() and not (out / "generators").exists():
        raise InputError(f"{pool} was not made by this command, and would be replaced. Give another --out.")
    with own_folder(out, given):
        folders = prepare_sites(given, study, out, report, warn)
        sites = [
            open_site_data(folders[name], classes=study.classes, split=study.split)
            for name in sorted(folders)
        ]
        report(Progress(stage="Training the generators"))
        arrays, generated = synthesise(
            generator_images(sites, study.synthetic.generator),
            study,
            per_class=study.synthetic.per_class,
            min_patients=1,
            folder=out / "generators",
            device=best_device(),
        )
        shutil.rmtree(pool, ignore_errors=True)
        for index, (image, label) in enumerate(zip(arrays["images"], arrays["labels"], strict=True)):
            (pool / study.classes[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(pool / study.classes[label] / f"{index:06d}.png")
    return len(arrays["labels"]), generated
