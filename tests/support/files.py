"""Volume files for tests."""

import json

WRITER = {"access_mode": "single-node-writer", "attachment_mode": "file-system"}
READER = {"access_mode": "single-node-reader-only", "attachment_mode": "file-system"}
MIB, GIB = 1 << 20, 1 << 30
HOUR = 3600


def hcl(fields, indent=""):
    """A dict is a block, a tuple of dicts a repeated block, and None is left out."""
    lines = []
    for key, value in fields.items():
        name = key if key.isidentifier() else json.dumps(key)
        if isinstance(value, dict | tuple):
            for block in value if isinstance(value, tuple) else (value,):
                lines.append(f"{indent}{name} {{\n{hcl(block, indent + '  ')}{indent}}}\n")
        elif value is not None:
            lines.append(f"{indent}{name} = {json.dumps(value, ensure_ascii=False)}\n")
    return "".join(lines)


def csi_file(volume_id="db", **fields):
    base = {"type": "csi", "id": volume_id, "name": volume_id, "plugin_id": "folders"}
    return hcl(base | {"capability": WRITER} | fields)
