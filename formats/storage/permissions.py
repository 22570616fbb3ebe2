"""File modes that keep an output unreadable to anyone who cannot read all of its inputs."""

import os
import shutil
import stat
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cliste_cli.formats.batch.file_types import is_directory

# On a file with an ACL, the mode's group bits are only an upper bound on the group's access.
ACL_XATTR_NAME = "system.posix_acl_access"
NO_GROUP_ID = -1


@dataclass(frozen=True)
class AccessPolicy:
    """The access restrictions that an output inherits from its inputs."""

    # For each input that is not world-readable: the group that can read it, or NO_GROUP_ID.
    group_ids: frozenset[int] = frozenset()

    @classmethod
    def from_inputs(cls, paths: Collection[Path], directories: Iterable[Path] = ()) -> AccessPolicy:
        """Return the policy for the input files and stores `paths`.

        The `directories` in which they were found count too, as does each directory in between.
        """
        roots, parents = set(directories), {path.parent for path in paths}
        ancestors = {ancestor for parent in parents for ancestor in (parent, *parent.parents)}
        traversed = (path for path in ancestors if not roots.isdisjoint((path, *path.parents)))
        group_ids = map(_get_reader_group_id, {*paths, *roots, *traversed})
        return cls(frozenset(group_id for group_id in group_ids if group_id is not None))

    def restrict_mode(self, path: Path) -> None:
        """Clear the group and other bits of `path`, each unless that class can read every input."""
        if self.group_ids:
            with suppress(OSError):  # it does not exist yet, or is on FAT or SMB, which lack modes
                stat_result = path.stat()
                cleared_bits = 0o007 if self.group_ids == {stat_result.st_gid} else 0o077
                path.chmod(stat.S_IMODE(stat_result.st_mode) & ~cleared_bits)


PUBLIC_ACCESS = AccessPolicy()


def _get_reader_group_id(path: Path) -> int | None:
    """Return the one group that can read `path`, or `NO_GROUP_ID` if no group is known to.

    Returns None if `path` is world-readable, a stream or missing.
    """
    try:
        stat_result = path.stat()
    except OSError:
        return None
    mode = stat_result.st_mode
    bits_by_type = {stat.S_IFDIR: stat.S_IROTH | stat.S_IXOTH, stat.S_IFREG: stat.S_IROTH}
    required_bits = bits_by_type.get(stat.S_IFMT(mode), 0)
    can_group_read = (mode >> 3) & required_bits == required_bits
    can_others_read = mode & required_bits == required_bits
    if can_group_read and can_others_read:
        return None
    return stat_result.st_gid if can_group_read and not _has_acl(path) else NO_GROUP_ID


def _has_acl(path: Path) -> bool:
    with suppress(OSError):
        return sys.platform == "linux" and ACL_XATTR_NAME in os.listxattr(path)
    return False


def copy_permissions(path: Path, reference_path: Path) -> None:
    """Give `path` the group, mode and ACL of `reference_path`; if that fails, it is owner-only."""
    with suppress(OSError):  # FAT and SMB support none of these
        path.chmod(0o700 if is_directory(path) else 0o600)
        os.chown(path, -1, reference_path.stat().st_gid)
        original_stat = path.stat()
        shutil.copystat(reference_path, path)
        os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
