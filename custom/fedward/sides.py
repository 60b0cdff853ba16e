"""The words for left and right, in the languages of the hospitals' lists."""

import re
import unicodedata
from functools import lru_cache

LEFT, RIGHT, BOTH = "left", "right", "both"
_WORDS = {
    LEFT: "left lt links linke linker linkes gauche izq izqda izquierda izquierdo esq esquerda esquerdo sinistra "
    "sinistro lewa lewy lewej vanster venstre vasen vlevo левая слева 左",
    RIGHT: "right rt rechts rechte rechter rechtes droit droite dcha dcho derecha derecho direita direito destra "
    "destro prawa prawy prawej hoger højre høyre oikea vpravo правая справа 右",
    BOTH: "both bilateral bilaterale bilat beidseits beidseitig beide ambas ambos obie obustronnie",
}
# These are other words too, so they count only where a side is all that a cell may hold.
_ALONE = {
    LEFT: "l li le g i e s iz izda sx sin sol mi",
    RIGHT: "r re d p der dir dx dex sag md",
    BOTH: "b bds",
}
_BY_WORD, _BY_LETTERS = (
    {word: side for side, words in table.items() for word in words.split()} for table in (_WORDS, _ALONE)
)


def _words(text: str) -> list[str]:
    plain = "".join(
        it for it in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(it)
    )
    return re.findall(r"[^\W\d_]+", plain)


def _one(sides: set[str]) -> str:
    return BOTH if len(sides) > 1 else next(iter(sides), "")


@lru_cache(maxsize=4096)
def side_in(text: str) -> str:
    """The side that free text names, as 'LT BREAST 2:00' does, or ''."""
    return _one({_BY_WORD[word] for word in _words(text) if word in _BY_WORD})


@lru_cache(maxsize=4096)
def side_of(cell: str) -> str:
    """The side in a cell that is meant to hold one, where a letter will do, or ''."""
    words = _words(cell)
    letters = words if len(words) == 1 else [word for word in words if word in ("l", "r", "sx", "dx")]
    return side_in(cell) or _one({_BY_LETTERS[word] for word in letters if word in _BY_LETTERS})


@lru_cache(maxsize=4096)
def side_in_name(name: str, *, letters: bool) -> str:
    """The side in a file's or a folder's name. A lone L or R counts if `letters` is set: L may mean lateral."""
    lone = re.findall(r"(?<![^\W_])[lr](?![^\W_])", name.casefold()) if letters else []
    return side_in(name) or _one({_BY_LETTERS[letter] for letter in lone})
