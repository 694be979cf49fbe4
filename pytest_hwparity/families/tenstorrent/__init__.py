"""Tenstorrent cards and simulators, through ttnn. Only an open device imports ttnn."""

from pytest_hwparity.families.tenstorrent.device import ProgramCacheWarning, TenstorrentDevice

__all__ = ["ProgramCacheWarning", "TenstorrentDevice"]
