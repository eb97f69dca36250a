"""Using models outside an experiment's runs: `ask`, `predict`, `compare` and `convert`.

None of these is evidence for a claim. They serve and grade with the parts that an eval uses.
"""
