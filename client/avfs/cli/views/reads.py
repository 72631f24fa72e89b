"""Printing the files that a call read, for `show`."""

from collections.abc import Iterable, Sequence

from avfs._escaping import escaped_path
from avfs._folded_reads import folded_reads
from avfs.cli.output import Output, counted


def print_reads(out: Output, paths: Iterable[str], opaque: Sequence[str]) -> None:
    """Print one path on each line. A folder whose name matches one of `opaque` becomes one line with a count."""
    for index, (path, files) in enumerate(folded_reads(paths, opaque).items()):
        count = f" ({counted(files, 'file')})" if path.endswith("/") else ""
        out.line(f"{'' if index else 'Read:':11}{escaped_path(path)}{count}")
