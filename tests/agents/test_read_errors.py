"""A file that cannot be read for a moment."""

import errno
import os

import pytest
from msgspec.structs import replace

from volward.cluster.client import Nomad
from volward.reconcile.state import Options, StateReader
from volward.source import folder


@pytest.mark.parametrize("name", ["db.hcl", "volward.hcl"])
def test_a_passing_read_error_is_gone_from_the_next_look_at_the_same_tree(site, monkeypatch, name):
    site.csi()
    site.write("volward.hcl", "volward { paused = true }")
    for variable, value in site.env.items():
        monkeypatch.setenv(variable, value)
    tree = folder.read([str(site.folder)])
    (file,) = [each for each in tree.files if each.path.endswith(name)]
    errors = [OSError(errno.EIO, os.strerror(errno.EIO))]

    def read():
        if errors:
            raise errors.pop()
        return file.read()

    files = tuple(replace(each, read=read) if each is file else each for each in tree.files)
    tree, reader = replace(tree, files=files), StateReader(Nomad(), Options(site.ns))
    first, second = (reader.read(lambda _: tree).desired for _ in range(2))
    assert (first.specs, first.has_errors) == ((), True)
    assert ([spec.key.id for spec in second.specs], second.problems) == (["db"], ())
