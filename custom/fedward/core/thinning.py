"""A bounded share of many rows."""


def at_most(most: int, of: int) -> slice:
    """Takes no more than `most` rows, evenly through all of them."""
    return slice(None, None, max(1, -(-of // max(1, most))))
