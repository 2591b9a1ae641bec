"""From users' functions to expressions that run on whole chunks, in three stages.

1. Prove it pure (`purity`): `captures` lists what it can reach, and `effects` follows its `bytecode`. Both hold it
   to what is `allowed`.
2. Record it (`trace`): a copy from `rebinding` is called with stand-ins from `tracer`. `arithmetic`, `indexing`,
   `rearranging` and `functions` turn NumPy's operations into `expression`s.
3. Run it (`lifting`): `program` fuses and orders the expressions, and `evaluation` computes them for a chunk, with
   `reading` for columns, `cpu`, `chain` or `cuda` for elementwise operations, and `steps` for all others.

`inference` uses traces to tell specs, and why a function is not lifted.
"""
