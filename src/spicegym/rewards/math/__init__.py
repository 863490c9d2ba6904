"""The grader of mathematical objects. Its public names are exported by `spicegym.rewards`.

The caller's process runs `grader` and `pool`. All that parses or computes runs in `worker`, from `answers`:

- text becomes a `tree` by `notation`, `phrases`, `lexer`, `parser` and `shapes`;
- `compare` picks the rule for two trees, in `expressions` or `regions`;
- those `evaluate` both at the points that `probes` chooses.
"""
