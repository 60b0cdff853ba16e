"""CCVA-FL: translators that make one site's images resemble another's, and the checks on them."""
