"""Why an image is not used, as cohort.csv gives it. They are listed in the order in which they are tested."""

EXCLUDED = "excluded"  # in place of a split
NORMAL = "normal"  # the label of a scan without a lesion, which only a study that finds lesions uses

UNREADABLE = "unreadable"
NOT_A_SCAN = "not a plain scan"
FILTERED = "left out by a filter"
NO_ROW = "no row in the label table"
UNSURE = "no certain row"
NO_LABEL = "no label"
CONFLICT = "conflicting labels"
OUTSIDE = "class outside the study"
NO_PATIENT = "no patient id in its row"
JOINED = "joined to a group in another split"

REASONS = (UNREADABLE, NOT_A_SCAN, FILTERED, NO_ROW, UNSURE, NO_LABEL, CONFLICT, OUTSIDE, NO_PATIENT, JOINED)
