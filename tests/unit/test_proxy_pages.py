"""Only Nomad's own answer is evidence: a proxy's page proves no absence and no refusal."""

import pytest

from volward.cluster import client
from volward.cluster.errors import ForeignAnswerError, NomadError, from_answer
from volward.model.errors import Fault


def test_a_forwarded_error_is_nomads_and_a_bare_403_only_on_a_tasks_socket():
    forwarded = b"rpc error: rpc error: 1 error occurred:\n\t* volume in use: db\n\n"
    assert from_answer(500, forwarded, "").fault is Fault.IN_USE
    assert from_answer(403, b"Forbidden", "", on_task_socket=True).fault is Fault.DENIED
    assert isinstance(from_answer(403, b"Forbidden", ""), ForeignAnswerError)


@pytest.mark.parametrize("name", ["db/delete", "..", ".", ""])
def test_no_request_is_sent_for_an_id_that_would_address_another(name):
    with pytest.raises(NomadError, match="cannot address"):
        client.route("volume", "csi", name)
