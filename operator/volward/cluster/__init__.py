"""The connection to Nomad, and every read and write that goes over it."""
