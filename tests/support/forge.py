"""The settings that point volward at a stand-in for a forge."""

TOKEN = "s3cret-token"


def flags(forge, kind="github"):
    url = f"{forge.url}/ops/volumes"
    return {"VOLWARD_FORGE": kind, "VOLWARD_FORGE_URL": url, "VOLWARD_FORGE_TOKEN": TOKEN}
