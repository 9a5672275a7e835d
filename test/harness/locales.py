"""Locales for the tests' servers, compiled from the system's sources without changing it."""

from .paths import locked, public_dir
from .process import run


def locale_path(*names: str) -> str:
    """A value for LOCPATH, under which each name, such as ja_JP, is a locale in UTF-8."""
    folder = public_dir() / "locales"
    with locked(folder):
        folder.mkdir(exist_ok=True)
        for name in names:
            if not (folder / f"{name}.UTF-8").exists():
                run(["localedef", "-i", name, "-f", "UTF-8", folder / "unfinished"])
                (folder / "unfinished").rename(folder / f"{name}.UTF-8")
    return f"{folder}:/usr/lib/locale"
