"""`kl.unpad`: a model computes on its real tokens alone.

A call has three parts. What comes before the layers, such as embeddings, positions and masks, runs padded,
as the model wrote it. The layers run on all real tokens as one sequence, where only attention knows the
borders. What comes after gets a `Packed` tensor, which looks padded and stops whoever reads a padded place.

Read `packing.py` first, then `masks.py`, `layers.py` and `packed.py`. `attempts.py` runs a call padded if it
cannot be packed, and `retries.py` undoes what the attempt changed. `probe.py` decides whether a model can be
served, and `models.py` puts it all in place.
"""
