"""Few queries over many keys, as when a model generates text. Read `kernels`, then `plan`."""
