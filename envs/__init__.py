"""The environments, one folder a family. An argument below has this meaning unless its class gives another.

Args:
    tasks: A task file, folder or `hf:NAME`, in place of the bundled tasks.
    corpus: Documents, as a file, a folder or `hf:NAME`. By default, 100 bundled articles.
    columns: Your file's column names, if they are unusual, as in `question=problem,answer=solution`.
    split: `train`, `test`, `all` or `unseen`. By default `train`, or `all` for your own files.
    passage_words: The most words in a passage.
    env_args: The arguments of `env`.
    sandbox: Where model-written code runs: `auto`, `docker`, `bubblewrap` or `unsafe-local`.
    protocol: `strict` is safe to train on. `published` plays and scores as the benchmark's authors do.
    checkout: For `protocol="published"`, a checkout of sweet_rl, which has the benchmark's prompts.
    entailment: The small model that checks whether one text implies another: a name, folder or function.
    language_model: The small model that checks fluency: a causal model's name or folder.
    embedding: An encoder's name or folder, mean-pooled, to search with. By default, word stems are matched.
"""
