"""Segments, pairs, prompts and token spans. It is handed a tokenizer and never sees a model."""
