"""Every setting, declared once as a typed field. Nothing here imports torch or fairseq."""
