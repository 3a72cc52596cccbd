"""`make guest` keeps a guest running, for tests to join while they are being written."""

import signal
import sys
from contextlib import suppress

from guest.harness import cluster

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
with suppress(KeyboardInterrupt), cluster.started() as running:
    print(f"export GUEST={running.root}", *(f"{k}={v}" for k, v in running.env.items()))
    print("A shell: ssh -S $GUEST/control root@guest. Ctrl-C ends the guest.", flush=True)
    signal.pause()
