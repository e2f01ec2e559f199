"""`--vote` and `--check`: make independent candidates, judge each, pick, and stop early.

`loop` runs the candidates side by side. One is judged by the user's `check`, or by the `conclusion`
that it comes to, and `poll` weighs those judgements. `working` has one reason step by step.
"""
