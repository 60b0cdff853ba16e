"""The paper's pooled setting: a generator trained on several folders' images together, and its samples."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from PIL import Image

from fedward.classifier.devices import best_device
from fedward.classifier.features import feature_extractor
from fedward.config.site_settings import load_site_config
from fedward.config.study import StudyConfig
from fedward.errors import FedwardError, InputError
from fedward.experiments.run import own_folder
from fedward.experiments.sites import prepare_sites
from fedward.flare.job import check_site_names
from fedward.intake.site_data import SiteData, open_study_data
from fedward.protocol.progress import Progress, ProgressCallback, Tell
from fedward.server.initial_weights import feature_weights
from fedward.server.pool_folder import SPLIT_FILE
from fedward.site import budget, gate
from fedward.storage.files import write_json
from fedward.storage.packing import digest
from fedward.synthetic.synthesis import Synthesis, generator_images


def generate_pool(
    study: StudyConfig, given: Mapping[str, Path], out: Path, *, report: ProgressCallback, tell: Tell
) -> tuple[int, int]:
    """Write `out`/pool/CLASS/*.png, and return how many images passed screening, of how many.

    The study's split keys decide which images are held out, so the pool suits studies with the same keys.
    """
    check_site_names(list(given))
    if unsafe := [name for name in study.classes if Path(name).name != name or name == ".."]:
        raise InputError(f"The class '{unsafe[0]}' cannot name a folder. Rename it.")
    pool = out / "pool"
    if pool.exists() and not (pool / SPLIT_FILE).exists():
        raise InputError(f"{pool} was not made by this command, and would be replaced. Give another --out.")
    with own_folder(out, given):
        folders = prepare_sites(given, study, out, report, tell)
        sites = {name: _open(name, folder, study) for name, folder in sorted(folders.items())}
        data = SiteData.join(
            [own.with_labels(study.labelled_at(name), seed=study.split.seed) for name, own in sites.items()]
        )
        report(Progress(stage="Training the generator"))
        device, weights = best_device(), feature_weights(study).arrays
        synthesis = Synthesis(
            generator_images(data, study, min_patients=1), study, out / "generators", device
        )
        extract = feature_extractor(study.screen_network, weights, device)
        batch = synthesis.screened(study.synthetic.per_class, {}, extract, features=digest(weights))
        for label, reason in batch.screening.withheld.items():
            raise FedwardError(f"The pool would have no {study.classes[label]} image: {reason.explanation}.")
        shutil.rmtree(pool, ignore_errors=True)
        write_json(
            pool / SPLIT_FILE,
            {
                "format_version": 1,
                "split": study.split.model_dump(),
                "cohorts": {name: own.fingerprint for name, own in sites.items()},
            },
        )
        for index, (image, label) in enumerate(
            zip(batch.arrays["images"], batch.arrays["labels"], strict=True)
        ):
            (pool / study.classes[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(pool / study.classes[label] / f"{index:06d}.png")
    return len(batch.arrays["labels"]), batch.screening.generated


def _open(name: str, folder: Path, study: StudyConfig) -> SiteData:
    config = load_site_config(folder)
    if gate.refusals(("synthetic_images",), config.release, budget.allowance(study, config.privacy)):
        raise InputError(f"{name} has a privacy budget, or releases no synthetic images. Leave it out.")
    return open_study_data(folder, study)
