"""Real short texts in many languages: the names of places and languages in Debian's iso-codes."""

import gettext
import random
import unicodedata
from collections.abc import Iterator
from pathlib import Path

LOCALES = Path("/usr/share/locale")

# A language, the encodings that its text is really in, and those that it is mistaken for.
MISTAKES = [
    ("ar", ["cp1256", "cp720", "iso-8859-6", "utf-8"], ["latin1", "cp437", "cp1256"]),
    ("fa", ["cp1256", "utf-8"], ["latin1", "cp437", "cp1256"]),
    ("ru", ["cp1251", "cp866", "koi8-r", "utf-8"], ["latin1", "cp437", "cp1251"]),
    ("uk", ["cp1251", "koi8-u", "utf-8"], ["latin1", "cp866"]),
    ("he", ["cp1255", "cp862", "utf-8"], ["latin1", "cp437"]),
    ("fr", ["cp1252", "cp850", "utf-8"], ["latin1", "cp437", "cp1251"]),
    ("de", ["cp1252", "cp850", "utf-8"], ["latin1", "cp850"]),
    ("es", ["cp1252", "cp850", "utf-8"], ["latin1", "cp850"]),
    ("zh_CN", ["gbk", "utf-8"], ["latin1", "cp437"]),
    ("zh_TW", ["big5", "utf-8"], ["latin1", "cp437"]),
    ("ja", ["shift_jis", "euc-jp", "utf-8"], ["latin1", "cp437"]),
    ("ko", ["euc-kr", "utf-8"], ["latin1", "cp437"]),
]


def names(language: str) -> list[str]:
    found: set[str] = set()
    for domain in ("iso_3166-1", "iso_639-2", "iso_4217"):
        path = LOCALES / language / "LC_MESSAGES" / f"{domain}.mo"
        if path.exists():
            with path.open("rb") as file:
                found.update(vars(gettext.GNUTranslations(file))["_catalog"].values())
    return sorted(unicodedata.normalize("NFC", name) for name in found if len(name) <= 25 and not name.isascii())


def misread(data: bytes, encoding: str) -> str:
    """As MySQL and browsers decode: latin1 is Windows-1252, and an undefined byte is the control of that number."""
    page = "cp1252" if encoding == "latin1" else encoding
    return "".join(bytes([byte]).decode(page, "ignore") or chr(byte) for byte in data)


def columns(seed: int, size: int = 20) -> Iterator[tuple[str, list[str], list[str]]]:
    """A label, a column as stored and the same as meant: each language clean, and in each of its mistakes."""
    rng = random.Random(seed)
    for language, encodings, mistakes in MISTAKES:
        words = names(language)
        clean = rng.sample(words, size)
        yield f"{language} clean", clean, clean
        for really in encodings:
            # Windows-1256 has no Persian yeh, so Persian text in it has the Arabic one.
            spelled = [word.replace("ی", "ي") for word in words] if really == "cp1256" else words
            fitting = [word for word in spelled if word.encode(really, "replace").decode(really) == word]
            for read_as in mistakes:
                meant = rng.sample(fitting, size)
                stored = [misread(word.encode(really), read_as) for word in meant]
                if stored != meant:
                    yield f"{language} {really} read as {read_as}", stored, meant
