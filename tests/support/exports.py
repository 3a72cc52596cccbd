"""The text of a small export, whole or edited."""

import json

from support.model import Model, spec
from volward.model.ledger import Ledger
from volward.state import export


def model_export():
    model = Model()
    model.settle(spec())
    return export.Export.of("default", Ledger(model.entries, model.pin)).text()


def edited(change):
    document = json.loads(model_export())
    change(document)
    return json.dumps(document).encode()
