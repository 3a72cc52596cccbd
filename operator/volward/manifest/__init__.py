"""Reads volume files into specs and problems, and writes volumes back out as files.

A file goes through `tokens` (HCL1's lexical rules), `syntax` (python-hcl2's grammar), `decode`
(Nomad's reading of each key) and `lint` (mistakes that the `nomad` CLI would let through). `loader`
drives these steps.
"""
