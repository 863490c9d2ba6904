"""The pipeline under every data recipe, and what the recipes' steps share.

`inputs` → `records`, which `pipeline` sends through a recipe's steps (`work`, `roles`) and rids of `copies`.
A step reads what a model wrote with `replies`, and checks an answer with `solving`.
"""
