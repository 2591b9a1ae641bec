"""What a pipeline's code suggests about the files that it reads, for where no `Watch` can tell."""

import os
import re
from dataclasses import dataclass, field

# These reach files from compiled code or another process, or look without opening.
_UNSEEN = {
    *("imread", "VideoCapture", "read_image", "decode_image", "read_video", "load_file", "safe_open", "gfile"),
    *("read_table", "read_parquet", "read_feather", "read_hdf", "ParquetFile", "memory_map", "open_dataset"),
    *("h5py", "netCDF4", "rasterio", "soundfile", "librosa", "torchaudio", "av", "decord", "lmdb", "polars", "duckdb"),
    *("subprocess", "system", "popen", "ProcessPoolExecutor", "Pool"),
    *("exists", "isfile", "is_file", "isdir", "is_dir", "getsize", "getmtime"),
}
_SEEN = re.compile(
    r"open|load|loadtxt|loadmat|genfromtxt|fromfile|memmap|read_\w+|from_(file|parquet|pretrained|image_folder)"
    r"|r?glob|listdir|scandir|iterdir|walk|connect|list_files|restore_array|ReadFile|\w+(Record|Line)Dataset"
)
_PATH_BUILDERS = {"join", "joinpath", "format", "replace", "with_name", "with_stem", "with_suffix", "parent", "dirname"}


@dataclass
class Clues:
    # Of attributes, globals, and libraries and their functions.
    names: set[str] = field(default_factory=set)
    # Whether the fingerprint has stamped files whose paths reach the code whole.
    holds_paths: bool = False
    # Whether there are other texts that paths could be made from.
    holds_fragments: bool = False
    holds_folder: bool = False
    # What runs some of the code where, or when, a watch does not see it.
    elsewhere: str | None = None

    def note_text(self, text: str) -> None:
        """Of a text with a dot or a slash, which names no file."""
        self.holds_fragments |= not any(map(str.isspace, text))
        self.holds_folder |= bool(text.strip("./")) and os.path.isdir(text)

    @property
    def may_read_others(self) -> bool:
        """Whether it may read files that the fingerprint has not stamped."""
        readers = {name for name in self.names if name in _UNSEEN or _SEEN.fullmatch(name)}
        builds_paths = self.holds_fragments or not self.names.isdisjoint(_PATH_BUILDERS)
        # Of two readers, one may get its paths from the other.
        return self.holds_folder or len(readers) > 1 or (bool(readers) and (builds_paths or not self.holds_paths))

    @property
    def blind_spot(self) -> str | None:
        """Through what it may read such files unseen."""
        return min(self.names & _UNSEEN, default=self.elsewhere) if self.may_read_others else None
