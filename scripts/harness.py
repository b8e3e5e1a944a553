"""What the scripts have in common: the table of targets, the built command, and Markdown tables."""

from __future__ import annotations

import getpass
import json
import os
import platform
import random
import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
BOLT = Path("/usr/lib/llvm-19/bin/llvm-bolt")
DOWNLOADS = BUILD / "downloads"
DEBIAN = "http://deb.debian.org/debian"
DEBIAN_POOL = f"{DEBIAN}/pool/main"
PORTABLE_WORKLOADS = ["lua", "sqlite", "zstd", "bzip2", "zlib"]
WORKLOADS = [*PORTABLE_WORKLOADS, "xz", "re2", "python"]


class Failure(Exception):
    """Something went wrong that one message explains."""


@dataclass(frozen=True)
class Target:
    """A row of tests/targets.json, which tests/README.md explains."""

    name: str
    family: str
    word: int
    triple: str
    qemu: str
    flags: list[str]
    libraries: str
    packages: list[str]
    flavors: list[str] | None = None
    graphs: int | None = None

    @property
    def is_host(self) -> bool:
        return self.name == platform.machine()

    @property
    def has_clang(self) -> bool:
        """Whether Clang's code is as common on it as GCC's."""
        return self.family in ("x86_64", "aarch64")

    def launcher(self, scratch: Path) -> list[str]:
        """The words to put before a program of this target to run it here."""
        if self.is_host:
            return []
        root = Path("/usr", self.triple)
        if self.libraries != "lib":  # A multilib's loader is not under lib/, where programs ask for it.
            libraries, root = root / self.libraries, scratch / "root"
            root.mkdir()
            (root / "lib").symlink_to(libraries)
        return [self.qemu, "-L", str(root)]


TARGETS = {row["name"]: Target(**row) for row in json.loads((ROOT / "tests/targets.json").read_text())}


def output_of(*command: str | Path, env: Mapping[str, str] | None = None) -> str:
    """Runs a command that must succeed."""
    try:
        done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise Failure(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode:
        raise Failure(f"{shlex.join(map(str, command))} exited with {done.returncode}:\n{done.stderr[-2000:]}")
    return done.stdout


def built_eelrs() -> Path:
    """The command that $EELRS names, or else a release build of this checkout."""
    if "EELRS" in os.environ:
        return Path(os.environ["EELRS"]).resolve()
    if subprocess.run(
        ["cargo", "build", "--release", "--quiet", "--bins", "--example", "branches"], cwd=ROOT, check=False
    ).returncode:
        raise Failure("eelrs does not build")
    return BUILD / "release/eelrs"


def debian_source(archive: str, sha256: str) -> Path:
    """The directory into which an archive of Debian's pool is unpacked. It is downloaded once."""
    home = DOWNLOADS / Path(archive).name.removesuffix(".orig.tar.gz")
    if not home.exists():
        DOWNLOADS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=DOWNLOADS) as scratch:
            download, unpacked = Path(scratch, "archive"), Path(scratch, "unpacked")
            apt: list[str | Path] = ["/usr/lib/apt/apt-helper", "-o", f"APT::Sandbox::User={getpass.getuser()}"]
            output_of(*apt, "download-file", f"{DEBIAN_POOL}/{archive}", download, f"SHA256:{sha256}")
            unpacked.mkdir()
            output_of("tar", "--extract", "--file", download, "--strip-components=1", "--directory", unpacked)
            unpacked.rename(home)
    return home


def generate_text() -> bytes:
    """About a megabyte of numbered lines, with word frequencies like those of prose."""
    chance = random.Random(1)
    words = ["".join(chance.choices("etaoinshrdlucmfw", k=chance.randint(2, 9))) for _ in range(3000)]
    ranked = chance.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=160_000)
    lines = (f"{chance.randrange(100_000)} {' '.join(ranked[at : at + 8])}\n" for at in range(0, len(ranked), 8))
    return "".join(lines).encode()


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The first column is aligned left and the others right, in a terminal too."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]

    def line(cells: Sequence[str]) -> str:
        padded = [cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])]
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [header, rule, *rows]))
