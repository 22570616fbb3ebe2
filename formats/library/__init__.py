"""Synchronising a memory with directories of pictures, and retrieving source pictures from it.

origin           a stored picture's record of its source file: a `SourceFileInfo`
unsynced         describes a stored picture without an origin, such as one that `bind` added
absent file      a recorded file that a scan did not find, under its own path or another
missing file     an absent file that is taken to be deleted, rather than unreadable or unmounted
"""
