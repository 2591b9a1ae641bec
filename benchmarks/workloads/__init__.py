"""One module for each workload. It has:

TITLE               one line for the table
GOAL                the ratio to the fastest peer that gpupipe aims for
prepare(folder)     writes the seeded input, once for all contenders
CONTENDERS          {name: build}. `build(folder)` does the set-up and returns a function that starts one pass and
                    returns its batches. Names that begin with "gpupipe" are ours; the first is the one compared.
summarize(batches)  {"items": count, ...}: numbers that do not depend on order, to check agreement
TOLERANCE           optional: how far, relatively, those numbers may differ (1e-6)
"""
