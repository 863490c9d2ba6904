"""The grader of mathematical objects. Its public names are exported by `spicegym.rewards`.

The caller's process runs `grader` and `pool`. All that parses or computes runs in `worker`:
`notation` → `phrases` → `lexer` → `parser` → `compare` → `numbers`, `expressions`, `equations`, `regions`.
"""
