"""The files that `export` writes: their names, and that volward reads each volume back."""

from pathlib import PurePosixPath

from hypothesis import given
from hypothesis import strategies as st

from support import generated
from volward.manifest import writer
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
