"""The files that `export` writes: their names, and that volward reads each volume back."""

from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from support import generated
from support.model import spec
from volward.manifest import writer
from volward.model.secrets import MASK
from volward.model.volume import Volume


@given(generated.volumes())
def test_any_volume_survives_the_round_trip(volume):
    assert generated.decoded(writer.write(volume).encode()).specs[0].volume == volume


@given(st.lists(st.tuples(st.text(), st.text()), unique=True, min_size=1, max_size=4))
def test_each_volume_has_its_own_file_name_inside_the_folder(keys):
    paths = [writer.path(Volume(type="csi", namespace=ns, id=name)) for ns, name in keys]
    assert len({path.lower() for path in paths}) == len(keys)
    for parts in (PurePosixPath(path).parts for path in paths):
        assert len(parts) == 2
        assert all(part[0].isalnum() and len(part.encode()) < 100 for part in parts)
        assert parts[1] != "volward.hcl"


@pytest.mark.parametrize(
    ("flags", "hidden", "is_paused"),
    [
        ((), writer.Hidden(), True),
        ((), writer.Hidden(secrets={}), False),
        ((MASK,), writer.Hidden(secrets={}), True),
        ((MASK,), writer.Hidden(mount_flags=("ro",)), True),
        ((MASK,), writer.Hidden("create", {"a b": "${env:KEY}"}, ("ro", "${env:FLAG}")), False),
    ],
)
def test_a_file_is_paused_only_while_an_update_from_it_could_erase_something(
    flags, hidden, is_paused
):
    volume = replace(spec().volume, external_id="disk-1", mount_flags=flags)
    (read,) = generated.decoded(writer.write(volume, hidden).encode()).specs
    assert (read.settings.paused, read.declared_mode) == (is_paused, hidden.mode)
    assert read.volume.secrets == (hidden.secrets or {})
    assert read.volume.mount_flags == hidden.mount_flags
