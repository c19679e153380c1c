"""Input size limits, which docs/input.md lists, and the batch sizes and memory budgets."""

MAX_LINE_BYTES = 16 << 20
MAX_COLUMNS = 20_000
MAX_ROWS = 4_000_000_000
MAX_WORKBOOK_BYTES = 1 << 30
MAX_WORKBOOK_CELLS = 100_000_000
MAX_GROUPS = 1_000
MAX_MODELS = 2_000
MAX_OUTCOMES = 500
MAX_VALUE = 1e150
MIN_ERROR = 1e-150
# Without a subject column, intervals hash the records into at most this many clusters.
MAX_RECORD_CLUSTERS = 1 << 17

# Batch sizes and memory budgets. They affect only speed and memory use. Read them at call time, as
# `limits.NAME`, so that the `set_limits` test fixture can shrink them.
BLOCK_BYTES = 4 << 20
BATCH_ROWS = 1 << 18
# Predictions per batch of a long layout.
LONG_BATCH_CELLS = 1 << 18
# Stored records and hashes beyond this size spill to a temporary file. It is also the budget for
# the sums of several models.
STORE_MEMORY_BYTES = 192 << 20
# Hashes that one worker sorts at a time to count duplicates.
PARTITION_HASHES = 1 << 18
