"""Files to specs and problems, and volumes back to files.

A file goes through `tokens` (HCL1's lexical rules), `syntax` (python-hcl2's grammar), `decode`
(Nomad's reading of each key) and `lint` (what Nomad would let through). `loader` drives them.
"""
