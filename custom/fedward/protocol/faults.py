"""The fixed codes by which a site says that something is wrong. No other words about a fault leave it."""

from enum import StrEnum


class Fault(StrEnum):
    # Found by the server.
    ABSENT = "absent"
    LATE = "late"
    GARBLED = "garbled"
    # Reported by a site.
    CANNOT_START = "cannot_start"
    CRASHED = "crashed"
    ERROR = "error"
    DISK_FULL = "disk_full"
    OUT_OF_MEMORY = "out_of_memory"
    NO_DEVICE = "no_device"
    GPU_ERROR = "gpu_error"
    VERSION = "version"
    NO_CONFIG = "no_config"
    NOT_CHECKED = "not_checked"
    CLASSES = "classes"
    ONE_CLASS = "one_class"
    TOO_FEW_PATIENTS = "too_few_patients"
    BACKBONE = "backbone"
    NOT_STORED = "not_stored"
    REFUSES_CLASSIFIER_WEIGHTS = "refuses_classifier_weights"
    REFUSES_GENERATOR_WEIGHTS = "refuses_generator_weights"
    REFUSES_SYNTHETIC_IMAGES = "refuses_synthetic_images"
    REFUSES_METRICS = "refuses_metrics"
    AWAITS_APPROVAL = "awaits_approval"
    AWAITS_CONSENT = "awaits_consent"
    DECLINED = "declined"
    BEYOND_APPROVAL = "beyond_approval"
    NO_PATIENT_IDS = "no_patient_ids"
    FEW_OF_A_CLASS = "few_of_a_class"
    BUDGET_SPENT = "budget_spent"
    OUTSIDE_BUDGET = "outside_budget"
    NEEDS_PRIVATE_RECIPE = "needs_private_recipe"
    LEDGER_BROKEN = "ledger_broken"
    KIT_OUTDATED = "kit_outdated"
    PAST_LIMIT = "past_limit"
    COHORT_CHANGED = "cohort_changed"
    NO_TRAINING_RECORD = "no_training_record"
    NO_DATES = "no_dates"
    NO_ARRIVAL_RECORD = "no_arrival_record"
    FEW_NEW_PATIENTS = "few_new_patients"
    SPLIT_PINNED = "split_pinned"
    TOO_MANY_ANSWERS = "too_many_answers"
    TRANSLATOR_NOT_PRIVATE = "translator_not_private"

    @property
    def may_pass(self) -> bool:
        """Whether submitting the same study again can cure it."""
        passing = (Fault.ABSENT, Fault.LATE, Fault.CRASHED, Fault.GPU_ERROR)
        return self in (*passing, Fault.NOT_STORED, Fault.AWAITS_CONSENT)

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS[self]


class Reason(StrEnum):
    """Why a site that is well releases no synthetic image of a class, or keeps its own images."""

    FEW_PATIENTS = "few_patients"
    COPIES = "copies"
    COLLAPSED = "collapsed"
    UNLIKE = "unlike"
    REJECTED = "rejected"
    DECLINED = "declined"
    PRIVATE = "private"
    TARGET = "target"
    STRUCTURE = "structure"
    AUC_DROP = "auc_drop"
    NO_GAIN = "no_gain"

    @property
    def explanation(self) -> str:
        return _REASONS[self]


class SiteFault(Exception):
    """Raised inside a site to answer with a given code."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


_SEE_LOG = "Its administrator finds the cause in site.log, in the site folder."
_ALLOW = "Its administrator can add that to release.allow in site.yaml."
_EXPLANATIONS = {
    Fault.ABSENT: "is not connected, or did not start the job. Check that its kit is running.",
    Fault.LATE: "did not answer before the deadline. If it is only slow, raise federation.deadline.",
    Fault.GARBLED: "sent a reply that cannot be read. Check that it runs the server's fedward release.",
    Fault.CANNOT_START: f"cannot start fedward, whose installation there may be broken. {_SEE_LOG}",
    Fault.CRASHED: f"lost its training process twice, perhaps for lack of memory. {_SEE_LOG}",
    Fault.ERROR: f"met an error. {_SEE_LOG}",
    Fault.DISK_FULL: "has a full disk. Its administrator must free space for the site folder.",
    Fault.OUT_OF_MEMORY: "ran out of memory. Lower training.batch_size or network.image_size.",
    Fault.NO_DEVICE: "cannot find the GPU that `device` in its site.yaml names. Its administrator must mend one of the two.",
    Fault.GPU_ERROR: f"met an error on its GPU. {_SEE_LOG} With `device: cpu` in site.yaml, it works without the GPU.",
    Fault.VERSION: "runs another fedward release than the server. Install the same one everywhere.",
    Fault.NO_CONFIG: "has no usable site.yaml. Its administrator must run `fedward site init`.",
    Fault.NOT_CHECKED: "has not checked its data. Its administrator must run `fedward site check`.",
    Fault.CLASSES: "does not have the study's classes. Make `classes` agree in the study and its site.yaml.",
    Fault.ONE_CLASS: "has training images of fewer than two classes. Add images, or leave the site out.",
    Fault.TOO_FEW_PATIENTS: (
        "has a split with fewer patients than release.min_patients in its site.yaml. "
        "Add patients, or leave the site out."
    ),
    Fault.BACKBONE: "does not know the study's backbone. Install the server's timm release there.",
    Fault.NOT_STORED: "has lost the weights, the pool or its translator. Submit the study again.",
    Fault.REFUSES_CLASSIFIER_WEIGHTS: f"does not release classifier_weights. {_ALLOW}",
    Fault.REFUSES_SYNTHETIC_IMAGES: (
        f"does not release synthetic_images. {_ALLOW} Or set synthetic.source to phantom, folder or none."
    ),
    Fault.REFUSES_GENERATOR_WEIGHTS: (
        f"does not release generator_weights. {_ALLOW} Or set synthetic.source to sites."
    ),
    Fault.NEEDS_PRIVATE_RECIPE: (
        "has a privacy budget, which this recipe would spend on a poor model. For breast ultrasound, submit the "
        "preset breast-ultrasound-private. For other images, set privacy.epsilon."
    ),
    Fault.REFUSES_METRICS: f"does not release metrics. {_ALLOW}",
    Fault.AWAITS_APPROVAL: "has synthetic images that wait for `fedward site approve`. After that, submit the study again.",
    Fault.AWAITS_CONSENT: "has not approved the study, or its approval has expired. Its officer must run `fedward site approve`.",
    Fault.DECLINED: "has declined the study, or withdrawn from it.",
    Fault.BEYOND_APPROVAL: (
        "was asked for more than its officer approved. If interruptions used up the spare answers, "
        "the officer can approve the study again."
    ),
    Fault.NO_PATIENT_IDS: (
        "lacks patient ids, which a privacy budget needs and which keep a patient out of two splits. "
        "Its administrator can set patient_column or patient_pattern in site.yaml."
    ),
    Fault.FEW_OF_A_CLASS: "has so few cases of a class that some of its figures will be withheld.",
    Fault.BUDGET_SPENT: "has spent its privacy budget, or all that it granted this study. It can still evaluate: list it in evaluation.only.",
    Fault.OUTSIDE_BUDGET: (
        "trains with differential privacy, which covers no generator. Set synthetic.source to phantom, sites or none."
    ),
    Fault.LEDGER_BROKEN: (
        "cannot tell what is left of its privacy budget, or what it has approved. "
        "Its administrator must run `fedward site ledger`."
    ),
    Fault.KIT_OUTDATED: (
        "has a kit without fedward's guard, and refuses all work until it has one. "
        "Its administrator must stop the kit, run `fedward upgrade KIT`, and start it again."
    ),
    Fault.PAST_LIMIT: "refuses a request that is past fedward's size limits. Make the study smaller.",
    Fault.COHORT_CHANGED: "changed its cohort during the study. Start a new study, under another name.",
    Fault.NO_TRAINING_RECORD: (
        "has the name of a site that trained this model, but no record of which patients did. Test with the site "
        "folder that trained it. If it is another hospital, give it another name."
    ),
    Fault.NO_DATES: (
        "has no dates for its images, and the study goes by date. They come from DICOM headers, or from the column "
        "that its administrator names as date_column in site.yaml."
    ),
    Fault.NO_ARRIVAL_RECORD: (
        "has no record of which patients it held when this model was made. Give a date with evaluation.after, "
        "in place of evaluation.images=new."
    ),
    Fault.FEW_NEW_PATIENTS: "has too few later patients to release figures about them.",
    Fault.SPLIT_PINNED: (
        "has a privacy budget, so it keeps to the split of its first study, which pinned-split.json in its site "
        "folder holds. Use the same split.seed and split.fold; to compare, use --folds 1."
    ),
    Fault.TOO_MANY_ANSWERS: "has a privacy budget, and has given all the figures that this study needs.",
    Fault.TRANSLATOR_NOT_PRIVATE: (
        "now trains with differential privacy, which does not cover the translator that it fitted to its patients. "
        "Start a new study, under another name."
    ),
}
_REASONS = {
    Reason.FEW_PATIENTS: "too few of its patients have images without burned-in text",
    Reason.COPIES: "its generator mostly made copies of real images",
    Reason.COLLAPSED: "its generator has collapsed, and draws much the same image each time",
    Reason.UNLIKE: "its generator's images are too unlike its real ones",
    Reason.REJECTED: "its reviewer did not approve them",
    Reason.DECLINED: "it declined that part of the study",
    Reason.PRIVATE: "it trains with differential privacy, which covers no generator or translator",
    Reason.TARGET: "it is the target site",
    Reason.STRUCTURE: "translation changed the images' structure",
    Reason.AUC_DROP: "translation lowered the validation AUC",
    Reason.NO_GAIN: "the study did not show that translation helps",
}
