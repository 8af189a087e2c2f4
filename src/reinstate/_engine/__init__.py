"""Reads a prefix once, then runs batches of questions against it, recording and editing heads.

1. The stock model runs with an attention function of ours, registered with transformers (interface.py).
2. That function attends to the stored prefix (prefix.py) and to each question's own tokens separately, and merges the
   two by their log-sum-exp (attention.py), so the prefix is never copied.
3. Hooks then see and change the heads' output (passes.py, hooks.py, recorders.py).
4. An edit changes nothing below its layer, so edited passes start there (engine.py).
5. The results are compared with the model's own forward pass before they are trusted (selfcheck.py).

The engine knows token ids and token ranges, and nothing of texts or tasks.
"""
