"""A node's CSI mounts. The sandbox's plugins mount nothing, so a proxy has them."""

import json
import time


def mount(path, size, percent, device="/dev/sdb", inodes=1.0):
    used = int(size * percent / 100)
    figures = {"Size": size, "Used": used, "Available": size - used, "InodesUsedPercent": inodes}
    return {"Device": device, "Mountpoint": path} | figures


def csi_path(allocation, volume):
    return f"/data/client/csi/p/per-alloc/{allocation}/{volume}/rw-file-system-single-node-writer"


def reply(*mounts):
    return 200, json.dumps({"Timestamp": time.time_ns(), "DiskStats": mounts}).encode()


def tell(site, proxy, percents):
    """Each volume in `percents` has a file system of its own, that is this full."""

    def answer(request):
        if request.path != "client/stats":
            return None
        volumes = filter(None, map(site.volume, percents))
        return reply(
            *(
                mount(
                    csi_path(allocation, each["ID"]),
                    each["Capacity"],
                    percents[each["ID"]],
                    each["ID"],
                )
                for each in volumes
                for allocation in each["WriteAllocs"]
            )
        )

    proxy.before = answer
